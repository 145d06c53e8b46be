"""The kernels of neural networks: in the limit of infinite width, and of one given network."""

from kernax.networks._convolutional import Convolutional
from kernax.networks._empirical import Empirical
from kernax.networks._fully_connected import FullyConnected

__all__ = ["Convolutional", "Empirical", "FullyConnected"]

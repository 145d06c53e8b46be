"""A few labels, carried along the graph of all rows."""

from kernax.semisupervised._propagation import Labelling, label_propagation, label_spreading

__all__ = ["Labelling", "label_propagation", "label_spreading"]

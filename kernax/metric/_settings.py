"""What a search for a kernel tries, and the moves between such settings."""

from typing import Any, NamedTuple, Self

import numpy as np

from kernax._kernels.base import Kernel
from kernax._kernels.stationary import RBF, ExponentialPower, Laplacian, Matern
from kernax._kernels.tabular import Mixture, Projected
from kernax.metric._gradients import Form

# From rough to smooth. The numbers are powers of `ExponentialPower`.
_SHAPES = 0.7, 1.0, 1.4, "Matern", "RBF"
# Float32 solves with this penalty. A wider kernel does the work of a smaller one.
_LEAST_REG = 1.1e-3


class Setting(NamedTuple):
    roots: np.ndarray
    """One for each fold, from its own rows. Under it the median distance between rows is 1."""
    form: Form | None
    """None for a metric that was not learned."""
    shape: Any
    """One of `_SHAPES`, or "Laplacian"."""
    lengthscale: float
    reg: float

    @property
    def inner(self) -> Kernel:
        """For the projected rows."""
        if self.shape == "Matern":
            return Matern(self.lengthscale, nu=2.5)
        if self.shape in ("RBF", "Laplacian"):
            return (RBF if self.shape == "RBF" else Laplacian)(self.lengthscale)
        return ExponentialPower(self.lengthscale, power=self.shape)

    def kernel(self, fold: int | None = None) -> Projected:
        """Without a fold, under the mean of all their metrics."""
        roots = self.roots if fold is None else self.roots[[fold]]
        norm = 1 if self.shape == "Laplacian" else 2
        root = np.linalg.norm(roots, norm, 0) if roots.ndim == 2 else np.hstack(list(roots))
        return Projected(self.inner, root / len(roots) ** (1 / norm))

    def moved(self, field: str, direction: int) -> Self | None:
        if field == "shape":
            if not 0 <= (place := _SHAPES.index(self.shape) + direction) < len(_SHAPES):
                return None
            # A smoother kernel needs a shorter reach to fit as closely.
            lengthscale = self.lengthscale * 1.6**-direction
            return self._replace(shape=_SHAPES[place], lengthscale=lengthscale)
        if field == "lengthscale":
            factor = 2.5 if self.shape in (0.7, 1.0, "Laplacian") else 1.5
            lengthscale = self.lengthscale * factor**direction
            return self._replace(lengthscale=lengthscale) if 0.01 < lengthscale < 30 else None
        reg = float(np.clip(self.reg * 4.0**direction, _LEAST_REG, 100))
        return None if reg == self.reg else self._replace(reg=reg)


class Blend(NamedTuple):
    """A sum of kernels, each in proportion to its share over its own penalty."""

    parts: tuple[Setting, ...]
    shares: tuple[float, ...]

    @property
    def _weights(self) -> np.ndarray:
        return np.divide(self.shares, [part.reg for part in self.parts])

    @property
    def reg(self) -> float:
        return float(1 / self._weights.sum())

    def kernel(self, fold: int | None = None) -> Mixture:
        return Mixture([part.kernel(fold) for part in self.parts], self._weights * self.reg)

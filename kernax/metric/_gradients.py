"""The mean outer product of a fitted function's gradients, and the metric that it gives."""

from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._data.batches import Batch
from kernax._fitting.model import Model
from kernax._kernels.base import StagedKernel
from kernax._kernels.stationary import Radial
from kernax._linalg.distances import Points, squared_distances
from kernax._operators.build import build_operator

Form = Literal["full", "diagonal"]

# The mean is over a sample of the rows, which the outputs share out.
_MOST_ROWS, _LEAST_ROWS = 4096, 512
# A weight that shrinks in each round would in the end underflow.
_NEGLIGIBLE = 1e-12


class _Slope(StagedKernel):
    """A radial kernel's derivative in the squared distance. At a cusp it is 0."""

    kernel: Radial

    def _encode(self, *sides: Batch) -> tuple[Batch, ...]:
        return self.kernel._encode(*sides)

    def _block(self, a: Points, b: Points) -> Array:
        scale = self.kernel._inverse_scale(a.raw)
        squares = squared_distances(a, b, scale, rough=self.kernel._is_rough)
        return jax.jvp(self.kernel._profile, (squares,), (jnp.ones_like(squares),))[1]


def gradients(model: Model, rows: np.ndarray, output: int) -> np.ndarray:
    """Those of one output at these rows, (m, features). No n x n array is stored."""
    kernel, coef = model.kernel, np.asarray(model.coef).reshape(len(model.coef), -1)[:, output]
    # After a fit in float64 the coefficients cancel, and only the model has their digits.
    if not isinstance(kernel, Radial) or model._low is not None or model._shift is not None:
        slope = eqx.filter_grad(lambda own: model(own).reshape(len(own), -1)[:, output].sum())
        return np.asarray(slope(jax.device_put(rows)), np.float64)
    centres = np.asarray(model.centres)
    middle, sides = centres.mean(0), (jax.device_put(rows), model.centres)
    weights = coef[:, None] * np.column_stack([np.ones_like(coef), centres - middle])
    sums = np.float64(build_operator(_Slope(kernel), sides, "streamed") @ weights)
    return 2 * (sums[:, :1] * (rows - middle) - sums[:, 1:]) / np.asarray(kernel.lengthscale) ** 2  # type: ignore[index]


def project(X: np.ndarray, root: np.ndarray) -> np.ndarray:
    return (X * root if root.ndim == 1 else X @ root).astype(X.dtype)


def outer_product(model: Model, X: np.ndarray, root: np.ndarray) -> np.ndarray:
    """The mean of g g' at rows of X, summed over the outputs of a fit to `project(X, root)`.

    It is 0 if the fit has no finite derivative.
    """
    outputs, rng = np.size(model.intercept), np.random.default_rng(0)
    count = min(len(X), max(_MOST_ROWS // outputs, _LEAST_ROWS))
    samples = (project(X[rng.permutation(len(X))[:count]], root) for _ in range(outputs))
    each = (project(gradients(model, rows, k), root.T) for k, rows in enumerate(samples))
    moments: Any = sum(own.T @ own for own in each) / count
    return moments if np.isfinite(moments).all() else np.zeros_like(moments)  # type: ignore[no-any-return]


def root_of(moments: np.ndarray, form: Form, rank: int | None, *, is_thin: bool) -> np.ndarray:
    """A thin root has a column for each direction. In the other, each feature keeps its place."""
    root = np.sqrt(np.diagonal(moments))
    if form == "full":
        values, vectors = (part[..., ::-1][..., :rank] for part in np.linalg.eigh(moments))
        root = vectors * np.sqrt(np.maximum(values, 0))
        root = root if is_thin else root @ vectors.T
    return np.where(np.abs(root) > _NEGLIGIBLE * np.abs(root).max(), root, 0)


def spread(X: np.ndarray, root: np.ndarray, norm: int = 2) -> float:
    """The median distance between unequal rows, from a fixed sample of pairs."""
    first, second = np.random.default_rng(0).integers(len(X), size=(2, 2048))
    distances = np.linalg.norm(project(np.float64(X[first] - X[second]), root), norm, 1)  # type: ignore[arg-type]
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0

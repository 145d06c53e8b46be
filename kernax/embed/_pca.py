"""Principal components, and classical scaling, which is the same from distances."""

from typing import Any

import numpy as np
from jax import Array

from kernax._arguments import count_up_to
from kernax._arrays import xp
from kernax._geometry.eigen import Eigenpairs, Operator, top_eigenpairs
from kernax._geometry.outcome import Outcome
from kernax._geometry.route import routed
from kernax._geometry.space import Space, centre
from kernax._linalg.products import dot
from kernax._model import Model
from kernax._solvers.checks import all_hold
from kernax._solvers.solve import as_operator
from kernax._tracing import known_false


class Embedding(Outcome):
    """Coordinates for the rows of a batch.

    Attributes:
        coordinates: (rows, components).
        eigenvalues: One for each component.
    """

    coordinates: Array
    eigenvalues: Array

    def __repr__(self) -> str:
        return self._described(coordinates=self.coordinates, eigenvalues=self.eigenvalues)


class PCA(Embedding):
    """An eigenvalue is the sum of its coordinates' squares, as in scikit-learn."""

    _model: Model

    def transform(self, X: Any) -> Array:
        """The coordinates of new rows."""
        return self._model(X)


class _Centred(Operator):
    space: Space

    def __call__(self, matrix: Array) -> Array:
        return self.space.centred_product(matrix)

    @property
    def size(self) -> int:
        return self.space.size

    @property
    def dtype(self) -> np.dtype:
        return self.space.dtype

    @property
    def noise(self) -> Array:
        limits = xp.finfo(self.space.diagonal.dtype)
        return limits.eps * xp.sum(xp.abs(self.space.diagonal)) / 2 + limits.tiny**0.75


def pca(
    kernel: Any,
    X: Any,
    components: int = 2,
    *,
    tol: Any = None,
    max_steps: Any = None,
    progress: bool = False,
) -> PCA:
    """Kernel PCA, centred in feature space. Components past the rank are zeros.

    Args:
        tol: Each residual, relative to its eigenvalue. The default is 1e-5, or 1e-10 in float64.
        max_steps: The most products with the Gram matrix. The default is 2,000.

    >>> found = kx.embed.pca(kx.Linear(), [[0, 0], [1, 1], [5, 5]], 1)
    >>> print(f"{found.eigenvalues[0]:.1f} {found.transform([[2, 3]])[0, 0]:.3f}")
    28.0 0.707
    """
    kernel, X, space = Space.of(kernel, X)
    options: dict[str, Any] = {"tol": tol, "max_steps": max_steps, "progress": progress}
    pairs = top_eigenpairs(
        _Centred(space),
        count_up_to(components, "components", space.size),
        space.is_valid,
        **options,
    )
    coordinates, coef, offset = _axes(space, pairs)
    found = PCA(*pairs[:3], coordinates, pairs.values, space.functions(kernel, X, coef, offset))
    found._report("PCA")
    return found


def roots(values: Array) -> tuple[Array, Array]:
    """The square roots and their inverses as rows, with 0 for both at 0."""
    root = xp.sqrt(xp.where(values == 0, 1, values))
    return xp.where(values == 0, 0, root)[None], xp.where(values == 0, 0, 1 / root)[None]


@routed
def _axes(space: Space, pairs: Eigenpairs) -> tuple[Array, Array, Array]:
    root, inverse = roots(pairs.values)
    coef = centre(pairs.vectors) * inverse
    return pairs.vectors * root, coef, space.offset(coef)


def mds(kernel: Any, X: Any, components: int = 2, **options: Any) -> Embedding:
    """Classical scaling of `kx.distance(kernel, X)`, never stored. Options are as in `pca`."""
    found = pca(kernel, X, components, **options)
    return Embedding(found.status, found.steps, found.error, found.coordinates, found.eigenvalues)


class _FromDistances(Operator):
    squares: Array
    means: Array

    def __call__(self, matrix: Array) -> Array:
        return centre(dot(self.squares, centre(matrix))) / -2

    @property
    def size(self) -> int:
        return len(self.squares)

    @property
    def dtype(self) -> np.dtype:
        return self.squares.dtype

    @property
    def noise(self) -> Array:
        limits = xp.finfo(self.squares.dtype)
        return limits.eps * xp.sum(self.means) / 2 + limits.tiny**0.75


@routed
def _squares(distances: Array) -> tuple[Array, Array, Array]:
    squares = distances**2
    return squares, xp.mean(squares, 1), xp.all(distances >= 0)


@routed
def _scaled(pairs: Eigenpairs) -> Array:
    return pairs.vectors * roots(pairs.values)[0]


def mds_from_distances(
    distances: Any, components: int = 2, *, tol: Any = None, max_steps: Any = None
) -> Embedding:
    """Classical scaling of any symmetric matrix of distances. Negative eigenvalues give zeros.

    >>> found = kx.embed.mds_from_distances([[0, 1, 5], [1, 0, 4], [5, 4, 0]], 1)
    >>> found.coordinates.T.round(2).tolist()
    [[-2.0, -1.0, 3.0]]
    """
    operator, verdicts = as_operator(distances, "distances")
    squares, means, is_distance = _squares(operator.dense())
    if known_false(is_distance):
        raise ValueError("distances has a negative entry. For similarities, use kx.embed.pca.")
    pairs = top_eigenpairs(
        _FromDistances(squares, means),
        count_up_to(components, "components", len(squares)),
        all_hold((*verdicts, is_distance)),
        tol=tol,
        max_steps=max_steps,
        progress=False,
    )
    found = Embedding(*pairs[:3], _scaled(pairs), pairs.values)
    found._report("MDS")
    return found

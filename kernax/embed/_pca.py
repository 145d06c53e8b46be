"""Principal components, and classical scaling, which is the same from distances."""

import contextlib
from typing import Any

import numpy as np
from jax import Array

from kernax._data import batches
from kernax._data.arguments import count_up_to
from kernax._data.types import KernelLike, Matrix, Rows, Scalar
from kernax._fitting.finishing import with_model
from kernax._fitting.model import Model
from kernax._fitting.setup import Inputs
from kernax._geometry.eigen import Eigenpairs, top_eigenpairs
from kernax._geometry.outcome import Result
from kernax._geometry.precision import centred_inputs, is_faint, repeated_if_faint
from kernax._geometry.route import routed
from kernax._geometry.space import Space, centre
from kernax._operators.base import NoRoomError
from kernax._operators.dense import Dense
from kernax._operators.factored import Factored, can_factor
from kernax._problem.arguments import as_operator
from kernax._problem.checks import all_hold
from kernax._runtime import device
from kernax._runtime.arrays import xp
from kernax._runtime.float64 import narrowed, wide_mode
from kernax._runtime.tracing import concrete, is_traced, known_false


class Embedding(Result):
    """Coordinates for the rows of a batch.

    Attributes:
        coordinates: (n, components).
        eigenvalues: (components,). They ascend for `spectral`, and otherwise descend.
        status: A `Status`, as an integer array.
        steps: The steps of the eigensolver.
        error: The greatest relative residual of an eigenvector.
    """

    coordinates: Array
    eigenvalues: Array

    def __repr__(self) -> str:
        return self._described(coordinates=self.coordinates, eigenvalues=self.eigenvalues)


class PCA(Embedding):
    """The result of `pca`: an `Embedding` that extends to new rows.

    Attributes:
        coordinates: The projections of the rows on the principal axes, (n, components).
        eigenvalues: (components,), descending. Each is the sum of its coordinates' squares, as in
            scikit-learn.
        status: A `Status`, as an integer array.
        steps: The steps of the eigensolver.
        error: The greatest relative residual of an eigenvector.
    """

    _model: Model

    def transform(self, X: Rows) -> Array:
        """Projects new rows on the principal axes.

        Args:
            X: The m new rows.

        Returns:
            Their coordinates, (m, components).
        """
        return self._model(X)


def pca(
    kernel: KernelLike,
    X: Rows,
    components: int = 2,
    *,
    tol: Scalar | None = None,
    max_steps: int | Array | None = None,
    progress: bool = False,
) -> PCA:
    """Kernel PCA: the top eigenvectors of the centred Gram matrix, times their eigenvalues' roots.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The n rows.
        components: Their number, from 1 to n. Those past the rank are zeros.
        tol: Each residual, relative to its eigenvalue. None means 1e-5, or 1e-10 in float64.
        max_steps: The most steps, each one product with the matrix. None means 2,000.
        progress: Whether an eager call shows a progress bar.

    Returns:
        A `PCA`, with the coordinates, which can also `transform` new rows.

    Raises:
        ValueError: If an argument has a wrong shape or value.
        SolveError: If the kernel's values overflow or are NaN.

    References:
        Schölkopf, Smola and Müller (1998), Nonlinear component analysis as a kernel eigenvalue
            problem.

    >>> found = kx.embed.pca(kx.Linear(), [[0, 0], [1, 1], [5, 5]], 1)
    >>> print(f"{found.eigenvalues[0]:.1f} {found.transform([[2, 3]])[0, 0]:.3f}")
    28.0 0.707
    """
    return _principal(kernel, X, components, (tol, max_steps, progress), has_model=True)


def _principal(kernel: Any, X: Any, components: int, options: Any, *, has_model: bool) -> Any:
    inputs, shift = centred_inputs(kernel, X)
    count = count_up_to(components, "components", batches.size(inputs.X))
    given_type = batches.dtype_of(inputs.X)

    def attempt(inputs: Inputs, options: Any) -> tuple[Embedding, Array, Array]:
        space = Space.of(inputs)
        pairs = top_eigenpairs(space, count, space.is_valid, *options)
        is_widened = space.dtype != given_type
        if is_widened and space.origin is not None:
            pairs = _without_rounding(space, pairs)
        if not has_model:
            return _embedding(pairs), pairs.values, space.diagonal
        coordinates, coef, offset = _axes(space, pairs)
        found = PCA(*pairs[:3], coordinates, pairs.values, space.functions(inputs, coef, offset))
        return found, pairs.values, space.diagonal

    # Features are cheap in float64, and their units may differ widely.
    starts_wide = count > 1 and can_factor(inputs.kernel, inputs.X)
    found = repeated_if_faint(
        attempt, inputs, options, starts_wide=starts_wide, has_model=has_model
    )
    return with_model(found._reported("PCA"), _shift=shift)


@routed
def _without_rounding(space: Space, pairs: Eigenpairs) -> Eigenpairs:
    """In float64, what float32 did to features far from 0 would pass for a component."""
    assert space.origin is not None
    assert isinstance(space.gram, Factored)
    axes = space.gram.primal_weights(pairs.vectors) * roots(pairs.values)[1]
    rounding = xp.sum((axes * space.origin[:, None] * 2.0**-24) ** 2, 0)
    is_null = pairs.values <= space.size * rounding
    vectors = xp.where(is_null[None], 0, pairs.vectors)
    return pairs._replace(values=xp.where(is_null, 0, pairs.values), vectors=vectors)


def roots(values: Array) -> tuple[Array, Array]:
    """The square roots and their inverses as rows, with 0 for both at 0."""
    root = xp.sqrt(xp.where(values == 0, 1, values))
    return xp.where(values == 0, 0, root)[None], xp.where(values == 0, 0, 1 / root)[None]


@routed
def _axes(space: Space, pairs: Eigenpairs) -> tuple[Array, Array, Array]:
    root, inverse = roots(pairs.values)
    coef = centre(pairs.vectors) * inverse
    return pairs.vectors * root, coef, space.offset(coef)


def mds(
    kernel: KernelLike,
    X: Rows,
    components: int = 2,
    *,
    tol: Scalar | None = None,
    max_steps: int | Array | None = None,
    progress: bool = False,
) -> Embedding:
    """Classical scaling of `kx.distance(kernel, X)`, which gives the coordinates of `pca`.

    The distances are never formed.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The n rows.
        components: Their number, from 1 to n. Those past the rank are zeros.
        tol: Each residual, relative to its eigenvalue. None means 1e-5, or 1e-10 in float64.
        max_steps: The most steps, each one product with the Gram matrix. None means 2,000.
        progress: Whether an eager call shows a progress bar.

    Returns:
        An `Embedding`.

    Raises:
        ValueError: If an argument has a wrong shape or value.
        SolveError: If the kernel's values overflow or are NaN.

    References:
        Borg and Groenen (2005), Modern multidimensional scaling.

    >>> kx.embed.mds(kx.Linear(), [[0], [1], [5]], 1).coordinates.T.round(2).tolist()
    [[-2.0, -1.0, 3.0]]
    """
    return _principal(kernel, X, components, (tol, max_steps, progress), has_model=False)


@routed
def _embedding(pairs: Eigenpairs) -> Embedding:
    return Embedding(*pairs[:3], pairs.vectors * roots(pairs.values)[0], pairs.values)


def mds_from_distances(
    distances: Matrix,
    components: int = 2,
    *,
    tol: Scalar | None = None,
    max_steps: int | Array | None = None,
) -> Embedding:
    """Classical scaling: kernel PCA of the matrix with the entries -distance^2 / 2.

    Args:
        distances: A symmetric matrix, (n, n), with no negative entry. It need not be Euclidean.
        components: Their number, from 1 to n. A negative eigenvalue gives zeros.
        tol: Each residual, relative to its eigenvalue. None means 1e-5, or 1e-10 in float64.
        max_steps: The most steps, each one product with the matrix. None means 2,000.

    Returns:
        An `Embedding`.

    Raises:
        ValueError: If an argument has a wrong shape or value.
        SolveError: If the squared distances overflow.

    References:
        Borg and Groenen (2005), Modern multidimensional scaling.

    >>> found = kx.embed.mds_from_distances([[0, 1, 5], [1, 0, 4], [5, 4, 0]], 1)
    >>> found.coordinates.T.round(2).tolist()
    [[-2.0, -1.0, 3.0]]
    """

    def attempt() -> tuple[Embedding, Array]:
        operator, validity = as_operator(distances, "distances")
        gram, means, is_distance = _as_products(operator.dense())
        if known_false(is_distance):
            raise ValueError("distances has a negative entry. For similarities, use kx.embed.pca.")
        space = Space(len(means), means.dtype, gram, means, all_hold((*validity, is_distance)))
        count = count_up_to(components, "components", space.size)
        pairs = top_eigenpairs(space, count, space.is_valid, tol, max_steps, progress=False)
        return _embedding(pairs), means

    found, means = attempt()
    is_narrowed = means.dtype == np.float32 != getattr(distances, "dtype", np.float64)
    is_known = concrete(found.status) is not None and not is_traced(distances)
    if is_narrowed and is_known and device.tuning().float64 and is_faint(found.eigenvalues, means):
        with wide_mode(), contextlib.suppress(NoRoomError):
            found = narrowed(attempt()[0])
    return found._reported("MDS")


@routed
def _as_products(distances: Array) -> tuple[Dense, Array, Array]:
    """The rows' mean squares stand for a diagonal, from which the rounding is judged."""
    products = distances**2 / -2
    return Dense(products), -2 * xp.mean(products, 1), xp.all(distances >= 0)

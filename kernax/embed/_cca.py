"""Regularised kernel canonical correlation, in Bach and Jordan's form."""

from typing import Any, Self

from jax import Array

from kernax._data import batches
from kernax._data.arguments import as_floats, count_up_to, hyperparameter
from kernax._data.types import KernelLike, Numbers, Rows, Scalar
from kernax._fitting.finishing import with_model
from kernax._fitting.model import Model
from kernax._geometry.eigen import Eigenpairs, Operator, top_eigenpairs
from kernax._geometry.outcome import Result
from kernax._geometry.precision import centred_inputs
from kernax._geometry.route import routed
from kernax._geometry.space import Space, centre
from kernax._linalg.blas import cholesky, solve_factored
from kernax._linalg.krylov import solve_or_nan
from kernax._linalg.products import dot
from kernax._operators.dense import Dense
from kernax._operators.factored import Factored
from kernax._runtime.arrays import Record, is_array, xp
from kernax._runtime.derivatives import constant
from kernax._runtime.device import free_bytes
from kernax._solvers.ridge.cholesky import bytes_to_factor
from kernax.embed._pca import roots

_MOST_FACTORED = 8192


class CCA(Result):
    """The result of `cca`: pairs of functions, one of each view, that correlate.

    Attributes:
        correlations: (components,), descending. They include the penalty, so those of the scores
            are higher.
        x_scores: The functions on the rows of X, (n, components). As `reg` vanishes, each has
            variance 1.
        y_scores: The same for Y.
        status: A `Status`, as an integer array.
        steps: The steps of the eigensolver.
        error: The greatest relative residual of an eigenvector.
    """

    correlations: Array
    x_scores: Array
    y_scores: Array
    _x_model: Model
    _y_model: Model

    def transform_x(self, X: Rows) -> Array:
        """Evaluates the first view's functions.

        Args:
            X: The m new rows of the first view.

        Returns:
            Their scores, (m, components).
        """
        return self._x_model(X)

    def transform_y(self, Y: Rows) -> Array:
        """Evaluates the second view's functions.

        Args:
            Y: The m new rows of the second view.

        Returns:
            Their scores, (m, components).
        """
        return self._y_model(Y)

    def __repr__(self) -> str:
        return self._described(correlations=self.correlations)


class _Ridge(Record):
    """Ridge regression on one centred view: by a factor if that is small, else by iteration."""

    space: Space
    reg: Array
    features: Array | None = None
    lower: Array | None = None

    @classmethod
    @routed
    def of(cls, space: Space, regs: Array, view: int, may_factor: bool) -> Self:
        gram: Any = space.gram
        reg = regs.reshape(-1)[view]
        is_tabled = isinstance(gram, Factored) and is_array(gram.features)
        if is_tabled and gram.features.shape[1] < space.size:
            features, matrix = gram.features, dot(gram.features.T, gram.features)
        elif may_factor:
            stored = Dense(gram._dense())
            space = space if gram.has_features else space._replace(gram=stored)
            features, matrix = None, centre(centre(stored.matrix).T)
        else:
            return cls(space, reg)
        matrix = matrix + reg * xp.eye(len(matrix), dtype=reg.dtype)
        return cls(space, reg, features, cholesky(matrix))

    def fit(self, targets: Array) -> tuple[Array, Array, Array | None]:
        """The fitted values, the coefficients and the primal weights."""
        targets = centre(targets)
        if self.features is not None and self.lower is not None:
            weights = solve_factored(self.lower, dot(self.features.T, targets))
            fitted = dot(self.features, weights)
            return fitted, (targets - fitted) / self.reg, weights
        if self.lower is not None:
            coef = centre(solve_factored(self.lower, targets))
        else:
            coef = solve_or_nan(lambda v: self.space(v) + self.reg * v, targets)
        return targets - self.reg * coef, coef, None

    @property
    def noise(self) -> Array:
        if self.features is not None and self.lower is not None:
            own = xp.sum(self.features**2, 0) + self.reg
            return xp.sqrt(xp.max(own / xp.diagonal(self.lower) ** 2))
        return 1 + xp.sum(xp.abs(self.space.diagonal)) / self.reg / self.space.size**0.5


class _RoundTrip(Operator):
    """R_x R_y R_y R_x, with R = K / (K + reg). Its eigenvalues are the squared correlations."""

    x: _Ridge
    y: _Ridge

    def __call__(self, matrix: Array) -> Array:
        for view in (self.x, self.y, self.y, self.x):
            matrix = view.fit(matrix)[0]
        return matrix

    @property
    def noise(self) -> Array:
        shrinkage = [xp.minimum(xp.sum(v.space.diagonal) / v.reg, 1) for v in (self.x, self.y)]
        size = (self.x.noise + self.y.noise) * xp.abs(shrinkage[0] * shrinkage[1])
        return xp.finfo(size.dtype).eps * size + xp.finfo(size.dtype).tiny ** 0.75


def cca(
    kernel_x: KernelLike,
    kernel_y: KernelLike,
    X: Rows,
    Y: Rows,
    components: int = 2,
    *,
    reg: Numbers,
    tol: Scalar | None = None,
    max_steps: int | Array | None = None,
    progress: bool = False,
) -> CCA:
    """Kernel CCA: maximises a' K L b / (|(K + reg I) a| |(L + reg I) b|).

    K and L are the centred Gram matrices of two views of the same examples.

    Args:
        kernel_x: The kernel on `X`: a `Kernel`, or any function of two examples.
        kernel_y: The kernel on `Y`.
        X: The n rows of the first view.
        Y: The n rows of the second, in the same order and float type.
        components: The number of pairs of functions, from 1 to n.
        reg: The penalty, above 0, as in ridge. A pair gives each view its own.
        tol: Each residual, relative to its eigenvalue. None means 1e-5, or 1e-10 in float64.
        max_steps: The most steps of the eigensolver. None means 2,000.
        progress: Whether an eager call shows a progress bar.

    Returns:
        A `CCA`, with the correlations and the scores.

    Raises:
        ValueError: If an argument has a wrong shape or value.
        SolveError: If `reg` is too small beside the kernel's values.

    References:
        Bach and Jordan (2002), Kernel independent component analysis.

    >>> X = jnp.linspace(-1, 1, 50)[:, None]
    >>> found = kx.embed.cca(kx.RBF(), kx.Linear(), X, X**2, 1, reg=1e-2)
    >>> bool(found.correlations[0] > 0.98)
    True
    """
    (x, x_shift), (y, y_shift) = centred_inputs(kernel_x, X), centred_inputs(kernel_y, Y, "Y")
    (size, dtype), other = ((batches.size(own.X), batches.dtype_of(own.X)) for own in (x, y))
    if (size, dtype) != other:
        raise ValueError(
            f"X has {size} rows of {dtype} and Y has {other[0]} of {other[1]}. "
            "Give both views of each example, in one type."
        )
    reg = as_floats(hyperparameter(reg, "reg", "positive", axes=1), "reg", dtype)
    if reg.size > 2:
        raise ValueError(f"reg must be a number or a pair, got shape {reg.shape}.")
    count = count_up_to(components, "components", size)
    may_factor = size <= _MOST_FACTORED and 2 * bytes_to_factor(size, dtype) <= free_bytes()
    x_ridge = _Ridge.of(Space.of(x, is_stored=not may_factor), reg, 0, may_factor)
    y_ridge = _Ridge.of(Space.of(y, is_stored=not may_factor), reg, -1, may_factor)
    operator = _RoundTrip(size, dtype, x_ridge, y_ridge)
    pairs = top_eigenpairs(operator, count, _is_valid(constant(operator)), tol, max_steps, progress)
    correlations, (x_scores, *x_parts), (y_scores, *y_parts) = _variates(operator, pairs)
    x_model = with_model(x_ridge.space.functions(x, *x_parts), _shift=x_shift)
    y_model = with_model(y_ridge.space.functions(y, *y_parts), _shift=y_shift)
    return CCA(*pairs[:3], correlations, x_scores, y_scores, x_model, y_model)._reported(
        "CCA", "reg is too small beside the kernel's values. Raise it, or use float64."
    )


@routed
def _is_valid(operator: _RoundTrip) -> Array:
    x, y = (view.space.is_valid & (view.reg > 0) for view in (operator.x, operator.y))
    return x & y & (operator.noise < 1e-2)


@routed
def _variates(operator: _RoundTrip, pairs: Eigenpairs) -> tuple[Array, Any, Any]:
    def fitted(view: _Ridge, targets: Array) -> Any:
        scores, coef, weights = view.fit(targets)
        offset = view.space.offset(coef) if weights is None else xp.zeros_like(coef[0])
        return scores, coef, offset, weights

    root, inverse = roots(pairs.values)
    x = fitted(operator.x, operator.size**0.5 * pairs.vectors)
    return root[0], x, fitted(operator.y, operator.y.fit(x[0])[0] * inverse)

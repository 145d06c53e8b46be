"""`fit`, and the recipes that name its common uses."""

from typing import Any

import numpy as np
from jax import Array
from jax.sharding import Mesh

from kernax._data.batches import size
from kernax._data.mesh import adopted, as_mesh
from kernax._data.options import options_of
from kernax._data.types import KernelLike, Key, Numbers, Rows, Scalar, Steps
from kernax._fitting.finishing import finished
from kernax._fitting.model import Model, Task
from kernax._fitting.setup import Inputs, as_model, padded_rows
from kernax._fitting.solve import solve_problem
from kernax._losses.base import Loss
from kernax._losses.logistic import Logistic
from kernax._losses.piecewise import EpsilonInsensitive, Hinge, Squared
from kernax._operators.build import build_operator
from kernax._problem.arguments import make_problem
from kernax._problem.checks import as_shaped, reg_from
from kernax._problem.nu import Nu, OneClass, Tube, TwoClasses
from kernax._problem.solution import Solution
from kernax._solvers.base import Solver, as_limits
from kernax._solvers.choice import choose_solver, dense_rows, needs_matrix


def fit(
    kernel: KernelLike,
    X: Rows,
    y: Numbers,
    loss: Loss,
    *,
    reg: Scalar,
    weights: Numbers | None = None,
    fit_intercept: bool = False,
    solver: Solver | None = None,
    tol: Scalar | None = None,
    max_steps: Steps | None = None,
    key: Key | None = None,
    init: Model | Solution | Numbers | None = None,
    mode: str = "auto",
    mesh: Mesh | None = None,
    progress: bool = False,
    keep_unconverged: bool = False,
) -> Model:
    """Minimises sum_i w_i loss(y_i, f_i) + (reg / 2) coef' K coef, where f = K coef + intercept.

    Called eagerly, a bad value or a failed solve raises, and an unmet tolerance gives a
    `ConvergenceWarning`. Under `jit` or `vmap`, a fit that fails or ends far from the optimum
    gives NaN, and `model.solution.status` says why.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The n training rows: an array, a sparse matrix, or a pytree of arrays.
        y: The targets, (n,), or for the squared loss also (n, targets).
        loss: A `Loss`.
        reg: The weight of the penalty, above 0, or with `Hinge` also 0 for a hard margin. It is
            scikit-learn's `alpha`, and 1 / C.
        weights: The weight of each row, (n,). 0 deletes a row, and 2 repeats it. None means 1.
        fit_intercept: Whether to add an unpenalised constant.
        solver: A `Solver`. None picks the fastest that is right for the problem and the device.
        tol: The tolerance of the solver that `solver=None` picks. None means its default.
        max_steps: The most steps of the solver that `solver=None` picks. None means its default.
        key: A random key for a solver that needs one. None means a fixed seed.
        init: A warm start: a `Model`, a `Solution`, or its `coef`. None starts afresh.
        mode: How K is held: "auto", "dense", "streamed", "fused" or "factored". See
            `gram_operator`.
        mesh: Devices over which to share out the rows, for the fit and its predictions. None
            means one device.
        progress: Whether an eager fit shows a progress bar.
        keep_unconverged: Whether a fit under `jit` or `vmap` that ends far from the optimum returns
            its last iterate, as an eager one does.

    Returns:
        A `Model`. Call it on new rows for their scores f.

    Raises:
        ValueError: If an argument has a wrong shape or value.
        TypeError: If `solver` cannot take the loss, or is given along with `tol` or `max_steps`.
        SolveError: If the solve ends with no answer.

    >>> X, y = [[0], [1], [2], [3]], [0, 1, 2, 30]  # the last target is an outlier
    >>> model = kx.fit(kx.Linear(), X, y, kx.Huber(1.0), reg=1.0)
    >>> print(f"{model([[3]])[0]:.1f}")
    4.0
    """
    options = {name: value for name, value in locals().items() if name not in ("kernel", "X")}
    return _fit(kernel, X, None, **options)


def _fit(kernel: Any, X: Any, nu: Nu | None, fit_intercept: bool = True, **options: Any) -> Model:
    if nu is not None and fit_intercept is not True:
        raise ValueError(f"fit_intercept must be True, since nu needs one, got {fit_intercept!r}.")
    is_centred = fit_intercept is True and (nu is None or nu.moves_with_intercept)
    options |= {"fit_intercept": fit_intercept, "nu": nu, "mesh": as_mesh(options.get("mesh"))}
    return finished(_attempt, kernel, X, is_centred=is_centred, **options)


def _attempt(
    inputs: Inputs,
    y: Any,
    loss: Loss,
    reg: Any,
    fit_intercept: bool,
    nu: Nu | None,
    mesh: Mesh | None,
    weights: Any = None,
    solver: Solver | None = None,
    tol: Any = None,
    max_steps: Any = None,
    key: Array | None = None,
    init: Any = None,
    mode: str = "auto",
    progress: bool = False,
    keep_unconverged: bool = False,
) -> Model:
    (kernel, X, validity), limits = inputs, as_limits(solver, tol, max_steps)
    y, weights = adopted((np.zeros(size(X)) if isinstance(nu, OneClass) else y, weights), mesh)
    others = y, reg, weights, init, limits, nu
    rows = padded_rows(inputs, loss, solver, mode, *others, key=key) if mesh is None else X
    most, is_needed = dense_rows(solver, loss), needs_matrix(solver, loss)
    gram = build_operator(kernel, (rows,), mode, dense_rows=most, needs_matrix=is_needed, mesh=mesh)
    problem = make_problem(gram, y, loss, reg, weights, fit_intercept, size(X))
    if nu is not None:
        problem = problem._replace(nu=type(nu)(as_shaped(nu.nu, "nu", (), problem.dtype)))
    solver = choose_solver(problem, solver, reg, limits)
    solution = solve_problem(
        problem, solver, key, init, progress, validity, withholds=not keep_unconverged
    )
    return as_model(kernel, X, solution, None if nu else Task.of(problem, solver), mesh)


@options_of(fit)
def ridge(kernel: KernelLike, X: Rows, y: Numbers, *, reg: Scalar, **options: Any) -> Model:
    """Kernel ridge regression: coef = (K + reg I)^-1 y.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The n training rows.
        y: The targets, (n,) or (n, targets).
        reg: The weight of the penalty, above 0. It is scikit-learn's `alpha`.
        **options: Those of `fit`.

    Returns:
        A `Model`, whose scores are the predictions.

    Raises:
        ValueError: If an argument has a wrong shape or value.
        SolveError: If the system is singular or indefinite.

    References:
        Saunders, Gammerman and Vovk (1998), Ridge regression learning algorithm in dual variables.

    >>> X = jnp.linspace(0, 6, 50)[:, None]
    >>> model = kx.ridge(kx.RBF(1.0), X, jnp.sin(X[:, 0]), reg=1e-3)
    >>> print(f"{model([[1.0]])[0]:.2f}")
    0.84
    """
    return fit(kernel, X, y, Squared(), reg=reg, **options)


@options_of(fit)
def svm(
    kernel: KernelLike,
    X: Rows,
    y: Numbers,
    *,
    C: Scalar = 1.0,
    fit_intercept: bool = True,
    **options: Any,
) -> Model:
    """A support vector classifier: minimises C sum_i max(0, 1 - y_i f_i) + coef' K coef / 2.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The n training rows.
        y: The labels, (n,), each -1 or +1. For other labels, see `kx.multiclass`.
        C: The weight of the loss, above 0. Infinity gives the hard margin.
        fit_intercept: Whether to add an unpenalised constant.
        **options: Those of `fit`.

    Returns:
        A `Model`. The sign of a score is the predicted label. Its `solution` is that of `fit`
        with `reg` = 1 / C.

    Raises:
        ValueError: If an argument has a wrong shape or value.
        SolveError: If the margin is hard and the classes cannot be separated, or the solve fails.

    References:
        Cortes and Vapnik (1995), Support-vector networks.

    >>> model = kx.svm(kx.Linear(), [[0], [1], [3], [4]], [-1, -1, 1, 1], C=float("inf"))
    >>> model.support.tolist(), model([[0], [5]]).round(2).tolist()
    ([1, 2], [-2.0, 3.0])
    """
    return fit(kernel, X, y, Hinge(), reg=reg_from(C), fit_intercept=fit_intercept, **options)


@options_of(fit)
def logistic(
    kernel: KernelLike,
    X: Rows,
    y: Numbers,
    *,
    reg: Scalar,
    fit_intercept: bool = True,
    **options: Any,
) -> Model:
    """Logistic regression: minimises sum_i log(1 + exp(-y_i f_i)) + (reg / 2) coef' K coef.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The n training rows.
        y: The labels, (n,), each -1 or +1. For other labels, see `kx.multiclass`.
        reg: The weight of the penalty, above 0. It is 1 / C in scikit-learn.
        fit_intercept: Whether to add an unpenalised constant.
        **options: Those of `fit`.

    Returns:
        A `Model`, whose scores are the log-odds of +1.

    Raises:
        ValueError: If an argument has a wrong shape or value.
        SolveError: If the solve ends with no answer.

    >>> model = kx.logistic(kx.Linear(), [[0], [1], [2], [3]], [-1, 1, -1, 1], reg=1.0)
    >>> print(f"{jax.nn.sigmoid(model([[1.5]])[0]):.2f}")
    0.50
    """
    return fit(kernel, X, y, Logistic(), reg=reg, fit_intercept=fit_intercept, **options)


@options_of(fit)
def svr(
    kernel: KernelLike,
    X: Rows,
    y: Numbers,
    *,
    C: Scalar = 1.0,
    epsilon: Scalar = 0.1,
    fit_intercept: bool = True,
    **options: Any,
) -> Model:
    """Support vector regression, which ignores errors of up to `epsilon`.

    It minimises C sum_i max(0, |f_i - y_i| - epsilon) + coef' K coef / 2.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The n training rows.
        y: The targets, (n,).
        C: The weight of the loss, finite and above 0.
        epsilon: The largest error that costs nothing, at least 0.
        fit_intercept: Whether to add an unpenalised constant.
        **options: Those of `fit`.

    Returns:
        A `Model`, whose scores are the predictions. Its `solution` is that of `fit` with
        `reg` = 1 / C.

    Raises:
        ValueError: If an argument has a wrong shape or value.
        SolveError: If the solve ends with no answer.

    References:
        Schölkopf and Smola (2002), Learning with kernels.

    >>> model = kx.svr(kx.Linear(), [[0], [1], [2]], [0, 1, 2], C=10, epsilon=0.5)
    >>> model([[0], [2]]).round(2).tolist()
    [0.5, 1.5]
    """
    loss = EpsilonInsensitive(epsilon)
    return fit(kernel, X, y, loss, reg=reg_from(C), fit_intercept=fit_intercept, **options)


@options_of(fit, without=("fit_intercept",))
def one_class_svm(kernel: KernelLike, X: Rows, *, nu: Scalar = 0.5, **options: Any) -> Model:
    """Finds a region that holds all but at most a share `nu` of the rows.

    It always fits an intercept, and its solver is `WorkingSet` or `ProjectedGradient`.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The n training rows.
        nu: Above 0 and at most 1. The share of support vectors is at least this.
        **options: Those of `fit`.

    Returns:
        A `Model`, whose scores are positive inside the region and negative for an outlier.

    Raises:
        ValueError: If an argument has a wrong shape or value.
        SolveError: If the solve ends with no answer.

    References:
        Schölkopf, Platt, Shawe-Taylor, Smola and Williamson (2001), Estimating the support of a
        high-dimensional distribution.

    >>> model = kx.one_class_svm(kx.RBF(), [[0.0], [0.1], [0.2], [0.3]])
    >>> (model([[0.15], [3.0]]) > 0).tolist()
    [True, False]
    """
    return _fit(kernel, X, OneClass(nu), y=None, loss=EpsilonInsensitive(0), reg=1.0, **options)  # type: ignore[arg-type]


@options_of(fit, without=("fit_intercept",))
def nu_svm(kernel: KernelLike, X: Rows, y: Numbers, *, nu: Scalar = 0.5, **options: Any) -> Model:
    """A support vector classifier with at most a share `nu` of the rows short of its margin.

    It always fits an intercept, and its solver is `WorkingSet` or `ProjectedGradient`.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The n training rows.
        y: The labels, (n,), each -1 or +1.
        nu: Above 0, and at most twice the share of the smaller class. The share of support
            vectors is at least this.
        **options: Those of `fit`.

    Returns:
        A `Model`. The sign of a score is the predicted label, and the margin is at -1 and +1.

    Raises:
        ValueError: If an argument has a wrong shape or value.
        SolveError: If the classes overlap too much to leave a margin at this `nu`.

    References:
        Schölkopf, Smola, Williamson and Bartlett (2000), New support vector algorithms.

    >>> model = kx.nu_svm(kx.Linear(), [[0], [1], [3], [4]], [-1, -1, 1, 1], nu=0.25)
    >>> model([[0], [5]]).round(2).tolist()
    [-2.0, 3.0]
    """
    return _fit(kernel, X, TwoClasses(nu), y=y, loss=Hinge(), reg=1.0, **options)  # type: ignore[arg-type]


@options_of(fit, without=("fit_intercept",))
def nu_svr(
    kernel: KernelLike, X: Rows, y: Numbers, *, nu: Scalar = 0.5, C: Scalar = 1.0, **options: Any
) -> Model:
    """`svr` that finds its own `epsilon`, so that at most a share `nu` of the errors exceeds it.

    It always fits an intercept, and its solver is `WorkingSet` or `ProjectedGradient`.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The n training rows.
        y: The targets, (n,).
        nu: Above 0 and at most 1. A larger one gives a smaller `epsilon`.
        C: The weight of the loss, finite and above 0.
        **options: Those of `fit`.

    Returns:
        A `Model`, whose scores are the predictions.

    Raises:
        ValueError: If an argument has a wrong shape or value.
        SolveError: If the solve ends with no answer.

    References:
        Schölkopf, Smola, Williamson and Bartlett (2000), New support vector algorithms.

    >>> model = kx.nu_svr(kx.Linear(), [[0], [1], [2], [3]], [0, 1, 2, 3], nu=0.5, C=10)
    >>> print(f"{model([[4]])[0]:.1f}")
    4.0
    """
    return _fit(kernel, X, Tube(nu), y=y, loss=EpsilonInsensitive(0), reg=reg_from(C), **options)  # type: ignore[arg-type]

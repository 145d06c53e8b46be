"""Learns a process's hyperparameters."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.tree_util import Partial
from tqdm import tqdm

from kernax._data.arguments import whole_number
from kernax._data.options import options_of
from kernax._data.types import KernelLike, Key, Labels, Numbers, Rows
from kernax._gaussian.evidence import estimate_well
from kernax._gaussian.process import Process
from kernax._kernels.base import Kernel
from kernax._kernels.functions import as_kernel
from kernax._runtime.arrays import xp
from kernax._runtime.derivatives import constant, is_eager
from kernax._runtime.programs import check, to_device
from kernax._runtime.tracing import concrete
from kernax.gp import _search as search
from kernax.gp._arguments import Mean, as_process, is_count, require_noise, with_inducing
from kernax.gp._laplace import Laplace, as_laplace, for_each_class, laplace_estimate
from kernax.gp._lbfgs import Search
from kernax.gp._posterior import Posterior, as_posterior
from kernax.gp._search import Goal, Watch
from kernax.gp._space import Space, Wishes, at
from kernax.gp._start import Values, candidates
from kernax.tuning._parameters import parameters

_VARIANCE_OF_LOG_ODDS = 4.0
_SHARE_OF_NOISE = 0.1
_SPREAD_OF_RESTARTS = 1.5


def _learn(
    given: Kernel,
    process: Process,
    estimate: Callable[..., Any],
    variance: Any,
    others: Values,
    inducing: int | None,
    *,
    frozen: str | Iterable[str] = (),
    bounds: Mapping[str, tuple[Numbers | None, Numbers | None]] | None = None,
    priors: Mapping[str, Callable[[Array], Array]] | None = None,
    restarts: int = 0,
    key: Key | None = None,
    max_steps: int = 500,
    progress: bool = True,
) -> tuple[Kernel, Process]:
    """The search that both fits share, whose docstrings show these entries.

    Args:
        frozen: Parameters to leave as they are: names from `kx.tuning.parameters(kernel)`, parts
            of them, "noise", or "amplitude" for the factors that the fit adds.
        bounds: A pair (low, high) for any of those names. None is no bound.
        priors: For any of those names, a JAX function from the value to its log-density, which
            is added to the evidence.
        restarts: The number of further searches from random starts, on up to 1,024 rows.
        key: The random key of the restarts and the probes. None means a fixed seed.
        max_steps: The most evaluations at each number of rows.
        progress: Whether an eager fit that takes over two seconds shows a progress bar.
    """
    names = [*parameters(given), "amplitude", *others]
    wishes, whole = Wishes.of(names, frozen, bounds, priors), process
    fixed = constant(process := search.without_copies(whole))
    restarts = whole_number(restarts, "restarts", least=0)
    max_steps, sizes = whole_number(max_steps, "max_steps"), search.sizes(process.count)
    part = search.part_of(fixed, sizes[0])
    starts = candidates(part, variance, others, wishes.frozen)
    if not starts[0].keys() - wishes.frozen:
        raise ValueError("frozen leaves nothing to learn. Use kx.gp.posterior or kx.gp.classifier.")

    def goal_in(space: Space) -> Goal:
        return Goal(Partial(at, space), estimate, key)

    spaces = [Space.of(fixed.kernel, own, wishes) for own in starts]
    origin: Any = np.zeros(spaces[0].box[0].shape, process.dtype)

    def judged(space: Space) -> tuple[Values, Array]:
        return space.start, goal_in(space).loss(part, origin, has_gradient=False)[0]

    start = _as_scalars(search.best_of(judged, spaces, fixed), parameters(given))
    goal = goal_in(space := Space.of(fixed.kernel, start, wishes))
    firsts, point = _firsts(origin, space.box, restarts, key), origin
    is_shown = progress and is_eager(process)
    with tqdm(desc="gp.fit", unit="step", delay=2, leave=False, disable=not is_shown) as bar:
        for size in sizes:
            is_last = size == process.count
            if inducing is not None and size == sizes[:2][-1]:  # by the kernel learned so far
                chosen = with_inducing(goal.process_at(process, point)[0], inducing).inducing
                fixed = constant(process := process._replace(inducing=chosen).planned())
            box = space.box if is_last else search.narrowed_box(space.box, space.is_positive)
            parts = goal, search.part_of(fixed, size), box, is_last, Watch(max_steps, bar)
            found = search.best_of(functools.partial(search.climb, *parts), firsts, fixed)
            firsts, point = [found.again()], found.point
    point = search.settled(goal, process, found, space.box)
    whole = whole._replace(inducing=process.inducing).planned()
    require_noise(whole)
    return goal.place(given, whole.noise, point)[0], goal.process_at(whole, point)[0]


def _as_scalars(start: Values, given: Values) -> Values:
    """A scalar length scale stays one unless the columns' own scales won."""

    def shrunk(name: str, value: Array) -> Any:
        known, was_one = concrete(value), name in given and given[name].size == 1
        if known is None or not was_one or np.ptp(known):
            return value
        return known.ravel()[0].reshape(given[name].shape)

    return {name: shrunk(name, value) for name, value in start.items()}


def _firsts(origin: Any, box: Any, restarts: int, key: Array | None) -> list[Search]:
    points = [origin]
    if restarts:
        key = jax.random.key(0) if key is None else key
        moves = jax.random.normal(key, (restarts, len(origin)), np.float32).astype(origin.dtype)
        points += [(_SPREAD_OF_RESTARTS * move).clip(*box) for move in moves]
    return [Search.at(point) for point in points]


@check
def _balanced(targets: Array, has_constant: bool, is_wanted: bool) -> tuple[Array, Array, Array]:
    """Targets whose outputs all have the least one's variance, their scales, and that variance."""
    centred = targets - has_constant * xp.mean(targets, 0, keepdims=True)
    variances, is_varied = xp.mean(centred**2, 0), xp.any(centred != 0, 0)
    variance = xp.where(xp.any(is_varied), xp.min(xp.where(is_varied, variances, np.inf)), 1)
    scales = xp.sqrt(xp.where(is_varied & is_wanted, variances / variance, 1))
    return targets / scales[None], scales, variance


@check
def _first_noise(noise: Array, variance: Array) -> Array:
    """From a start that is far too low, a search finds a spike on each row and stays there."""
    usual = xp.mean(noise)
    first = xp.clip(usual, _SHARE_OF_NOISE / 10 * variance, 5 * _SHARE_OF_NOISE * variance)
    return first / xp.where(usual > 0, usual, 1) if noise.ndim else first


@options_of(_learn)
def fit(
    kernel: KernelLike,
    X: Rows,
    y: Numbers,
    *,
    noise: Numbers | None = None,
    mean: Mean = "constant",
    inducing: int | Rows | None = None,
    mode: str = "auto",
    mesh: Mesh | None = None,
    **options: Any,
) -> Posterior:
    """Learns the kernel's hyperparameters and the noise by maximising the marginal likelihood.

    `y` needs no scaling, nor does `X` for a kernel with a length scale. Each summand gets an
    amplitude if it has none. For a length scale for each feature, give `kx.RBF(np.ones(d))`.

    Args:
        kernel: A `Kernel`, or any function k(x, z). Its values are one of several starts.
        X: The n training rows.
        y: The targets, (n,) or (n, outputs). The outputs share the hyperparameters, and each gets
            a scale of at least 1 unless the noise is frozen.
        noise: The variance of the errors. Unless it is frozen, the search starts from the nearest
            value between 1% and 50% of the variance of `y`, or for None from 10%. With one for
            each row, (n,), a common factor is learned.
        mean: The prior mean: "constant" for an unknown one, a number, one for each output, or a
            JAX function of one example.
        inducing: As in `posterior`. The points are not moved.
        mode: As in `posterior`.
        mesh: Devices over which to share out the rows. None means one device.
        **options: Those of the search.

    Returns:
        The `Posterior` at the best point, with its `kernel` and `noise` in the units of the data.

    Raises:
        ValueError: If an argument has a wrong shape or value, or a name matches no parameter.
        SolveError: If the covariance of `y` is singular wherever the search starts.

    >>> X = np.linspace(0, 6000, 40)[:, None]
    >>> post = kx.gp.fit(kx.RBF(), X, 500 + 100 * np.sin(X[:, 0] / 1000))
    >>> print(f"{post.mean([[1000.0]])[0]:.0f}")
    584
    """
    count, rows = (inducing, None) if is_count(inducing) else (None, inducing)
    shared: Any = {"mean": mean, "inducing": rows, "mode": mode, "mesh": mesh}
    process, frame = as_process(kernel, X, y, noise=1 if noise is None else noise, **shared)
    if count is not None:
        whole_number(count, "inducing")
    frozen = options.get("frozen", ())
    options["frozen"] = [frozen] if isinstance(frozen, str) else list(frozen)
    is_known = "noise" in options["frozen"]
    if is_known and noise is None:
        raise ValueError("frozen holds the noise, so give its value as noise=.")
    targets, scales, variance = to_device(
        _balanced(process.targets, process.has_constant, not is_known)
    )
    known, limits = concrete(variance), np.finfo(process.dtype)
    if known is not None and not limits.tiny**0.75 < known < limits.max**0.75:
        raise ValueError(f"y has a variance too far from 1 for {process.dtype}. Rescale it.")
    process, frame = process._replace(targets=targets), frame._replace(scales=scales)
    if noise is None:
        process = process._replace(noise=_SHARE_OF_NOISE * constant(variance))
    first = to_device(_first_noise(*constant((process.noise, variance))))
    parts: Any = estimate_well, constant(variance), {"noise": first}, count
    return as_posterior(*_learn(as_kernel(kernel), process, *parts, **options), frame)


@options_of(_learn)
def fit_classifier(
    kernel: KernelLike,
    X: Rows,
    y: Labels,
    *,
    classes: Labels | None = None,
    mode: str = "auto",
    mesh: Mesh | None = None,
    **options: Any,
) -> Laplace:
    """`classifier`, with hyperparameters that are learned as `fit` learns them.

    With more than two classes, each gets its own.

    Args:
        kernel: A `Kernel`, or any function k(x, z). Its values are one of several starts.
        X: The n training rows.
        y: Their labels, (n,), of at least two classes.
        classes: The possible labels. They are needed only if `y` is traced.
        mode: As in `posterior`.
        mesh: Devices over which to share out the rows. None means one device.
        **options: Those of the search.

    Returns:
        A `Laplace`.

    Raises:
        ValueError: If an argument has a wrong shape or value, or a name matches no parameter.
        SolveError: If the logistic fit fails.

    >>> X = np.linspace(0, 600, 30)[:, None]
    >>> model = kx.gp.fit_classifier(kx.RBF(), X, X[:, 0] > 300)  # doctest: +SKIP
    >>> model.predict([[100.0], [500.0]]).tolist()  # doctest: +SKIP
    [False, True]
    """
    processes, frame, names = for_each_class(kernel, X, y, classes, mode, mesh)
    parts: Any = laplace_estimate, np.array(_VARIANCE_OF_LOG_ODDS, processes[0].dtype), {}, None
    found = [_learn(as_kernel(kernel), own, *parts, **options) for own in processes]
    return as_laplace(found, frame, names)

"""Tuning by gradient."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from tqdm import trange

from kernax._data.arguments import all_finite, hyperparameter, show, show_status, whole_number
from kernax._data.batches import example_type
from kernax._data.types import KernelLike, Scalar
from kernax._kernels.base import Kernel
from kernax._kernels.functions import as_kernel, fingerprint
from kernax._operators.base import NoRoomError
from kernax._runtime.arrays import xp
from kernax._runtime.derivatives import constant
from kernax._runtime.programs import check, program
from kernax._runtime.status import SolveError, Status, nan_unless, warn_unconverged
from kernax._runtime.tracing import is_traced
from kernax.tuning._criteria import Criterion
from kernax.tuning._likelihood import AtBestAmplitude, MarginalLikelihood
from kernax.tuning._parameters import Coordinates

if TYPE_CHECKING:
    import optax

_LARGEST_RECORDED = 4096
# A descent has settled when this many steps gain less than this share of what all have gained.
_WINDOW, _LEAST_GAIN, _MOST_STEPS = 15, 1e-3, 500


class History(NamedTuple):
    """Entry k is from before update k."""

    value: Array
    status: Array
    """The worst `Status` among the step's fits."""
    parameters: dict[str, Array]
    """Those that were tuned, by name, but for arrays of over 4,096 entries."""


class Tuned(NamedTuple):
    """The best point that `tune` met.

    Attributes:
        kernel: The kernel there.
        reg: The weight of the penalty there.
        value: The criterion there.
        history: The criterion's `value`, the worst `status` of its fits and the tuned `parameters`
            by name, each with a first axis over the steps. Entry k is from before update k.
            Parameters of over 4,096 entries are left out.
    """

    kernel: Kernel
    reg: Array
    value: Array
    history: History

    @property
    def status(self) -> Array:
        """That of the fits at the best point, or `MAX_STEPS` if the value was still falling."""
        own = jnp.where(_has_settled(self.history.value), Status.CONVERGED, Status.MAX_STEPS)
        return jnp.maximum(own, self._at_best(self.history.status))

    @property
    def amplitude(self) -> Array:
        """The factor on `kernel` and `reg` that makes them variances. It changes no prediction."""
        found = self.history.parameters.get("amplitude")
        return jnp.ones_like(self.value) if found is None else self._at_best(found)

    def _at_best(self, entries: Array) -> Array:
        place = jnp.argmin(_inf_for_nan(self.history.value), -1, keepdims=True)
        return jnp.take_along_axis(entries, place, -1)[..., 0]

    def __repr__(self) -> str:
        return (
            f"Tuned({self.kernel!r}, reg={show(self.reg)}, value={show(self.value)}, "
            f"status={show_status(self.status)})"
        )


def _inf_for_nan(values: Array) -> Array:
    return xp.where(xp.isnan(values), xp.inf, values)


@check
def _has_settled(values: Any) -> Array:
    values = _inf_for_nan(values)
    best, earlier = xp.min(values, -1), xp.min(values[..., :-_WINDOW], -1, initial=xp.inf)
    return earlier - best <= _LEAST_GAIN * xp.minimum(values[..., 0] - best, xp.abs(best))


class _State(NamedTuple):
    point: dict[str, Array]
    optimizer: Any
    warm_start: Any
    best: dict[str, Array]
    best_value: Array
    best_status: Array


def tune(
    criterion: Callable[[Kernel, Array], Array],
    kernel: KernelLike,
    *,
    reg: Scalar,
    optimizer: "optax.GradientTransformation | None" = None,
    steps: int | None = None,
    frozen: str | Iterable[str] = (),
    positive: str | Iterable[str] = (),
    progress: bool = False,
) -> Tuned:
    """Minimises a criterion over a kernel's hyperparameters and `reg`, by gradient descent.

    A step whose value or gradient is not finite goes halfway back to the best point.

    Args:
        criterion: `HoldOut`, `KFold`, `LeaveOneOut`, `MarginalLikelihood`, or any differentiable
            function of (kernel, reg).
        kernel: The kernel to start from.
        reg: The weight of the penalty to start from, above 0.
        optimizer: Any optax optimiser. None means `optax.adam(0.1)`. It sees the logarithms of
            positive parameters, relative to their first values.
        steps: How many to take. None goes on until the value settles, for at most 500.
        frozen: Names from `parameters(kernel)`, or parts of them, or "reg", to leave as they are.
        positive: Names of your own kernel's parameters that must stay positive.
        progress: Whether an eager call shows a progress bar.

    Returns:
        A `Tuned`, with the best kernel and `reg` that were met.

    Raises:
        ValueError: If an argument has a wrong value, a name matches no parameter, or all parameters
            are frozen.
        TypeError: If `criterion` cannot be called, or `optimizer` is no optimiser.
        SolveError: If the criterion or its gradient is not finite at the start.

    >>> X = jnp.linspace(0, 6, 40)[:, None]
    >>> criterion = kx.tuning.LeaveOneOut(X, jnp.sin(3 * X[:, 0]))
    >>> tuned = kx.tuning.tune(criterion, kx.RBF(2.0), reg=0.1, frozen="reg")
    >>> print(f"{tuned.kernel.lengthscale:.1f}")
    0.3
    """
    if not callable(criterion):
        raise TypeError(f"criterion must be one such as kx.tuning.KFold(X, y), got {criterion!r}.")
    optimizer = _default_optimizer() if optimizer is None else optimizer
    if not hasattr(optimizer, "update"):
        raise TypeError(f"optimizer must be one such as optax.adam(0.1), got {optimizer!r}.")
    count = _MOST_STEPS if steps is None else whole_number(steps, "steps")
    reg, kernel = hyperparameter(reg, "reg", "positive"), as_kernel(kernel)
    coordinates = Coordinates(kernel, reg, frozen, positive)
    version: Hashable = object()  # a user's function may read any variable, so it compiles anew
    cold_start, is_wide = None, False
    if isinstance(criterion, MarginalLikelihood) and coordinates.lacks_amplitude:
        criterion = AtBestAmplitude(criterion._training)
    if isinstance(criterion, Criterion):
        criterion = criterion._for_kernel(kernel, keep_unconverged=True)
        version = fingerprint(kernel, example_type(criterion._training.X))
        cold_start = criterion._cold_start()
    step_from = functools.partial(_step, criterion, coordinates, optimizer, version)

    def step(state: _State) -> tuple[_State, History]:
        """From the first step that float32 cannot certify, an eager descent is in float64."""
        nonlocal is_wide
        new, entry = step_from(state, is_wide=is_wide)
        if is_wide or not isinstance(criterion, Criterion):
            return new, entry
        if criterion._needs_float64(kernel, entry.status):
            with contextlib.suppress(NoRoomError):
                (new, entry), is_wide = step_from(state, is_wide=True), True
        return new, entry

    point, unknown = coordinates.first(), jnp.array(jnp.inf, jnp.result_type(float))
    stalled = jnp.int32(Status.STALLED.value)
    state = _State(point, optimizer.init(point), cold_start, point, unknown, stalled)
    state = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state)
    state, entry = step(state)
    if is_traced(entry):
        state, history = _traced_steps(step, state, entry, count, may_stop=steps is None)
    elif state.best_value < jnp.inf:
        state, history = _eager_steps(step, state, entry, count, progress, may_stop=steps is None)
    else:
        value = criterion(kernel, reg)  # an eager fit names the cause
        raise SolveError(
            f"At the first point the criterion is {float(value):g}, and it or its gradient is not "
            "finite. Start from a larger reg, or see kx.gradient_diagnostics.",
            Status.BREAKDOWN,
        )
    best = state.best_value.astype(history.value.dtype)
    return Tuned(*coordinates.at(state.best), jnp.where(best < jnp.inf, best, jnp.nan), history)


def _eager_steps(
    step: Any, state: _State, first: History, count: int, progress: bool, *, may_stop: bool
) -> tuple[_State, History]:
    entries = [jax.device_get(first)]
    with trange(1, count, desc="tune", initial=1, total=count, disable=not progress) as bar:
        for _ in bar:
            state, entry = step(state)
            entries.append(jax.device_get(entry))
            bar.set_postfix(value=f"{entry.value:.6g}", refresh=False)
            if may_stop and _has_settled(np.array([own.value for own in entries])):
                break
    history = jax.tree.map(lambda *leaves: np.stack(leaves), *entries)
    if may_stop and not _has_settled(history.value):
        warn_unconverged(
            f"The criterion was still falling after {len(entries)} steps. Go on from the result, "
            "or freeze a parameter that grows without bound."
        )
    if status := history.status[np.nanargmin(history.value)]:
        warn_unconverged(
            f"A fit at the best point ended as {Status(int(status)).name}, so its value is not "
            "certified. Freeze reg at a larger value, or use float64 data with jax_enable_x64."
        )
    return state, jax.device_put(history)


def _traced_steps(
    step: Any, state: _State, first: History, count: int, *, may_stop: bool
) -> tuple[_State, History]:
    """Once the value has settled, the last entry is repeated."""

    def advance(carry: Any, k: Array) -> tuple[Any, History]:
        state, entry, values = carry  # the values so far, after copies of the first
        is_done = may_stop and (k > _WINDOW) & _has_settled(values)
        state, entry = lax.cond(is_done, lambda: (state, entry), lambda: step(state))
        return (state, entry, jnp.append(values[1:], constant(entry.value))), entry

    start: Any = state, first, jnp.full(count, constant(first.value))
    end, rest = lax.scan(advance, start, jnp.arange(1, count))
    return end[0], jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), first, rest)


@functools.cache
def _default_optimizer() -> Any:
    """One object, since a new one would compile the step again."""
    import optax  # slow to import, and few programs need it

    return optax.adam(0.1)


@program
def _step(
    criterion: Any,
    coordinates: Coordinates,
    optimizer: Any,
    _version: Hashable,
    state: _State,
    is_wide: bool,
) -> tuple[_State, History]:
    import optax

    def evaluate(point: dict[str, Array]) -> tuple[Array, Any]:
        kernel, reg = coordinates.at(point)
        if not isinstance(criterion, Criterion):
            return criterion(kernel, reg), (jnp.int32(0), None)
        method = criterion._in_float64 if is_wide else criterion._evaluate
        value, status, warm_start = method(kernel, reg, state.warm_start)
        if is_wide or criterion._training.y.dtype == np.float64:
            # Targets without noise would draw `reg` on to where nothing can be certified.
            value = nan_unless((status != Status.STALLED.value) | (state.best_status > 0), value)
        return value, (status, warm_start)

    point = state.point
    (value, (status, warm_start)), gradient = jax.value_and_grad(evaluate, has_aux=True)(point)
    for_line_search = {"value": value, "grad": gradient, "value_fn": lambda at: evaluate(at)[0]}
    with jax.numpy_dtype_promotion("standard"):  # Adam raises a float to its integer count
        updates, optimizer_state = optax.with_extra_args_support(optimizer).update(
            gradient, state.optimizer, point, **for_line_search
        )
    onward = optax.apply_updates(point, updates), optimizer_state, warm_start
    halfway = jax.tree.map(lambda a, b: (a + b) / 2, point, state.best)
    is_sound = all_finite((value, gradient, updates))
    is_best = is_sound & (value.astype(state.best_value.dtype) < state.best_value)
    recorded = {n: v for n, v in coordinates.values(point).items() if v.size <= _LARGEST_RECORDED}
    if isinstance(criterion, AtBestAmplitude):
        recorded["amplitude"] = warm_start
    onward = _either(is_sound, onward, (halfway, state.optimizer, state.warm_start))
    best = state.best, state.best_value, state.best_status
    new = _State(*onward, *_either(is_best, (point, value, status), best))
    return new, History(value, status, recorded)


def _either(flag: Array, chosen: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(flag, jnp.asarray(a, b.dtype), b), chosen, old)

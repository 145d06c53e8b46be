"""From a caller's arguments to a `Process`, and from its results back to the caller's units."""

import numbers
from collections.abc import Callable
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from jax.sharding import Mesh
from typing_extensions import TypeAliasType

from kernax._data import batches
from kernax._data.arguments import as_floats, as_numbers, require_finite, show, whole_number
from kernax._data.batches import Batch
from kernax._data.mesh import adopted, as_mesh
from kernax._data.types import Numbers, Rows
from kernax._fitting.setup import checked_inputs
from kernax._gaussian.process import Process
from kernax._kernels.functions import Function, must_trace
from kernax._kernels.origin import less_shift, near_origin
from kernax._operators.build import require_in_domain
from kernax._problem.checks import all_hold
from kernax._problem.plausibility import require_semidefinite
from kernax._runtime.arrays import Record, xp
from kernax._runtime.derivatives import constant
from kernax._runtime.programs import check, to_device
from kernax._runtime.tracing import concrete, is_traced, known_false
from kernax.features._nystrom import Nystrom

Mean = TypeAliasType("Mean", Numbers | Literal["constant"] | Callable[[Any], Any])
"""A number, one for each output, "constant" for an unknown one, or a function of one example."""


class Frame(Record):
    """y = fn(x) + level + scales * targets, and the process sees x less `shift`."""

    shift: Array | None
    fn: Function | None
    level: Array
    scales: Array
    is_vector: bool = eqx.field(static=True)
    """Whether y has no axis for the outputs."""

    def rows(self, process: Process, Z: Any, name: str = "Z") -> Batch:
        """Checked, and in the place and the type of the training rows."""
        if self.shift is not None:
            Z = less_shift(Z.toarray() if scipy.sparse.issparse(Z) else Z, self.shift, name)
        Z = adopted(batches.as_batch(Z, name), process.mesh)
        require_finite(Z, name)
        batches.require_same_examples(Z, process.X, (name, "the training data"))
        require_in_domain(process.kernel, Z, name)
        return batches.in_type(Z, batches.dtype_of(process.X))

    def trend(self, Z: Any) -> Array | None:
        """The values of `fn`, (m, 1) or (m, outputs)."""
        if self.fn is None:
            return None
        rows = batches.as_batch(Z, "X")
        with must_trace("mean", self.fn):
            values = batches.map_dense_tiles(lambda own: batches.map_examples(self.fn, own), rows)  # type: ignore[arg-type]
        values = as_floats(values, "The value of mean", self.level.dtype)
        if values.shape[1:] not in ((), (1,), self.level.shape):
            raise ValueError(
                f"mean must give one number, or one for each of {len(self.level)} outputs, for "
                f"one example, got shape {values.shape[1:]}."
            )
        return values.reshape(len(values), -1)

    def targets(self, X: Any, y: Any) -> Array:
        """In the units of the process. NumPy's float64 keeps its digits until the level is off."""
        y, level = y.reshape(len(y), -1), concrete(self.level)
        if isinstance(y, np.ndarray) and not is_traced(self.level):
            y = as_floats(y - np.float64(level), "y", self.level.dtype)
        else:
            y = as_floats(y, "y", self.level.dtype) - self.level[None]
        return to_device(_standard(y, self.trend(X), self.scales))

    def values(self, f: Array, Z: Any) -> Array:
        """From the process's (..., m, outputs) to the caller's units and shape."""
        return to_device(_restored(self._replace(fn=None), f, self.trend(Z)))

    def spreads(self, variances: Array) -> Array:
        """The same for variances or covariances, which get the axis of the outputs here."""
        return to_device(_spread(self._replace(fn=None), variances))


@check
def _standard(y: Array, trend: Array | None, scales: Array) -> Array:
    return (y if trend is None else y - trend) / scales[None]


@check
def _restored(frame: Frame, f: Array, trend: Array | None) -> Array:
    lead = tuple(range(f.ndim - 1))
    f = f * xp.expand_dims(frame.scales, lead)
    f = f if trend is None else f + trend.reshape(*[1] * (f.ndim - 2), *trend.shape)
    f = f + xp.expand_dims(frame.level, lead)
    return f[..., 0] if frame.is_vector else f


@check
def _spread(frame: Frame, variances: Array) -> Array:
    each = variances[..., None] * xp.expand_dims(frame.scales**2, tuple(range(variances.ndim)))
    return each[..., 0] if frame.is_vector else each


def as_process(
    kernel: Any,
    X: Any,
    y: Any,
    *,
    noise: Any,
    mean: Mean = 0.0,
    scales: Numbers | None = None,
    inducing: int | Rows | None = None,
    mode: str = "auto",
    mesh: Mesh | None = None,
) -> tuple[Process, Frame]:
    """Checks the options that the functions of `kx.gp` share, whose docstrings show these entries.

    Args:
        mean: The prior mean: a number, one for each output, a JAX function of one example, or
            "constant" for an unknown one with a flat prior.
        scales: A factor on each output's function and errors, above 0, (outputs,). None means 1.
        inducing: Rows like those of `X` through which the data is summarised, or a number of
            rows to choose from `X`. None uses all of the data.
        mode: "dense" is exact, by a Cholesky factor. "streamed" and "fused" store nothing n x n.
            "factored" is exact on a kernel's features. "auto" is exact while that fits.
        mesh: Devices over which to share out the rows. None means one device.
    """
    if type(kernel).__module__.startswith("sklearn."):
        raise TypeError("kernel is scikit-learn's. Give it to a process from kernax.sklearn.")
    mesh, given = as_mesh(mesh), X
    kernel, X, shift = near_origin(kernel, X, is_centred=False)
    kernel, X, validity = checked_inputs(kernel, adopted(X, mesh))
    count, dtype = batches.size(X), batches.dtype_of(X)
    y = as_outputs(adopted(y, mesh), count)
    frame = _frame(y, mean, scales, shift, dtype)
    noise, is_noise = as_noise(adopted(noise, mesh), count, dtype)
    are_scales, targets = _require_scales(frame), frame.targets(given, y)
    flags = are_scales, require_finite(targets, "y"), require_semidefinite(kernel, X)
    is_valid = to_device(all_hold((*validity, is_noise, *flags)))
    process = Process(kernel, X, None, targets, noise, is_valid, isinstance(mean, str), mode)
    process = process._replace(mesh=mesh)
    if is_count(inducing):
        process = with_inducing(process, inducing)  # type: ignore[arg-type]
    elif inducing is not None:
        process = process._replace(inducing=frame.rows(process, inducing, "inducing"))
    process = process.planned()
    require_noise(process)
    return process, frame


def is_count(inducing: Any) -> bool:
    return isinstance(inducing, numbers.Number)


def with_inducing(process: Process, count: int) -> Process:
    count = min(whole_number(count, "inducing"), process.count)
    chosen = Nystrom.pivoted(constant(process.kernel), process.X, count)
    return process._replace(inducing=chosen.centres)


def require_noise(process: Process) -> None:
    known = concrete(process.noise)
    if process.route != "exact" and known is not None and not known.all():
        raise ValueError('noise can be 0 only with mode="dense". Give a small positive variance.')


def as_outputs(y: Any, count: int) -> Any:
    y = as_numbers(y, "y")
    if y.shape[:1] != (count,) or y.ndim > 2 or y.size == 0:
        raise ValueError(
            f"y has shape {y.shape}, and {count} rows need the shape ({count},) or ({count}, "
            "outputs). Give one target for each row."
        )
    return y


def as_noise(noise: Any, count: int, dtype: np.dtype) -> tuple[Array, Array]:
    """With a flag for traced callers."""
    noise = as_floats(noise, "noise", dtype)
    if noise.shape not in ((), (count,)):
        raise ValueError(
            f"noise has shape {noise.shape}. Give one variance, or one for each of {count} rows."
        )
    if known_false(is_noise := _is_variance(noise)):
        raise ValueError(
            f"noise is a variance, so it must be finite and at least 0, got {show(noise)}."
        )
    return noise, is_noise


@check
def _is_variance(values: Array) -> Array:
    return xp.all(xp.isfinite(values) & (values >= 0))


def _frame(y: Any, mean: Any, scales: Any, shift: Array | None, dtype: np.dtype) -> Frame:
    outputs, fn = y.size // len(y), Function(mean) if callable(mean) else None
    if isinstance(mean, str):
        if mean != "constant":
            raise ValueError(f'mean must be a number, a function or "constant", got {mean!r}.')
        known = concrete(y)  # the constant has a flat prior, so any level gives the same result
        mean = jnp.mean(constant(y), 0) if known is None else known.mean(0, np.float64)
        require_finite(mean, "y")
    level = _for_outputs(0 if fn else mean, "mean", outputs, dtype)
    require_finite(level, "mean")
    scales = _for_outputs(1 if scales is None else scales, "scales", outputs, dtype)
    return Frame(shift, fn, level, scales, y.ndim == 1)


def _for_outputs(value: Any, name: str, outputs: int, dtype: np.dtype) -> Array:
    if (value := as_numbers(value, name)).shape not in ((), (outputs,)):
        raise ValueError(
            f"{name} has shape {value.shape}. Give a scalar, or one for each of {outputs} outputs."
        )
    if is_traced(value):
        return as_floats(jnp.broadcast_to(value, (outputs,)), name, dtype)
    with jax.ensure_compile_time_eval():  # so that under jit too a level comes off in float64
        return as_floats(np.broadcast_to(value, (outputs,)), name, dtype)


def _require_scales(frame: Frame) -> Array:
    known = concrete(frame.scales)
    if known is not None and not np.all((known > 0) & (known < np.inf)):
        raise ValueError(f"scales must be finite and positive, got {show(known)}.")
    return _is_variance(frame.scales)

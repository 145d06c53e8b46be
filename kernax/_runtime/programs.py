"""Compiled programs: when a piece of work needs one, and how many are kept.

On a CPU, XLA maps each kernel of a program into memory by itself. Linux allows 65,530 mappings,
and past that the compiler crashes the process. So kernax keeps its programs in a cache of bounded
size, which lets go of the one that was used least recently.
"""

import collections
import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr, jaxprs_in_params

from kernax._runtime import device
from kernax._runtime.arrays import either, is_on_host, on_host, setting
from kernax._runtime.tracing import is_staging, is_traced

P = ParamSpec("P")
T = TypeVar("T")

# A program takes about one mapping for five operations, and an empty one is not free.
_MOST_OPERATIONS = 150_000
_EMPTY_PROGRAM = 200
# Off a CPU, a larger array costs more to fetch than its check costs to compile.
_MOST_FETCHED = 2**22


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Skeleton:
    """A pytree without its arrays."""

    structure: Any
    others: tuple[Any, ...]

    @classmethod
    def split(cls, tree: Any) -> tuple[list[Any], "_Skeleton"]:
        leaves, structure = jax.tree.flatten(tree)
        others = tuple(None if eqx.is_array(leaf) else (type(leaf), leaf) for leaf in leaves)
        arrays = [leaf for leaf, other in zip(leaves, others, strict=True) if other is None]
        return arrays, cls(structure, others)

    def joined(self, arrays: Any) -> Any:
        arrays = iter(arrays)
        return self.structure.unflatten(
            [next(arrays) if other is None else other[1] for other in self.others]
        )


_kept: collections.OrderedDict[Hashable, tuple[Any, int]] = collections.OrderedDict()
"""Each program and its size, with the one that was used last at the end."""
_lock = threading.RLock()


def _find(key: Hashable) -> Any:
    with _lock:
        if (found := _kept.get(key)) is None:
            return None
        _kept.move_to_end(key)
        return found[0]


def _keep(key: Hashable, jitted: Any, operations: int) -> Any:
    with _lock:
        jitted, _ = _kept.setdefault(key, (jitted, operations + _EMPTY_PROGRAM))
        while len(_kept) > 1 and sum(size for _, size in _kept.values()) > _MOST_OPERATIONS:
            _kept.popitem(last=False)
        return jitted


def operations_in(jaxpr: Jaxpr) -> int:
    inner = (own for equation in jaxpr.eqns for own in jaxprs_in_params(equation.params))
    return len(jaxpr.eqns) + sum(map(operations_in, inner))


def program(fn: Callable[P, T]) -> Callable[P, T]:
    """`jax.jit`, with every leaf but an array static. On the host its results are NumPy arrays."""
    return functools.wraps(fn)(lambda *given, **options: start(fn, *given, **options)())


def with_wide_vectors(fn: Callable[P, T]) -> Callable[P, T]:
    """For a `program` on a CPU. AVX-512 makes arithmetic on vectors quicker, and gathers slower."""
    fn.options = (("xla_cpu_prefer_vector_width", 512),)  # type: ignore[attr-defined]
    return fn


def start(fn: Callable[..., T], /, *given: Any, **options: Any) -> Callable[[], T]:
    """Starts `fn` as a program, and returns a function that gives its result."""
    arrays, skeleton = _Skeleton.split((given, options))
    flags = device.tuning().compiler_options + getattr(fn, "options", ())
    if flags and (device.is_portable() or is_traced(arrays) or is_staging()):
        flags = ()  # only an outermost `jit` takes options
    key = fn, skeleton, flags, *[(array.shape, array.dtype) for array in arrays]
    if (jitted := _find(key)) is None:
        traced = (jitted := _jitted(fn, skeleton, flags)).trace(*arrays)
        if flags and (len(traced.jaxpr.in_avals) > len(arrays) or is_traced(traced.jaxpr.consts)):
            # It closes over a traced value, and so is not outermost after all.
            traced = (jitted := _jitted(fn, skeleton, ())).trace(*arrays)
        jitted = _keep(key, jitted, operations_in(traced.jaxpr.jaxpr))
        if _is_ahead.get():
            (thread := threading.Thread(target=traced.lower().compile)).start()
            _compiling[key] = thread
    if _is_ahead.get():
        raise _ReachedProgramError
    if _compiling and (compiler := _compiling.pop(key, None)):
        compiler.join()
    results, shape = jitted(*arrays)
    return lambda: shape.joined(map(np.asarray, results) if is_on_host() else results)


class _ReachedProgramError(Exception):
    pass


_is_ahead = ContextVar("is_ahead", default=False)
_compiling: dict[Hashable, threading.Thread] = {}


def compile_ahead(work: Callable[..., Any], *arguments: Any) -> None:
    """Runs `work` up to its first program, which then compiles on another core."""
    with setting(_is_ahead, True), contextlib.suppress(_ReachedProgramError):
        work(*arguments)


def _jitted(fn: Callable[..., Any], skeleton: _Skeleton, flags: device.Options) -> Any:
    def on_arrays(*arrays: Array) -> Any:
        with on_host(False):
            # Under `jax.disable_jit` they arrive as they were given.
            given, options = skeleton.joined(map(jnp.asarray, arrays))
            return _Skeleton.split(fn(*given, **options))

    on_arrays.__name__ = on_arrays.__qualname__ = getattr(fn, "__name__", "program")
    return jax.jit(on_arrays, compiler_options=_accepted(flags) if flags else None)


@functools.cache
def _accepted(flags: device.Options) -> dict[str, Any] | None:
    """The options are no public interface, so they are used only if this XLA accepts them."""
    settings = dict(flags)
    try:
        jax.jit(lambda: 0, compiler_options=settings).lower().compile()
    except jax.errors.JaxRuntimeError:
        return None
    return settings


def stage(fn: Callable[P, T]) -> Callable[P, T]:
    """For a function that is written with `xp`: a plain call on the host, and else a program."""
    return functools.wraps(fn)(either(fn, program(fn)))


def is_local(tree: Any) -> bool:
    """Whether the work on `tree` is eager, and on a device whose memory NumPy can read."""
    if is_on_host():
        return True
    if not device.tuning().shares_host_memory:
        return False
    own, leaves = {device.default_device()}, jax.tree.leaves(tree)
    if is_traced(leaves) or is_staging():
        return False
    return all(leaf.sharding.device_set == own for leaf in leaves if isinstance(leaf, Array))


def is_readable(tree: Any) -> bool:
    """Whether the host can have the values of `tree` at next to no cost."""
    if is_local(tree):
        return True
    arrays = [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, Array)]
    return not (is_traced(arrays) or is_staging()) and all(
        len(array.sharding.device_set) == 1 and array.size <= _MOST_FETCHED for array in arrays
    )


def to_host(tree: T) -> T:
    def fetch(leaf: Any) -> Any:
        is_numeric = isinstance(leaf, Array) and isinstance(leaf.dtype, np.dtype)  # a key is not
        return np.asarray(leaf) if is_numeric else leaf

    return jax.tree.map(fetch, tree)


def to_device(tree: T) -> T:
    """Unless the caller is on the host too. The result may share the memory of `tree`."""
    if is_on_host():
        return tree
    leaves, structure = jax.tree.flatten(tree)
    moved = iter(jax.device_put([leaf for leaf in leaves if _is_numpy(leaf)]))
    return jax.tree.unflatten(structure, [next(moved) if _is_numpy(a) else a for a in leaves])


def _is_numpy(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.generic)


def run_on_host(fn: Callable[..., T], *arguments: Any) -> T:
    """`fn`, by NumPy. Its results stay on the host."""
    if is_on_host():
        return fn(*arguments)
    with on_host():
        return fn(*to_host(arguments))


def check(fn: Callable[P, T]) -> Callable[P, T]:
    """For a cheap function that is written with `xp`: on the host wherever it can read the data."""

    @functools.wraps(fn)
    def call(*given: Any) -> T:
        return run_on_host(fn, *given) if is_readable(given) else start(fn, *given)()

    return call  # type: ignore[return-value]

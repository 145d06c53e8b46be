"""Users' own functions as kernels, and as parts of kernels."""

import contextlib
import dataclasses
import hashlib
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr, Literal, jaxprs_in_params

from kernax._data.arguments import as_floats, float_type, show, show_uncalled
from kernax._data.parametric import is_built_in
from kernax._data.types import PyTree
from kernax._kernels.base import Kernel, as_example
from kernax._linalg.products import at_full_precision
from kernax._runtime.tracing import is_traced

_COSTLY_PAIR = 2048


def _with_array_leaves(tree: Any) -> Any:
    """Python floats become arrays, since `jit` here treats any other leaf as static."""

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, float):
            return as_floats(leaf, "params", float_type())
        return jax.numpy.array(leaf) if isinstance(leaf, np.ndarray | np.generic) else leaf

    return jax.tree.map(convert, tree)


class Function(eqx.Module):
    """Any callable, as a pytree whose leaves are the callable's arrays and nothing else."""

    arrays: list[Any]
    others: tuple[Any, ...] = eqx.field(static=True)
    structure: Any = eqx.field(static=True)

    def __init__(self, fn: Callable[..., Any]) -> None:
        if not callable(fn):
            raise TypeError(f"fn must be a function of examples, got {fn!r}.")
        leaves, self.structure = jax.tree.flatten(_with_array_leaves(fn))
        self.arrays = [leaf if eqx.is_array(leaf) else None for leaf in leaves]
        self.others = tuple(None if eqx.is_array(leaf) else _Static(leaf) for leaf in leaves)

    @property
    def fn(self) -> Any:
        pairs = zip(self.arrays, self.others, strict=True)
        return self.structure.unflatten(a if other is None else other.value for a, other in pairs)

    @at_full_precision()
    def __call__(self, *arguments: Any) -> Any:
        return self.fn(*arguments)

    def __repr__(self) -> str:
        return str(getattr(self.fn, "__name__", type(self.fn).__name__))


@dataclasses.dataclass(init=False, unsafe_hash=True)
class _Static:
    """Hashes by value where it can, and otherwise by identity, as for a callable dataclass."""

    key: Hashable

    def __init__(self, value: Any) -> None:
        self.value = value
        self.key = value if isinstance(value, Hashable) else id(value)


class FunctionKernel(Kernel):
    fn: Function
    params: Any
    valid_by_construction = False

    def __call__(self, x: Any, z: Any) -> Array:
        x, z = as_example(x), as_example(z)
        return self.fn(x, z) if self.params is None else self.fn(self.params, x, z)

    def __repr__(self) -> str:
        if self.params is None:
            return f"as_kernel({self.fn!r})"
        params = repr(jax.tree.map(show, self.params)).replace("'", "")
        return f"as_kernel({self.fn!r}, {params})"


def as_kernel(fn: Callable[..., Any], params: PyTree = None) -> Kernel:
    """Makes a kernel of `fn(x, z)`, or of `fn(params, x, z)` with `params` as its leaves.

    Every function that takes a kernel also takes a plain `fn(x, z)`. Use `as_kernel` for the
    algebra, and for values that should change without a new compilation.

    Args:
        fn: A JAX function that gives a scalar for two examples.
        params: The hyperparameters, as a pytree. Python numbers become float arrays, so close
            over an integer that sets a shape. None means that `fn` takes only x and z.

    Returns:
        A `Kernel`.

    Raises:
        TypeError: If `fn` is a class, or cannot be called.

    >>> def cauchy(width, x, z):
    ...     return 1 / (1 + jnp.sum((x - z) ** 2) / width)
    >>> kx.as_kernel(cauchy, 2.0) * kx.Linear()
    as_kernel(cauchy, 2) * Linear()
    """
    if isinstance(fn, type):
        raise TypeError(f"kernel must be a kernel such as kx.RBF(1.0), got {show_uncalled(fn)}.")
    if not callable(fn):
        raise TypeError(
            f"kernel must be a kernel such as kx.RBF(1.0), or a function, got {show(fn)}. "
            "It is the first argument. For a precomputed matrix, use kx.solve."
        )
    if isinstance(fn, Kernel) and params is None:
        return fn if all(map(eqx.is_array, jax.tree.leaves(fn))) else _with_array_leaves(fn)
    params = jax.tree.map(lambda leaf: float(leaf) if type(leaf) is int else leaf, params)
    return FunctionKernel(Function(fn), _with_array_leaves(params))


@contextlib.contextmanager
def must_trace(name: str, fn: Any) -> Iterator[None]:
    """Names the argument whose function JAX cannot trace."""
    try:
        yield
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise TypeError(
            f"{name} {fn!r} cannot be traced by JAX. Write it with jax.numpy in place of "
            "NumPy, and with jnp.where in place of an `if` on the data."
        ) from error


class Unrepeatable:
    """The fingerprint of a kernel that closes over traced values. No two are equal."""


class Costly(bytes):
    """The fingerprint of a kernel on which rows that only fill a shape cost more than compiling."""


def fingerprint(kernel: Kernel, example: Any) -> Hashable:
    """Changes whenever a user's function computes something else.

    `jit` knows a function by its identity, and would go on using the old value of a global
    variable that the function reads. As a static argument, this makes it trace again.
    """
    if not has_user_code(kernel):
        return Costly() if kernel._is_costly else None
    arrays, others = eqx.partition(kernel, eqx.is_array)
    trace = jax.make_jaxpr(lambda arrays, x, z: eqx.combine(arrays, others)(x, z))
    with must_trace("kernel", kernel):
        traced = trace(arrays, example, example)
    inputs = [var for equation in traced.jaxpr.eqns for var in equation.invars]
    constants = [*traced.consts, *(var.val for var in inputs if isinstance(var, Literal))]
    if is_traced(constants):
        return Unrepeatable()
    digest = hashlib.blake2b(str(traced.jaxpr).encode())
    for constant in constants:
        is_key = jax.dtypes.issubdtype(getattr(constant, "dtype", float), jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes())
    size = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(example))
    is_costly = _pair_work(traced.jaxpr, len(jax.tree.leaves(example))) > _COSTLY_PAIR + 8 * size
    return (Costly if is_costly or kernel._is_costly else bytes)(digest.digest())


def _pair_work(jaxpr: Jaxpr, parts: int) -> int:
    """The numbers computed from both examples. What depends on one is computed once for a row."""
    return sum(_work(equation) for equation, sides in _with_sides(jaxpr, parts) if sides == 2)


def _with_sides(jaxpr: Jaxpr, parts: int) -> Iterator[tuple[Any, int]]:
    """Each equation, and on how many of the two examples it depends."""
    of_x, of_z = set(jaxpr.invars[-2 * parts : -parts]), set(jaxpr.invars[-parts:])
    for equation in jaxpr.eqns:
        inputs = [var for var in equation.invars if not isinstance(var, Literal)]
        sides = [side for side in (of_x, of_z) if side.intersection(inputs)]
        for side in sides:
            side.update(equation.outvars)
        yield equation, len(sides)


def _work(equation: Any) -> int:
    inner = sum(_work(own) for jaxpr in jaxprs_in_params(equation.params) for own in jaxpr.eqns)
    results = sum(math.prod(getattr(var.aval, "shape", ())) for var in equation.outvars)
    return results + inner * equation.params.get("length", 1)


def has_user_code(kernel: Kernel) -> bool:
    return any(map(is_user_code, jax.tree.leaves(kernel, is_leaf=is_user_code)))


def is_user_code(node: Any) -> bool:
    is_own_class = isinstance(node, Kernel) and not is_built_in(type(node))
    return is_own_class or isinstance(node, Function | FunctionKernel)

"""Work in float64 inside a float32 program, under any transformation.

`jax.enable_x64` holds only while Python runs. JAX batches, transposes and lowers a program later,
and would narrow it then. So the work is one primitive, each of whose rules turns x64 on again.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from kernax._runtime.arrays import on_host
from kernax._runtime.status import held_warnings
from kernax._runtime.tracing import is_staging, is_traced

T = TypeVar("T")
Flat = Callable[..., Sequence[Any]]


@contextlib.contextmanager
def wide_mode() -> Iterator[None]:
    """Users' code may read float32 values, and the host may be the one who lowers a program."""
    with jax.enable_x64(), jax.numpy_dtype_promotion("standard"), on_host(False):
        yield


def in_float64(fn: Callable[..., T], *arguments: Any) -> T:
    """`fn(*arguments)` with x64 on. It must close over nothing traced, and return no float64."""
    if not (is_traced(arguments) or is_staging()):
        with wide_mode():
            return fn(*arguments)
    traced, known = eqx.partition(arguments, lambda leaf: isinstance(leaf, jax.core.Tracer))
    leaves, structure = jax.tree.flatten(traced)
    outlines = []

    def run(*leaves: Any) -> list[Any]:
        result = fn(*eqx.combine(jax.tree.unflatten(structure, leaves), known))
        arrays, others = eqx.partition(result, eqx.is_array)
        outlines.append((jax.tree.structure(arrays), others))
        return jax.tree.leaves(arrays)

    results = _region.bind(*leaves, run=run, types=None)
    return eqx.combine(jax.tree.unflatten(outlines[0][0], results), outlines[0][1])


def _cast(tree: T, old: type, new: type) -> T:
    def cast(leaf: Any) -> Any:
        if not (eqx.is_array(leaf) and leaf.dtype == old):
            return leaf
        return leaf.astype(new) if is_traced(leaf) else jax.device_put(np.asarray(leaf, new))

    return jax.tree.map(cast, tree)


def widened(tree: T) -> T:
    return _cast(tree, np.float32, np.float64)


def narrowed(tree: T) -> T:
    return _cast(tree, np.float64, np.float32)


_region = Primitive("in_float64")
_region.multiple_results = True


@_region.def_impl
def _run(*leaves: Any, run: Flat, types: Any) -> list[Any]:
    with wide_mode():
        return [jnp.asarray(result) for result in run(*leaves)]


@_region.def_abstract_eval
def _result_types(*given: Any, run: Flat, types: Any) -> list[Any]:
    """`types` spares a trace where they are known."""
    with wide_mode():
        return list(types or jax.make_jaxpr(run)(*given).out_avals)


def _lower(context: Any, *operands: Any, run: Flat, types: Any) -> Any:
    with wide_mode():
        return mlir.lower_fun(run)(context, *operands)


def _batch(leaves: Any, axes: Any, *, run: Flat, types: Any) -> tuple[Any, list[int]]:
    results = _region.bind(*leaves, run=jax.vmap(run, tuple(axes)), types=None)
    return results, [0] * len(results)


def _on_trees(fn: Callable[..., Any], result_types: Any, *arguments: Any) -> Any:
    """A region whose arguments and results are pytrees, in which None stands for a gap."""
    (leaves, structure), (types, outline) = map(jax.tree.flatten, (arguments, result_types))

    def run(*leaves: Any) -> list[Any]:
        return jax.tree.leaves(fn(*jax.tree.unflatten(structure, leaves)))

    return jax.tree.unflatten(outline, _region.bind(*leaves, run=run, types=tuple(types)))


def _jvp(primals: Any, tangents: Any, *, run: Flat, types: Any) -> tuple[Any, Any]:
    """The tangent repeats the work, so that no float64 value has to leave the region."""
    tangents = [None if isinstance(tangent, ad.Zero) else tangent for tangent in tangents]
    moves = [tangent is not None for tangent in tangents]

    def linearised(primals: Any) -> tuple[Any, Any]:
        moving, fixed = eqx.partition(list(primals), moves)
        return jax.linearize(lambda moving: list(run(*eqx.combine(moving, fixed))), moving)

    results = _region.bind(*primals, run=lambda *own: linearised(own)[0], types=types)
    floats = [jax.typeof(result) if eqx.is_inexact_array(result) else None for result in results]

    def push(primals: Any, tangents: Any) -> Any:
        with held_warnings():  # the results have given them
            linear = linearised(primals)[1]
        return eqx.filter(linear(tangents), [own is not None for own in floats])

    slopes = _on_trees(push, floats, primals, tangents)
    zeros = (ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results)
    return results, [zero if own is None else own for own, zero in zip(slopes, zeros, strict=True)]


def _transpose(cotangents: Any, *leaves: Any, run: Flat, types: Any) -> list[Any]:
    known = [None if ad.is_undefined_primal(leaf) else leaf for leaf in leaves]
    linear = [leaf.aval if ad.is_undefined_primal(leaf) else None for leaf in leaves]

    def pull(known: Any, cotangents: Any) -> Any:
        transposed = jax.linear_transpose(lambda own: list(run(*eqx.combine(own, known))), linear)
        return transposed(cotangents)

    return _on_trees(pull, linear, known, list(map(ad.instantiate_zeros, cotangents)))


mlir.register_lowering(_region, _lower)
batching.primitive_batchers[_region] = _batch
ad.primitive_jvps[_region] = _jvp
ad.primitive_transposes[_region] = _transpose


# Two float32 numbers carry 48 bits of a float64 one out of a region. Each of these two is the
# other's transpose, so that a cotangent keeps its digits on the way back too.
_split, _join = Primitive("split_float64"), Primitive("join_float64")


def split(value: Any) -> tuple[Any, Any]:
    """The nearest float32 array, and what it lacks."""
    high, low = _split.bind(value)
    return high, low


def joined(high: Any, low: Any) -> Any:
    return _join.bind(jnp.stack([high, low]))


def _two_parts(value: Any) -> Any:
    high = jax.lax.reduce_precision(value, 8, 23)  # XLA may drop a cast down and up again
    return jnp.stack([high, value - high]).astype(np.float32)


def _sum_of_parts(parts: Any) -> Any:
    return parts[0].astype(np.float64) + parts[1].astype(np.float64)


def _define(primitive: Primitive, fn: Callable[..., Any], transposed: Primitive) -> None:
    def batch(values: Any, axes: Any) -> tuple[Any, int]:
        result = primitive.bind(jnp.moveaxis(values[0], axes[0], -1))
        return result, result.ndim - 1

    primitive.def_impl(fn)
    primitive.def_abstract_eval(lambda given: jax.make_jaxpr(fn)(given).out_avals[0])
    mlir.register_lowering(primitive, mlir.lower_fun(fn, multiple_results=False))
    batching.primitive_batchers[primitive] = batch
    ad.deflinear2(primitive, lambda cotangent, _: [transposed.bind(cotangent)])


_define(_split, _two_parts, _join)
_define(_join, _sum_of_parts, _split)

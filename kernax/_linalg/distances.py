"""Distances between rows: by a matrix product where that is accurate, else by differences.

With N = |x|^2 + |z|^2, the product form N - 2 x.z errs by about N eps. That is harmless when N
is small, or when the distance is a fair part of N. Every other pair gets differences.
"""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from kernax._data.sparse import SparseRows, Term
from kernax._linalg.products import Operand, Table, dot, inner, operand, squared_norms
from kernax._runtime import device
from kernax._runtime.arrays import Record, is_array, stop_gradient, xp
from kernax._runtime.derivatives import with_value
from kernax._runtime.tracing import in_any_lane

# The product form may lose this factor in accuracy, in a length scale squared or relatively.
_LOSS = 128.0
CENTRAL_NORM = _LOSS / 2
"""Within this squared norm, the product form is accurate against any other point."""
# Past this squared norm an entry may be beyond float16.
_LARGEST_NORM = 1e9
# Below this squared distance, float16 halves have too few digits.
_LEAST_SQUARE = 1e-3
# XLA fuses this many features into one fast loop. Longer sums run slower and compile slowly.
UNROLL = 8
CPU_PASS = 4
"""The features that a CPU sums fastest in one pass over a tile."""
MOST_SUMMED = 32
"""Up to this many features, differences take fewer passes over a tile than a checked product."""
# Past this many features, to copy the rows costs more than the passes over a tile that it saves.
_MOST_EXTENDED = 256


class Points(Record):
    """Rows made ready for `squared_distances`."""

    raw: Table
    scaled: Operand | None = None
    norms: Array | None = None
    is_trusted: Array | None = None
    """Whether the product form serves even between outliers, which the caller computes again."""
    is_smooth: bool = eqx.field(static=True, default=False)
    """Whether an accurate product form is all that its reader needs."""
    is_known_accurate: bool = eqx.field(static=True, default=False)
    """Whether the caller knows the product form to be accurate, so that no other is compiled."""
    is_summed: bool = eqx.field(static=True, default=False)
    """Whether the values go into a product, where one that rounds past its range does no harm."""


def points(
    tables: tuple[Table, ...], inverse_scale: Array, *, is_smooth: bool = False
) -> tuple[Points, ...]:
    """Centres on the last table, the training side, so that no query moves another."""
    training = tables[-1]
    if training.shape[1] <= (device.tuning().few_features if is_smooth else MOST_SUMMED):
        return tuple(Points(table) for table in tables)
    inverse_scale = _held(inverse_scale)

    def prepare(table: Any) -> Points:
        if isinstance(training, SparseRows):
            scaled = table.scale_columns(inverse_scale)
        else:
            centre = lax.stop_gradient(jnp.mean(training, 0, keepdims=True))
            scaled = (table - centre) * inverse_scale.reshape(1, -1)
        return Points(table, operand(scaled, rescale=False), squared_norms(scaled), None, is_smooth)

    return tuple(prepare(table) for table in tables)


def _held(inverse_scale: Array) -> Array:
    """One scale is a factor of the result, so its derivative need not go through the routes."""
    return inverse_scale if inverse_scale.ndim else lax.stop_gradient(inverse_scale)


def _is_points(node: Any) -> bool:
    return isinstance(node, Points)


def _norms_in(encoded: Any) -> list[Any]:
    parts = filter(_is_points, jax.tree.leaves(encoded, is_leaf=_is_points))
    return [part.norms for part in parts if part.norms is not None]


def largest_norms(encoded: Any) -> Array | None:
    """For each row of any kernel's encoded batch, if the product form is used on it."""
    norms = _norms_in(encoded)
    return stop_gradient(functools.reduce(xp.maximum, norms)) if norms else None


def outlying(encoded: Any) -> Array | None:
    """The rows that are not central. A tile with some on both sides takes a slower route."""
    norms = largest_norms(encoded)
    return None if norms is None else norms > CENTRAL_NORM


def set_apart(encoded: Any, first: int) -> None:
    """Overwrites the rows that fill a host tile, whose near pairs would force differences on it."""
    for norms in _norms_in(encoded):
        norms[first:] += norms[first:] / 16 + 1


def is_product_accurate(left: Any, right: Any) -> Array:
    """From the largest norm of each side. A far point is far from all central ones."""
    return (xp.minimum(left, right) <= CENTRAL_NORM) & (xp.maximum(left, right) <= _LARGEST_NORM)


def without_raw(encoded: Any) -> Any:
    """For the host, where the product form is accurate: one table stands for both, to copy less."""

    def share(node: Any) -> Any:
        is_spare = _is_points(node) and node.is_smooth
        return node._replace(raw=node.scaled.rows) if is_spare else node

    return jax.tree.map(share, encoded, is_leaf=_is_points)


def marked(encoded: Any, **facts: Any) -> Any:
    """With these fields of `Points` set."""

    def mark(node: Any) -> Any:
        return node._replace(**facts) if _is_points(node) else node

    return jax.tree.map(mark, encoded, is_leaf=_is_points)


def squared_distances(
    a: Points, b: Points, inverse_scale: Array, *, rough: bool = False, relative: bool = False
) -> Array:
    """|(x - z) * inverse_scale|^2 for every pair.

    `rough` is for a caller that takes the square root, which magnifies errors near zero.
    `relative` is for one with no length scale, to whom every distance matters in proportion.
    """
    if rough or relative:
        return in_scale(lambda held: _carefully(a, b, held, rough, relative), inverse_scale, 2)
    return in_scale(lambda held: _by_best_route(a, b, held, 1), inverse_scale, 2)


def gaussian_exponents(a: Points, b: Points, inverse_scale: Array) -> Array:
    """`-squared_distances / 2`, in fewer passes."""
    return in_scale(lambda held: _by_best_route(a, b, held, -0.5), inverse_scale, 2)


def in_scale(distances: Callable[[Array], Array], inverse_scale: Array, power: int) -> Array:
    """`distances(inverse_scale)`, which grow as this power of it, with a cheap derivative."""
    held = _held(inverse_scale)
    if inverse_scale.ndim:
        return distances(held)
    # Under `vmap` the 1 must be batched as its tangent is, which `ones_like` would not be.
    return distances(held) * with_value(held**0, (inverse_scale / held) ** power)


def _by_best_route(a: Points, b: Points, inverse_scale: Array, factor: float) -> Array:
    def carefully() -> Array:
        return factor * _carefully(a, b, inverse_scale, False, False)

    left, right = a.scaled, b.scaled
    if left is None or right is None:
        return carefully()
    is_plain = left.halves is None and is_array(left.rows) and left.rows.shape[1] <= _MOST_EXTENDED
    is_one_product = is_plain and device.tuning().is_cpu

    def product() -> Array:
        return _in_one_product(a, b, factor) if is_one_product else inner(left, right)

    def finished(products: Array) -> Array:
        return products if is_one_product else factor * _from_inner(a, b, products)

    if a.is_known_accurate:
        return finished(product())
    risky = in_any_lane(~is_product_accurate(*(jnp.max(largest_norms(side)) for side in (a, b))))  # type: ignore[arg-type]
    risky = risky if a.is_trusted is None else risky & ~a.is_trusted
    # The usual branch is a bare product, so that the rest fuses with what the caller does next.
    either = lax.cond(risky, carefully, product)
    return either if is_one_product else jnp.where(risky, either, finished(either))


def _in_one_product(a: Any, b: Any, factor: float) -> Array:
    """With the norms as two more features, since a CPU makes a pass over the tile for each step.

    They come first, where their order changes no rounding, so that it stays next to symmetric.
    """
    ones, others = jnp.ones_like(a.norms), jnp.full_like(b.norms, factor)
    left = jnp.column_stack([a.norms, ones, a.scaled.rows])
    right = jnp.column_stack([others, factor * b.norms, -2 * factor * b.scaled.rows])
    values = dot(left, right.T)
    return values if a.is_summed and factor < 0 else _clamped(values, factor)


def _from_inner(a: Any, b: Any, products: Array) -> Array:
    return _clamped(a.norms[:, None] + b.norms[None] - 2 * products)


def _clamped(values: Array, sign: float = 1) -> Array:
    """A plain clamp would lose the second derivative at x = z."""
    return with_value((jnp.maximum if sign > 0 else jnp.minimum)(values, 0), values)


def _carefully(a: Any, b: Any, inverse_scale: Array, rough: bool, relative: bool) -> Array:
    def by_differences() -> Array:
        return coordinate_sums(jnp.square, a.raw, b.raw, inverse_scale)

    if a.scaled is None or isinstance(a.raw, SparseRows) or a.raw.shape[1] <= MOST_SUMMED:
        return by_differences()
    products = inner(a.scaled, b.scaled)
    distances = _from_inner(a, b, products)
    excess = (a.norms[:, None] + b.norms[None]) / _LOSS
    if relative:
        near = excess + _LEAST_SQUARE
    elif rough:
        near = jnp.minimum(excess, (excess + 1 / _LOSS) ** 2)
    else:
        near = jnp.where(excess > 1, excess, 0)
    doubtful = ~(jnp.isfinite(products) & jnp.isfinite(distances) & (distances >= near))
    # A CPU reduces floats several times faster, and they count exactly this far.
    flags = doubtful.astype(jnp.float32 if doubtful.shape[1] <= 2**24 else jnp.int32)
    mended = functools.partial(_mend, distances, flags, a.raw, b.raw, inverse_scale)
    most = jnp.max(jnp.sum(flags, 1))
    route = in_any_lane(most > 0).astype(int) + in_any_lane(most > 2).astype(int)
    return lax.switch(route, [lambda: distances, mended, by_differences])


def _mend(distances: Array, flags: Array, X: Any, Z: Any, inverse_scale: Array) -> Array:
    """Recomputes the first and the last flagged entry of each row, such as the diagonal."""
    end = distances.shape[1] - 1
    columns = jnp.arange(end + 1, dtype=flags.dtype)[None]
    for partner in (end - jnp.max(flags * (end - columns), 1), jnp.max(flags * columns, 1)):
        exact = squared_norms((X - Z[partner.astype(jnp.int32)]) * inverse_scale.reshape(1, -1))
        distances = jnp.where(
            (flags > 0) & (columns == partner[:, None]), exact[:, None], distances
        )
    return distances


def coordinate_sums(term: Callable[[Array], Array], X: Any, Z: Any, inverse_scale: Array) -> Array:
    """sum_j term((x_j - z_j) * inverse_scale_j) for every pair. `term` is even, and 0 at 0."""
    if isinstance(X, SparseRows):

        def scaled(mine: Array, theirs: Array, columns: Array) -> Array:
            scale = inverse_scale[columns] if inverse_scale.ndim else inverse_scale
            return term((mine - theirs) * scale)

        def unshared(mine: Array, theirs: Array, columns: Array) -> Array:
            return jnp.where(theirs == 0, scaled(mine, theirs, columns), 0)

        return X.pair_sums(Z, scaled) + Z.pair_sums(X, unshared).T

    return featurewise_sums(lambda x, z, scale: term((x - z) * scale), X, Z, inverse_scale)


def featurewise_sums(term: Term, X: Array, Z: Array, scale: Array) -> Array:
    """sum_j term(x_j, z_j, scale_j) for every pair of dense rows. `term` is 0 at three zeros."""

    def summed(features: list[Any]) -> Any:
        # Fused into the loop over the pairs, a slice would keep that from being vectorised.
        features = lax.optimization_barrier(features) if tuning.is_cpu else features
        return sum(term(x[:, None], z[None], s) for x, z, s in features)

    width, tuning = X.shape[1], device.tuning()
    columns = X.T, Z.T, jnp.broadcast_to(scale, (width,))
    if width <= (size := CPU_PASS if tuning.is_cpu else UNROLL):
        sums = summed(list(zip(*columns, strict=True)))
        return sums if tuning.fuse_differences else lax.optimization_barrier(sums)

    def add(total: Array, features: list[Any]) -> tuple[Array, None]:
        return total + jax.checkpoint(summed, prevent_cse=False)(features), None

    padded = [jnp.pad(a, [(0, -width % size)] + [(0, 0)] * (a.ndim - 1)) for a in columns]
    passes = [tuple(array[k::size] for array in padded) for k in range(size)]
    return lax.scan(add, jnp.zeros((len(X), len(Z)), X.dtype), passes)[0]

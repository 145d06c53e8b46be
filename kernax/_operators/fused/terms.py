"""The arguments of the profiles, in the two forms in which a GPU kernel can compute them."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from kernax._kernels.tabular import mismatch
from kernax._linalg.distances import CENTRAL_NORM
from kernax._linalg.products import Operand, halves, power_of_two, squared_norms

_LARGEST_HALF = 65_504.0
_EXPONENT_BITS, _BITS_OF_ONE = 0x7F800000, 0x3F800000


class Split(eqx.Module):
    """`left @ right.T`, of float16 halves, which is the form that tensor cores take."""

    left: Array
    right: Array
    is_accurate: Array
    """False if the halves cannot hold this data."""


class Exact(eqx.Module):
    """A float32 sum over single features, which is accurate on any data."""

    left: Array
    right: Array
    scales: Array | None
    """For the difference in each feature."""
    kind: str = eqx.field(static=True)
    """Whether it sums "products", "mismatches", or the "squares" or "magnitudes" of differences."""


Term = Split | Exact
InUnit = tuple[Term, Array | None]
"""A term, and the factor that it lacks, if any."""


def summand(kind: str, x: Array, z: Array, scale: Array | None) -> Array:
    """What one feature adds to an `Exact` term."""
    if kind == "products":
        return x * z
    if kind == "mismatches":
        return mismatch(x, z, scale)
    difference = x - z if scale is None else (x - z) * scale
    return difference * difference if kind == "squares" else jnp.abs(difference)


def differences(kind: str, x: Array, z: Array, inverse_scale: Array) -> InUnit:
    """Rows are subtracted before anything rounds them, or near pairs would lose their digits."""
    if inverse_scale.ndim:
        return Exact(x, z, inverse_scale, kind), None
    # A power of two rounds nothing. The rest waits for the sum, which spares each feature a step.
    bits = lax.bitcast_convert_type(inverse_scale, jnp.int32)
    power, rest = (
        lax.bitcast_convert_type(part, jnp.float32)
        for part in (bits & _EXPONENT_BITS, bits & ~_EXPONENT_BITS | _BITS_OF_ONE)
    )
    return Exact(x * power, z * power, None, kind), rest * rest if kind == "squares" else rest


def exact_products(a: Operand, b: Operand) -> InUnit:
    return Exact(_rows(a), _rows(b), None, "products"), None


def split_distances(x: Array, z: Array, inverse_scale: Array) -> InUnit:
    centre = jnp.mean(z, 0, keepdims=True)
    x, z = ((raw - centre) * inverse_scale.reshape(1, -1) for raw in (x, z))
    x_norms, z_norms = squared_norms(x)[:, None], squared_norms(z)[:, None]
    left, right = _paired(x, -2 * z)
    left += [*halves(x_norms), jnp.ones((len(x), 2), jnp.float16)]
    right += [jnp.ones((len(z), 2), jnp.float16), *halves(z_norms)]
    # A far point is far from all central ones, so only one side has to be central.
    largest = jnp.stack([jnp.max(x_norms), jnp.max(z_norms)])
    is_accurate = (jnp.min(largest) <= CENTRAL_NORM) & (jnp.max(largest) <= _LARGEST_HALF)
    return Split(jnp.hstack(left), jnp.hstack(right), is_accurate), None


def split_products(a: Operand, b: Operand) -> InUnit:
    def in_range(rows: Array) -> tuple[Array, Array, Array]:
        sizes = jnp.max(jnp.abs(rows), 1)
        unit = power_of_two(jnp.frexp(jnp.max(sizes))[1] - 15)
        # The low half of a smaller row would underflow.
        is_held = (sizes == 0) | ((sizes >= unit / 8) & (sizes <= _LARGEST_HALF * unit))
        return rows / unit, unit, jnp.all(is_held)

    (x, x_unit, is_x_held), (z, z_unit, is_z_held) = in_range(_rows(a)), in_range(_rows(b))
    left, right = _paired(x, z)
    return Split(jnp.hstack(left), jnp.hstack(right), is_x_held & is_z_held), x_unit * z_unit


def _rows(side: Operand) -> Array:
    assert isinstance(side.rows, Array)
    return side.rows if side.unit is None else side.rows * side.unit[:, None]


def _paired(x: Array, z: Array) -> tuple[list[Array], list[Array]]:
    """The small products come first, because tensor cores truncate their running sum."""
    (x_low, x_high), (z_low, z_high) = halves(x), halves(z)
    return [x_low, x_high, x_high], [z_high, z_low, z_high]

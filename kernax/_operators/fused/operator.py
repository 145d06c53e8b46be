"""The operator whose products run in one GPU kernel."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from kernax._data import batches
from kernax._linalg.products import nonzero_first
from kernax._operators.fused.formula import can_split, decompose
from kernax._operators.fused.product import fused_product
from kernax._operators.fused.trial import product_trial
from kernax._operators.streamed import Streamed
from kernax._runtime import device, guard
from kernax._runtime.derivatives import push_forward
from kernax._runtime.tracing import in_any_lane

# Up to this many features an exact sum costs less than the exponential that follows it.
_FEW_FEATURES = 4
# Kernel values are computed again for every eight right-hand sides, and streamed ones only once.
_MOST_TARGETS = 16


class Fused(Streamed):
    """Derivatives, other devices, and a card that fails its check take the streamed route."""

    _runs_on_host = False

    def _matmul(self, matrix: Array) -> Array:
        if 0 in self.shape or not 0 < matrix.shape[1] <= _MOST_TARGETS:
            return super()._matmul(matrix)
        split, exact = self._forms()
        split = split and guard.allows(guard.PRODUCT, product_trial, True)
        exact = exact and guard.allows(guard.PRODUCT, product_trial, False)
        if not (split or exact) or guard.PRODUCT in guard.failures:
            return super()._matmul(matrix)
        return _product((self, matrix), split=split, exact=exact)

    def _forms(self) -> tuple[bool, bool]:
        """Whether to try split terms, and whether exact terms are worth more than streaming."""
        tuning = device.tuning()
        if not tuning.mosaic or self.dtype != jnp.float32:
            return False, False
        _, terms = eqx.filter_eval_shape(
            decompose, self.kernel, self.sides[0], self.sides[-1], split=False
        )
        if any(term.left.dtype != jnp.float32 for term in terms):  # a warp may widen its rows
            return False, False
        # Streaming has no faster way to magnitudes, however many there are.
        width = max(0 if term.kind == "magnitudes" else term.left.shape[1] for term in terms)
        split = tuning.mma and can_split(self.kernel) and width > _FEW_FEATURES
        return split, width <= tuning.exact_features


@eqx.filter_custom_jvp
def _product(operands: tuple[Fused, Array], *, split: bool, exact: bool) -> Array:
    gram, matrix = operands

    def streamed() -> Array:
        return Streamed._matmul(gram, matrix)

    def fused() -> Array:
        order, used = nonzero_first(matrix)
        sides, weights = (gram.sides[0], batches.take(gram.sides[-1], order)), matrix[order]

        def exactly() -> Array:
            return fused_product(decompose(gram.kernel, *sides, split=False), weights, used)

        if not split:
            return exactly()
        formula, terms = decompose(gram.kernel, *sides, split=True)
        return lax.cond(
            in_any_lane(~jnp.all(jnp.stack([term.is_accurate for term in terms]))),  # type: ignore[union-attr]
            exactly if exact else streamed,
            lambda: fused_product((formula, terms), weights, used),
        )

    return guard.on_card(fused, streamed)


@_product.def_jvp
def _product_jvp(primals: Any, tangents: Any, **forms: bool) -> tuple[Array, Array]:
    _, tangent = push_forward(lambda both: Streamed._matmul(*both), primals[0], tangents[0])
    return _product(*primals, **forms), tangent

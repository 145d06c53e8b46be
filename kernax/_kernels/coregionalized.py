"""A kernel between several related outputs."""

import jax.numpy as jnp
from jax import Array

from kernax._data.batches import Batch
from kernax._data.parametric import leaf
from kernax._data.types import Example, KernelLike, Numbers
from kernax._kernels.base import Kernel, StagedKernel, as_dense_table, as_vectors
from kernax._kernels.functions import as_kernel
from kernax._linalg.products import dot


class Coregionalized(StagedKernel):
    """B[i, j] kernel(x, z), with B = mixing mixing' + diag(variances), for rows (x, i) and (z, j).

    The last column of a row is the number of its output, from 0, and `kernel` gets the others.
    Each output may be seen at its own points. A sum of these is the linear model of
    coregionalisation.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        mixing: How much of each shared function each output has, (outputs, rank).
        variances: What each output has to itself, above 0: a scalar, or (outputs,).

    Raises:
        ValueError: If an argument has a wrong shape or value.

    References:
        Bonilla, Chai and Williams (2007), Multi-task Gaussian process prediction.

    >>> kernel = kx.Coregionalized(kx.RBF(), [[1.0], [-2.0]], 0.5)
    >>> kx.gram(kernel, [[3.0, 0], [3.0, 1]]).tolist()
    [[1.5, -2.0], [-2.0, 4.5]]
    """

    kernel: Kernel
    mixing: Array = leaf("mixing", "real", axes=2)
    variances: Array = leaf("variances", "positive", axes=1)

    def __init__(self, kernel: KernelLike, mixing: Numbers, variances: Numbers = 0.1) -> None:
        self.kernel = as_kernel(kernel)
        self.mixing, self.variances = mixing, variances  # type: ignore[assignment]

    def __check_init__(self) -> None:
        if self.mixing.ndim != 2 or self.variances.shape not in ((), self.mixing.shape[:1]):
            raise ValueError(
                f"mixing has shape {self.mixing.shape} and variances {self.variances.shape}. Give "
                "them the shapes (outputs, rank) and (outputs,)."
            )

    @property
    def _domain(self) -> str:
        own = f"Its last column must number an output, from 0 to {len(self.mixing) - 1}."
        return f"{own} {super()._domain}".strip()

    def _parts(self, side: Batch) -> tuple[Array, Array]:
        """The rows for `kernel`, and features whose inner products are the entries of B."""
        table = as_dense_table(side, self)
        if table.shape[1] < 2:
            raise ValueError("X has one column. Add a last one with the number of each output.")
        is_own = table[:, -1:] == jnp.arange(len(self.mixing), dtype=table.dtype)[None]
        chosen = jnp.where(jnp.any(is_own, 1, keepdims=True), is_own.astype(table.dtype), jnp.nan)
        roots = jnp.sqrt(self.variances).astype(table.dtype).reshape(1, -1)
        shared = dot(chosen, self.mixing.astype(table.dtype))
        return table[:, :-1], jnp.hstack([shared, chosen * roots])

    def __call__(self, x: Example, z: Example) -> Array:
        rows, features = self._parts(jnp.stack(as_vectors(x, z)))
        return jnp.sum(features[0] * features[1]) * self.kernel(*rows)

    def _encode(self, *sides: Batch) -> tuple[Batch, ...]:
        rows, features = zip(*map(self._parts, sides), strict=True)
        return tuple(zip(self.kernel._encode(*rows), features, strict=True))

    def _block(self, a: Batch, b: Batch) -> Array:
        return self.kernel._block(a[0], b[0]) * dot(a[1], b[1].T)

    def _diagonal(self, a: Batch) -> Array:
        return self.kernel._diagonal(a[0]) * jnp.sum(a[1] ** 2, 1)

    def __repr__(self) -> str:
        return f"Coregionalized({self.kernel!r}, {len(self.mixing)} outputs)"

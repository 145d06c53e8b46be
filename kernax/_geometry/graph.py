"""The graph on the rows of a batch, with the kernel's values or its nearest neighbours as edges."""

from typing import Any, Self

import numpy as np
import scipy.sparse
from jax import Array

from kernax._data.sparse import SparseRows
from kernax._fitting.setup import checked_inputs
from kernax._geometry.fold import smallest
from kernax._geometry.metric import Metric, neighbour_count
from kernax._geometry.route import routed
from kernax._geometry.space import as_triangular
from kernax._kernels.lookup import Lookup
from kernax._kernels.origin import near_origin
from kernax._operators.build import build_operator
from kernax._operators.sparse import Sparse
from kernax._operators.triangular import Triangular
from kernax._problem.checks import all_hold
from kernax._runtime.arrays import Record, is_on_host, rsqrt, xp
from kernax._runtime.derivatives import constant

NOT_A_GRAPH = (
    "The kernel's values are the edges' weights, so they must be finite and not negative. "
    "Use a kernel such as kx.RBF, or pass neighbors=10."
)


class _Edges(Sparse):
    """Its rows are all of one length, and stored in order."""

    @property
    def _runs_on_host(self) -> bool:
        return True

    def _matmul(self, matrix: Array) -> Array:
        if not is_on_host():
            return super()._matmul(matrix)
        table = self.table
        parts = table.values, table.columns, np.append(table.starts, np.int32(table.capacity))
        edges = scipy.sparse.csr_array(parts, self.shape)
        return (edges @ matrix + edges.T @ matrix) / 2


class Graph(Record):
    """No row has an edge to itself."""

    weights: Triangular | Sparse
    degrees: Array
    is_valid: Array

    @classmethod
    def of(cls, kernel: Any, X: Any, neighbors: int | None) -> Self:
        if neighbors is None:
            kernel, X, _ = near_origin(kernel, X, is_centred=False)
            kernel, X, validity = checked_inputs(kernel, X, is_graph=True)
            # Tiles of a precomputed matrix would compile for its size.
            mode = "dense" if isinstance(kernel, Lookup) else "streamed"
            weights = as_triangular(build_operator(kernel, (X,), mode), is_graph=True)
            return cls(weights, _degrees(weights), all_hold(validity))
        metric = constant(Metric.of(kernel, X))
        edges = _nearest(metric, neighbour_count(metric, neighbors, "neighbors"))
        return cls(edges, _degrees(edges), metric.is_valid)

    @property
    def is_isolated(self) -> Array:
        tiny = xp.finfo(self.degrees.dtype).tiny
        return self.degrees < xp.maximum(tiny**0.75 * xp.mean(self.degrees), tiny**0.95)

    @property
    def usual_degree(self) -> Array:
        return xp.where(xp.all(self.is_isolated), 1, xp.mean(self.degrees))

    @property
    def scale(self) -> Array:
        """1 / sqrt(degree) as a column, in which an isolated row has the usual degree."""
        return rsqrt(xp.where(self.is_isolated, self.usual_degree, self.degrees))[:, None]

    def normalised(self, matrix: Array) -> Array:
        """The product with D^(-1/2) W D^(-1/2), whose eigenvalues lie from -1 to 1."""
        return self.scale * self.weights._matmul(self.scale * matrix)


@routed
def _degrees(weights: Triangular | Sparse) -> Array:
    return weights._matmul(xp.ones((weights.shape[0], 1), weights.dtype))[:, 0]


@routed
def _nearest(metric: Metric, k: int) -> Sparse:
    """An edge weighs 1 if each end is among the other's neighbours, and 1/2 if one is."""
    separations, columns = smallest(metric.separations, k)
    count = len(columns)
    table = SparseRows(
        values=xp.where(xp.isnan(separations), separations, 1).ravel(),
        columns=xp.maximum(columns, 0).ravel(),
        starts=k * xp.arange(count, dtype=xp.int32),
        lengths=xp.full(count, k, xp.int32),
        width=count,
        longest=k,
        typical=k,
        capacity=count * k,
        owners=None,
    )
    return _Edges(table)

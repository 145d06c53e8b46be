"""Laplacian eigenmaps."""

from jax import Array

from kernax._data.arguments import count_up_to
from kernax._data.types import KernelLike, Rows, Scalar
from kernax._geometry.eigen import Eigenpairs, Operator, leading_signs, top_eigenpairs
from kernax._geometry.graph import NOT_A_GRAPH, Graph
from kernax._geometry.route import routed
from kernax._linalg.krylov import norm
from kernax._linalg.products import dot
from kernax._runtime.arrays import xp
from kernax.embed._pca import Embedding


class _Smoothness(Operator):
    """3 less the normalised Laplacian, so positive, with the constant function taken out.

    An isolated row is a component of its own.
    """

    graph: Graph

    def __call__(self, matrix: Array) -> Array:
        graph = self.graph
        constant = 1 / graph.scale / norm(1 / graph.scale)
        own = xp.where(graph.is_isolated[:, None], 3 * matrix, 2 * matrix)
        return graph.normalised(matrix) + own - 3 * dot(constant, dot(constant.T, matrix))

    @property
    def noise(self) -> Array:
        return xp.asarray(2 * xp.finfo(self.dtype).eps)

    @property
    def usual_tol(self) -> float:
        return super().usual_tol / 10


def spectral(
    kernel: KernelLike,
    X: Rows,
    components: int = 2,
    *,
    neighbors: int | None = None,
    tol: Scalar | None = None,
    max_steps: int | Array | None = None,
    progress: bool = False,
) -> Embedding:
    """Laplacian eigenmaps: the solutions of (D - W) v = eigenvalue D v that follow the constant.

    W holds the weights of a graph on the rows, without loops, and D their row sums. The coordinates
    are the smoothest functions on that graph, scaled as in scikit-learn.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The n rows.
        components: The number of coordinates, from 1 to n - 1.
        neighbors: Joins each row to this many nearest others. None joins all rows, with the
            kernel's values as weights, which must not be negative.
        tol: The relative residual of each eigenvector. None means 1e-6, or 1e-11 in float64.
        max_steps: The most steps, each one product with the graph's weights. None means 2,000.
        progress: Whether an eager call shows a progress bar.

    Returns:
        An `Embedding`, whose `eigenvalues` are the normalised Laplacian's, ascending.

    Raises:
        ValueError: If an argument has a wrong shape or value.
        SolveError: If the eigensolver breaks down, as negative weights can make it.

    References:
        Belkin and Niyogi (2003), Laplacian eigenmaps for dimensionality reduction and data
            representation.

    >>> found = kx.embed.spectral(kx.RBF(), [[0], [1], [4], [5]], 1)
    >>> (found.coordinates[:, 0] > 0).tolist()
    [True, True, False, False]
    """
    graph = Graph.of(kernel, X, neighbors)
    operator = _Smoothness(len(graph.degrees), graph.degrees.dtype, graph)
    count = count_up_to(components, "components", operator.size - 1)
    pairs = top_eigenpairs(operator, count, graph.is_valid, tol, max_steps, progress)
    found = Embedding(*pairs[:3], *_coordinates(graph, pairs))
    return found._reported("The spectral embedding", NOT_A_GRAPH)


@routed
def _coordinates(graph: Graph, pairs: Eigenpairs) -> tuple[Array, Array]:
    # Dividing by a tiny degree would magnify rounding. Such a row takes its neighbours' mean.
    decay = pairs.values[None] - 2
    is_faint = ~graph.is_isolated & (graph.degrees < 1e-3 * xp.mean(graph.degrees))
    walks = is_faint[:, None] & (xp.abs(decay) > 0.1)
    walked = graph.normalised(pairs.vectors) / xp.where(walks, decay, 1)
    coordinates = graph.scale * xp.where(walks, walked, pairs.vectors)
    return coordinates * leading_signs(coordinates)[None], 3 - pairs.values

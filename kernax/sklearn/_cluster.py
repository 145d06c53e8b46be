"""Kernel k-means and spectral clustering."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.neighbors import kneighbors_graph
from sklearn.utils.validation import check_is_fitted

from kernax import cluster
from kernax._data.arguments import on_device, whole_number
from kernax._data.types import Matrix
from kernax._kernels.dot_product import Linear
from kernax._operators.build import gram
from kernax._runtime.programs import run_on_host
from kernax.cluster._assignments import ASSIGNMENTS
from kernax.cluster._kmeans import nearest_centres
from kernax.sklearn._base import KernelEstimator, as_key, assign
from kernax.sklearn._decomposition import centred, result_of
from kernax.sklearn._kernels import OnHost
from kernax.sklearn._precision import in_float64, with_enough_digits
from kernax.sklearn._rows import Scorer, View, solution_of
from kernax.sklearn._types import Gamma, KernelChoice, Samples, Seed


def _cluster_count(n_clusters: Any, X: Any) -> int:
    if whole_number(n_clusters, "n_clusters") > X.shape[0]:
        raise ValueError(f"n_clusters is {n_clusters}, but n_samples={X.shape[0]}. Use fewer.")
    return int(n_clusters)


class KernelKMeans(ClusterMixin, KernelEstimator):
    """k-means in feature space, by `kx.cluster.kmeans`.

    Args:
        n_clusters: How many clusters to find, at most n.
        kernel: A name such as "rbf", "precomputed", a kernax kernel, or a function of two rows.
        gamma: The factor on distances or products in a named kernel. None is 1 / features, or 1 for
            "chi2".
        degree: The power of the "poly" kernel.
        coef0: The constant in the "poly" and "sigmoid" kernels.
        kernel_params: Keywords for a kernel that is a function. Other kernels ignore them.
        n_init: How many k-means++ starts to try. The one of least inertia is kept.
        max_iter: The most steps from each start.
        tol: The share of rows that may still move when it stops.
        verbose: Whether to show a progress bar.
        random_state: A seed or a NumPy `RandomState`, for the starts. None uses NumPy's global one.

    Attributes:
        labels_: A cluster for each row, (n,).
        inertia_: The sum of squared distances in feature space from the rows to their centres.
        n_iter_: The steps taken.

    >>> from kernax.sklearn import KernelKMeans
    >>> KernelKMeans(2, random_state=0).fit([[9], [0], [1], [10]]).labels_.tolist()
    [0, 1, 1, 0]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        kernel: KernelChoice = "rbf",
        gamma: Gamma = None,
        degree: int = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        n_init: int = 10,
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: bool = False,
        random_state: Seed = None,
    ) -> None:
        assign(self, locals())

    def fit(self, X: Samples, y: object = None) -> Self:
        """Finds the clusters.

        Args:
            X: The n training rows, or for "precomputed" their Gram matrix, (n, n).
            y: Accepted and ignored.

        Returns:
            The estimator itself.

        Raises:
            ValueError: If a parameter or an argument has a wrong shape or value.
        """
        X, view = centred(*self._training(X))
        count, key = _cluster_count(self.n_clusters, X), as_key(self.random_state)
        options = {"restarts": self.n_init, "tol": self.tol, "max_steps": self.max_iter}

        def solve() -> Any:
            shows_bar = bool(self.verbose)
            return cluster.kmeans(*view.inputs(X), count, key=key, progress=shows_bar, **options)

        found = with_enough_digits(self, solve, X)
        self._scorer = Scorer.of(view, X, solution_of(found._model))
        self._found = dataclasses.replace(found, _model=None)
        self.labels_ = np.array(found.labels)
        self.inertia_, self.n_iter_ = float(found.inertia), int(found.steps)
        return self

    @property
    def model_(self) -> cluster.KMeans:
        """The `kx.cluster.KMeans`."""
        return result_of(self)

    def predict(self, X: Samples) -> np.ndarray:
        """The cluster whose centre is nearest in feature space.

        Args:
            X: m rows, or for "precomputed" their kernel values with the training rows, (m, n).

        Returns:
            Cluster numbers, (m,).
        """
        check_is_fitted(self)
        X, offsets = self._rows(X, reset=False), self._scorer.solution.intercept
        is_coarser = getattr(X, "dtype", offsets.dtype).itemsize < offsets.dtype.itemsize
        scores, found = self._scorer(X.astype(offsets.dtype) if is_coarser else X), self._found
        return np.asarray(run_on_host(nearest_centres, scores, offsets, found.sizes, found.inertia))


class SpectralClustering(ClusterMixin, KernelEstimator):
    """Clusters the rows by the smoothest functions on their graph, by `kx.cluster.spectral`.

    Args:
        n_clusters: How many clusters to find, at most n.
        eigen_solver: Accepted and ignored.
        n_components: How many eigenvectors to use, counting the constant one. None is `n_clusters`.
        random_state: A seed or a NumPy `RandomState`, for k-means. None uses NumPy's global one.
        n_init: How many starts k-means tries, if `assign_labels` is "kmeans".
        gamma: The factor on distances or products in a named kernel. None is 1 / features, or 1 for
            "chi2".
        affinity: The weights of the edges: a kernel's name, "precomputed", a kernax kernel or a
            function of two rows. "nearest_neighbors" joins near rows, and
            "precomputed_nearest_neighbors" does so from a matrix of distances.
        n_neighbors: For those two, how many neighbours a row has, counting itself.
        eigen_tol: The eigenvectors' residual. "auto" or 0 is the default of `kx.embed.spectral`.
        assign_labels: How coordinates become labels: by "kmeans", by a rotation for "discretize",
            or by pivoted QR for "cluster_qr".
        degree: The power of the "poly" kernel.
        coef0: The constant in the "poly" and "sigmoid" kernels.
        kernel_params: Keywords for a kernel that is a function. Other kernels ignore them.
        n_jobs: Accepted and ignored.
        verbose: Whether to show a progress bar.

    Attributes:
        labels_: A cluster for each row, (n,).

    >>> from kernax.sklearn import SpectralClustering
    >>> SpectralClustering(2, random_state=0).fit([[0], [1], [12]]).labels_.tolist()
    [0, 0, 1]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        eigen_solver: str | None = None,
        n_components: int | None = None,
        random_state: Seed = None,
        n_init: int = 10,
        gamma: Gamma = 1.0,
        affinity: KernelChoice = "rbf",
        n_neighbors: int = 10,
        eigen_tol: float | str = "auto",
        assign_labels: str = "kmeans",
        degree: int = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        assign(self, locals())

    @property
    def _kernel(self) -> Any:
        return self.affinity

    def fit(self, X: Samples, y: object = None) -> Self:
        """Finds the clusters.

        Args:
            X: The n rows, or for a precomputed `affinity` its matrix, (n, n).
            y: Accepted and ignored.

        Returns:
            The estimator itself.

        Raises:
            ValueError: If a parameter or an argument has a wrong shape or value.
        """
        if self.assign_labels not in (ways := ["kmeans", *ASSIGNMENTS]):
            raise ValueError(f"assign_labels must be one of {ways}, got {self.assign_labels!r}.")
        X = self._rows(X, reset=True, min_rows=2)
        count, key = _cluster_count(self.n_clusters, X), as_key(self.random_state)
        neighbors = None
        if self.affinity == "nearest_neighbors":  # scikit-learn counts a row as its own neighbour
            view = View(Linear())
            neighbors = whole_number(self.n_neighbors, "n_neighbors", least=2) - 1
        elif self.affinity == "precomputed_nearest_neighbors":
            view, X = View(OnHost(None)), self._joined(X, "precomputed")
        elif self.affinity == "precomputed" and X.shape[0] == X.shape[1]:
            view, X = View(OnHost(None)), X / 2 + X.T / 2  # edges may go one way only
        else:
            view = self._view(self.affinity, X)
        solve: Any = functools.partial(
            cluster.spectral,
            key=key,
            components=max((self.n_components or count) - 1, 1),
            tol=None if self.eigen_tol in ("auto", 0) else self.eigen_tol,
            restarts=self.n_init if self.assign_labels == "kmeans" else 1,
            neighbors=neighbors,
            progress=bool(self.verbose),
        )
        self._found = with_enough_digits(self, lambda: solve(*view.inputs(X), count), X)
        if self.assign_labels != "kmeans" and count > 1:
            labels = ASSIGNMENTS[self.assign_labels](self._found.embedding.coordinates, count)
            self._found = dataclasses.replace(self._found, labels=labels)
        self._graph = view, X[np.arange(X.shape[0])], neighbors
        self.labels_ = np.array(self._found.labels)
        return self

    @property
    def model_(self) -> cluster.Spectral:
        """The `kx.cluster.Spectral`."""
        check_is_fitted(self)
        return on_device(self._found, "model_")

    @property
    def affinity_matrix_(self) -> Matrix:
        """The edges' weights, (n, n), sparse for "nearest_neighbors". Each read computes them."""
        check_is_fitted(self)
        view, X, neighbors = self._graph
        if neighbors is not None:
            return self._joined(X, "euclidean")
        with in_float64(getattr(X, "dtype", None) == np.float64):
            return np.array(gram(*view.inputs(X)))

    def _joined(self, X: Any, metric: str) -> Any:
        edges = kneighbors_graph(X, self.n_neighbors, metric=metric, include_self=True)
        return (edges + edges.T) / 2

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "labels_")

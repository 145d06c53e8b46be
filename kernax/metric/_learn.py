"""Recursive feature machines."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from tqdm import trange

from kernax._data.arguments import as_numbers, count_up_to, float_type, require_finite, whole_number
from kernax._data.batches import is_dense_input
from kernax._data.types import KernelLike, Numbers, Scalar
from kernax._fitting.fit import fit
from kernax._fitting.model import Model
from kernax._kernels.base import Kernel
from kernax._kernels.functions import as_kernel
from kernax._kernels.origin import is_stationary
from kernax._kernels.stationary import Radial
from kernax._kernels.tabular import Projected
from kernax._losses.base import Loss
from kernax._losses.piecewise import Squared
from kernax._runtime.derivatives import is_eager
from kernax._runtime.tracing import is_traced
from kernax.features._nystrom import Nystrom
from kernax.metric._gradients import Form, outer_product, project, root_of, spread

_MOST_HELD_OUT = 5000


class Learned(NamedTuple):
    """A learned metric. `learn` makes one.

    Attributes:
        kernel: The kernel under that metric, a `Projected`. Any method takes it.
        losses: The mean validation loss of each round, of which the first has no metric yet. An
            estimator keeps only the first and the best.
        moments: The mean outer product of the best fit's gradients, in the standardised features.
        names: The names of the features.
    """

    kernel: Projected
    losses: np.ndarray
    moments: np.ndarray
    names: tuple[str, ...]

    @property
    def matrix(self) -> np.ndarray:
        """The metric M, (features, features). A squared distance is (x - z)' M (x - z)."""
        root = np.asarray(self.kernel.root, np.float64)
        return np.diag(root**2) if root.ndim == 1 else root @ root.T

    @property
    def importances(self) -> np.ndarray:
        """Each feature's share of the trace of `moments`. They add to 1."""
        sizes = np.diagonal(self.moments)
        return sizes / (sizes.sum() or 1)

    def directions(self) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvectors of `moments`, along which the fit changes, the most important first.

        Returns:
            Each one's share of the trace, (features,), and the unit vectors as columns.
        """
        values, vectors = np.linalg.eigh(self.moments)
        values, vectors = np.maximum(values[::-1], 0), vectors[:, ::-1]
        largest = np.take_along_axis(vectors, np.abs(vectors).argmax(0)[None], 0)
        return values / (values.sum() or 1), vectors * np.sign(largest)

    def _leading(self, count: int) -> np.ndarray:
        return np.argsort(-self.importances, kind="stable")[: whole_number(count, "count")]

    def table(self, count: int = 10) -> str:
        """The most important features, with their parts in the first three directions.

        Args:
            count: The most features to list.

        Returns:
            Plain text, to print.
        """
        (shares, vectors), importances = self.directions(), self.importances
        chosen = self._leading(count)
        names = [repr(self.names[k])[1:-1] for k in chosen]  # a line break stays on its line
        width = max(map(len, [*names, "feature"]))
        heads = "".join(f"{f'direction {k + 1} ({s:.0%})':>20}" for k, s in enumerate(shares[:3]))
        lines = (
            f"{name:<{width}}{importances[k]:>8.1%}"
            + "".join(f"{v:>20.2f}" for v in vectors[k, :3])
            for name, k in zip(names, chosen, strict=True)
        )
        return "\n".join([f"{'feature':<{width}}{'share':>8}{heads}", *lines])

    def __repr__(self) -> str:
        return f"Learned({self.kernel!r}, loss={self.losses.min():.6g})"


def learn(
    kernel: KernelLike,
    X: Numbers,
    y: Numbers,
    loss: Loss | None = None,
    *,
    reg: Scalar,
    form: Form = "full",
    rank: int | None = None,
    rounds: int = 5,
    validation: tuple[Numbers, Numbers] | None = None,
    centres: int | None = None,
    progress: bool = False,
) -> Learned:
    """Fits, makes the mean outer product of the fit's gradients the metric, and repeats.

    It keeps the round that validates best. Each metric keeps the median distance between the rows,
    so the kernel's length scale keeps its meaning. Standardise the features first.

    Args:
        kernel: A `Kernel`, or any function k(x, z), with a derivative in its vectors.
        X: The n rows, (n, features).
        y: The targets, (n,), or for the squared loss also (n, targets).
        loss: The loss of the fits, which have an intercept. None means `Squared()`.
        reg: The weight of the penalty, above 0.
        form: "full" for a matrix, or "diagonal" for a weight on each feature.
        rank: The most directions that a full metric keeps. None keeps all.
        rounds: The number of updates of the metric.
        validation: Other rows and their targets. None sets aside a fifth of `X`, up to 5,000.
        centres: For many rows, the number of Nystrom centres of each fit. None fits exactly.
        progress: Whether to show a progress bar.

    Returns:
        A `Learned`. Fit any model with its `kernel`.

    Raises:
        ValueError: If an argument has a wrong shape or value, or the kernel has no derivative.
        TypeError: If `X` is no dense table, or is traced.

    References:
        Radhakrishnan, Beaglehole, Pandit and Belkin (2024), Mechanism for feature learning in
        neural networks and backpropagation-free machine learning models.

    >>> X = np.random.default_rng(0).standard_normal((200, 5))
    >>> learned = kx.metric.learn(kx.RBF(3.0), X, np.sin(X[:, 1]), reg=0.01, rounds=2)
    >>> learned.importances.round(1).tolist()
    [0.0, 1.0, 0.0, 0.0, 0.0]
    """
    if is_traced((kernel, X, y, reg)) or not is_eager(()):
        raise TypeError("learn cannot be traced. For a gradient, tune the root of kx.Projected.")
    if form not in ("full", "diagonal"):
        raise ValueError(f'form must be "full" or "diagonal", got {form!r}.')
    if rank is not None and form != "full":
        raise ValueError('A diagonal metric has no rank. Use form="full", or rank=None.')
    kernel, loss = as_kernel(kernel), Squared() if loss is None else loss
    columns, (X, y) = getattr(X, "columns", None), _as_table(X, y, "X")
    rank = None if rank is None else count_up_to(rank, "rank", X.shape[1])
    (rows, targets), (others, truth) = _split(X, y, validation, columns)
    # A kernel that is not stationary would see a move of the origin.
    middle = rows.mean(0) if is_stationary(kernel) else 0
    rows, others = ((own - middle).astype(float_type(X.dtype)) for own in (rows, others))
    # Ridge does not depend on the targets' units, and float32 does.
    level, unit = (y.mean(0), y.std(0).max() or 1) if isinstance(loss, Squared) else (0, 1)
    targets, truth = ((own - level) / unit for own in (targets, truth))

    root, losses, found = np.ones(X.shape[1]), [], []
    for turn in trange(whole_number(rounds, "rounds") + 1, desc="learn", disable=not progress):
        model = fitted(kernel, project(rows, root), targets, loss, reg, centres)
        scores = model(project(others, root))
        losses.append(unit**2 * float(np.mean(loss(truth.astype(scores.dtype), scores))))
        found.append((root, moments := outer_product(model, rows, root)))
        if not moments.any():
            if turn or not np.ptp(targets):
                break
            raise ValueError(
                f"kernel {kernel!r} gives a fit whose gradient in the rows is 0 or not finite. Use "
                "a kernel with a derivative, at a length scale near the distance between rows."
            )
        if turn < rounds:
            root = _next_root(kernel, rows, moments, np.diagonal(found[0][1]) == 0, form, rank)
    first = int(rank is not None and len(found) > 1)  # round 0 keeps every direction
    root, moments = found[first + int(np.argmin(losses[first:]))]
    names = names_of(columns, X.shape[1])
    return Learned(Projected(kernel, root), np.array(losses), standardised(moments, X), names)


def _next_root(
    kernel: Kernel, X: np.ndarray, moments: np.ndarray, is_idle: Any, form: Form, rank: int | None
) -> np.ndarray:
    """Columns that never had a gradient, such as the codes of categories, stay as they are."""
    is_thin = isinstance(kernel, Radial) and not np.ndim(kernel.lengthscale)
    root = root_of(moments, form, rank, is_thin=is_thin)
    root = root * (spread(X, 1.0 * ~is_idle) / spread(X, root))
    if is_thin:
        return root
    if root.ndim == 1:
        return root + is_idle
    return np.where(is_idle | is_idle[:, None], np.eye(len(root)), root)


def standardised(moments: np.ndarray, X: np.ndarray) -> np.ndarray:
    return moments * np.outer(*2 * [X.std(0, np.float64)])


def fitted(kernel: Kernel, X: Any, y: Any, loss: Loss, reg: Any, centres: int | None) -> Model:
    if centres is not None and whole_number(centres, "centres") < len(X):
        kernel = Nystrom.uniform(kernel, X, centres)
    return fit(kernel, X, y, loss, reg=reg, fit_intercept=True)


def names_of(columns: Sequence[Any] | None, count: int) -> tuple[str, ...]:
    return tuple(f"x{k}" for k in range(count)) if columns is None else tuple(map(str, columns))


def _as_table(X: Any, y: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    if not is_dense_input(X):
        raise TypeError(
            f"{name} must be a dense table, in whose entries a kernel has a derivative, got "
            f"{type(X).__name__}. For a sparse one, use {name}.toarray()."
        )
    X, y = np.asarray(as_numbers(X, name)), np.asarray(as_numbers(y, "y"))
    if X.ndim != 2 or not X.size or y.shape[:1] != X.shape[:1]:
        raise ValueError(
            f"{name} has shape {X.shape}, and its targets {y.shape}. Give a table (rows, "
            "features), and a target for each row."
        )
    require_finite((X, y), f"{name} or its targets")
    return X.astype(np.result_type(X.dtype, np.float32)), y.astype(np.float64)


def _split(X: np.ndarray, y: np.ndarray, validation: Any, columns: Any) -> tuple[Any, Any]:
    if validation is not None:
        if not isinstance(validation, tuple | list) or len(validation) != 2:
            raise TypeError(f"validation must be a pair (X, y), got {validation!r:.80}.")
        if columns is not None and list(getattr(validation[0], "columns", columns)) != [*columns]:
            raise ValueError("validation must have the columns of X, in the same order.")
        others = _as_table(*validation, "validation")  # type: ignore[call-arg]
        if (others[0].shape[1:], others[1].shape[1:]) != (X.shape[1:], y.shape[1:]):
            raise ValueError("validation must have the features of X, and the targets of y.")
        return (X, y), others
    if len(X) < 5:
        raise ValueError(f"X has {len(X)} rows, too few to set some aside. Give validation=.")
    order = np.random.default_rng(0).permutation(len(X))
    held, kept = np.split(order, [min(len(X) // 5, _MOST_HELD_OUT)])
    return (X[kept], y[kept]), (X[held], y[held])

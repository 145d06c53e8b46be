"""Error bars, and whether they hold."""

import contextlib
from typing import Any

import numpy as np
import scipy.special

from kernax._data.types import Labels, Numbers, Rows
from kernax.conformal import ClassSets, Intervals, Jackknife
from kernax.gp import Laplace, Posterior
from kernax.multiclass import Classifier
from kernax.plot._axes import Axes, as_columns, axes_or_new, for_each_row, labelled, span

_LEVELS = np.append(np.arange(1, 20) / 20, 0.99)
_BINS = 10


def band(
    model: Posterior | Intervals | Jackknife,
    X: Numbers,
    y: Numbers | None = None,
    *,
    coverage: float = 0.95,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A fit on one feature, with the interval for a new target around it.

    A posterior also gets a darker band, for the function itself.

    Args:
        model: A `Posterior`, or intervals from `kx.conformal`, for one target.
        X: The rows, (n, 1). They set the range of the plot.
        y: Their targets, (n,), to draw as dots. None draws no dots.
        coverage: The chance that an interval holds its target, between 0 and 1.
        label: For the legend, when several fits share the axes.
        ax: The matplotlib axes to draw on. None makes a new figure.

    Returns:
        The axes.

    Raises:
        TypeError: If `model` has no intervals.
        ValueError: If `X` or `y` has a wrong shape, or `model` has several targets.

    >>> X, y = [[0], [1], [2], [3]], [0, 1, 1, 0]
    >>> len(kx.plot.band(kx.gp.posterior(kx.RBF(), X, y, noise=0.1), X).collections)
    2
    """
    if not isinstance(model, Posterior | Intervals | Jackknife):
        raise TypeError(f"model must be from kx.gp.posterior or kx.conformal, got {model!r}.")
    x = as_columns(X, 1)[:, 0]
    rows = (grid := span(x))[:, None]
    if isinstance(model, Posterior):
        noises = [0] if model.noise.ndim else [None, 0]  # a new row's own is not known
        centre, ends = model(rows), [model.interval(rows, coverage, noise=own) for own in noises]
    else:
        inner: Any = model.model
        centre, ends = getattr(inner, "predict", inner)(rows), [model(rows, coverage)]
    if np.size(centre) != len(grid):
        raise ValueError(f"model has {np.shape(centre)[1]} targets. Give one with a single target.")
    [line] = (ax := axes_or_new(ax)).plot(grid, np.ravel(centre), label=label)
    for low, high in ends:
        ax.fill_between(grid, low.ravel(), high.ravel(), color=line.get_color(), alpha=0.18, lw=0)
    if y is not None:
        ax.scatter(x, for_each_row(y, len(x)), s=10, color="0.4", linewidths=0, zorder=0)
    return labelled(ax, getattr(X, "columns", [""])[0], ax.get_ylabel(), label)


def calibration(
    model: Posterior | Intervals | Jackknife | ClassSets | Laplace | Classifier,
    X: Rows,
    y: Numbers | Labels,
    *,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """How often a model is right on test rows, against how often it says that it will be.

    For intervals and sets that is their coverage. For a classifier it is the probability of its
    first choice, in ten groups of rows. A curve below the diagonal is too confident.

    Args:
        model: A result of `kx.gp` or `kx.conformal`, or a multinomial `Classifier`.
        X: The m test rows.
        y: Their targets or labels.
        label: For the legend, when several models share the axes.
        ax: The matplotlib axes to draw on. None makes a new figure.

    Returns:
        The axes.

    Raises:
        TypeError: If `model` states no doubt.
        ValueError: If `y` has a wrong shape.

    >>> post = kx.gp.posterior(kx.RBF(), [[0], [1]], [0, 1], noise=0.1)
    >>> kx.plot.calibration(post, [[0.5], [2]], [0.4, 0.6]).get_ylabel()
    'observed'
    """
    if isinstance(model, Posterior):
        stated, observed = _LEVELS, _of_posterior(model, X, y)
    elif isinstance(model, Laplace | Classifier):
        stated, observed = _of_classifier(model, X, y)
    elif isinstance(model, Intervals | Jackknife | ClassSets):
        stated, observed = _of_conformal(model, X, np.asarray(y))
    else:
        raise TypeError(f"model must be from kx.gp or kx.conformal, got {model!r}.")
    (ax := axes_or_new(ax)).plot(stated, observed, ".-", label=label)
    ax.axline((0.5, 0.5), slope=1, color="0.6", linewidth=0.8, zorder=0)
    return labelled(ax, "stated", "observed", label)


def _of_posterior(model: Posterior, X: Any, y: Any) -> np.ndarray:
    if model.noise.ndim:
        raise ValueError(
            "model has a noise for each row. Check its `interval` with noise= instead."
        )
    mean, variance = map(np.asarray, model._predictive(X, None))
    errors = np.abs(np.asarray(model._like_targets(y, len(mean))) - mean) / np.sqrt(variance)
    return np.mean(errors.reshape(-1, 1) <= scipy.special.ndtri((1 + _LEVELS) / 2), 0)


def _of_classifier(model: Any, X: Any, y: Any) -> tuple[Any, Any]:
    chances = np.asarray(model.probabilities(X))
    is_right, best = (
        model.classes[chances.argmax(1)] == for_each_row(y, len(chances)),
        chances.max(1),
    )
    groups = np.array_split(np.argsort(best), min(_BINS, len(best)))
    return [best[rows].mean() for rows in groups], [is_right[rows].mean() for rows in groups]


def _of_conformal(model: Any, X: Any, y: np.ndarray) -> tuple[Any, Any]:
    def observed(level: float) -> Any:
        found = model(X, level)
        if isinstance(model, ClassSets):
            return np.mean(
                np.any(found & (for_each_row(y, len(found))[:, None] == model.classes), 1)
            )
        if y.shape != found[0].shape:
            raise ValueError(f"y has shape {y.shape}. Give it the shape {found[0].shape}.")
        return np.mean((np.asarray(found[0]) <= y) & (y <= np.asarray(found[1])))

    shares = [observed(_LEVELS[0])]
    with contextlib.suppress(ValueError):  # the calibration rows allow no higher coverage
        shares.extend(map(observed, _LEVELS[1:]))
    return _LEVELS[: len(shares)], shares

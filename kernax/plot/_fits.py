"""A model over its data."""

from typing import Any

import numpy as np

from kernax._data.batches import densify
from kernax._data.types import Labels, Numbers
from kernax._fitting.model import Model
from kernax._losses.piecewise import EpsilonInsensitive, Hinge
from kernax.multiclass import Classifier
from kernax.plot._axes import (
    Axes,
    as_columns,
    axes_or_new,
    colour,
    dots,
    for_each_row,
    scatter,
    span,
)


def decision_boundary(
    model: Model | Classifier, X: Numbers, y: Labels | None = None, *, ax: Axes | None = None
) -> Axes:
    """The regions of a classifier on two features. Margins are dashed, and support vectors ringed.

    Args:
        model: A `Model` with one score a row, a `Classifier`, or a fitted estimator's `model_`.
        X: The rows to draw, (n, 2). They set the range of the plot.
        y: Their labels, (n,). With None the rows are grey, and there are no margins.
        ax: The matplotlib axes to draw on. None makes a new figure.

    Returns:
        The axes.

    Raises:
        TypeError: If `model` is neither a `Model` nor a `Classifier`.
        ValueError: If `X` or `y` has a wrong shape, or a `Model` has several scores a row.

    >>> X, y = [[0, 0], [1, 0], [2, 2], [3, 2]], [-1, -1, 1, 1]
    >>> ax = kx.plot.decision_boundary(kx.svm(kx.Linear(), X, y), X, y)
    >>> ax.get_legend_handles_labels()[1]
    ['-1', '1']
    """
    inner = _inner(model)
    points, ax = as_columns(X, 2), axes_or_new(ax)
    u, v = np.meshgrid(*(span(column) for column in points.T))
    grid, classes = np.column_stack([u.ravel(), v.ravel()]), None
    if isinstance(model, Classifier):
        winners, classes = np.argmax(model.class_scores(grid), 1).reshape(u.shape), model.classes
        for k in np.unique(winners):
            ax.contourf(u, v, winners == k, [0.5, 1.5], colors=colour(k), alpha=0.15)
    else:
        scores, loss = _one_score(model, grid).reshape(u.shape), _loss(model)
        ax.contourf(u, v, scores > 0, [-0.5, 0.5, 1.5], colors=["C0", "C1"], alpha=0.15)
        ax.contour(u, v, scores, [0], colors="k", linewidths=1.2)
        if y is not None and (loss is None or isinstance(loss, Hinge)):
            ax.contour(u, v, scores, [-1, 1], colors="k", linewidths=0.7, linestyles="dashed")
    if (support := _support(inner)) is not None:
        _ring(ax, _centres(inner)[support])
    if y is None:
        dots(ax, points, color="0.3")
    else:
        scatter(ax, points, y, classes)
    names = getattr(X, "columns", ["", ""])
    ax.set(xlabel=names[0], ylabel=names[1], xlim=u[0, [0, -1]], ylim=v[[0, -1], 0])
    return ax


def regression(
    model: Model,
    X: Numbers,
    y: Numbers | None = None,
    *,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A fit on one feature, over the range of `X`, with the tube and support vectors of an SVR.

    Args:
        model: A `Model` with one score a row, or a fitted estimator's `model_`.
        X: The rows, (n, 1).
        y: Their targets, (n,), to draw as dots. None draws no dots.
        label: For the legend, when several fits share the axes.
        ax: The matplotlib axes to draw on. None makes a new figure.

    Returns:
        The axes.

    Raises:
        TypeError: If `model` is not a kernax model.
        ValueError: If `X` or `y` has a wrong shape, or `model` has several scores a row.

    >>> X, y = [[0], [1], [2], [3]], [0, 1, 1, 0]
    >>> ax = kx.plot.regression(kx.ridge(kx.RBF(), X, y, reg=0.1), X, y, label="ridge")
    >>> ax.get_legend_handles_labels()[1]
    ['ridge']
    """
    inner = _inner(model)
    x, ax = as_columns(X, 1)[:, 0], axes_or_new(ax)
    grid = span(x)
    scores = _one_score(model, grid[:, None])
    [line] = ax.plot(grid, scores, label=label)
    if isinstance(loss := _loss(inner), EpsilonInsensitive):
        tube = float(loss.epsilon)
        ax.fill_between(grid, scores - tube, scores + tube, color=line.get_color(), alpha=0.15)
    if y is not None:
        ax.scatter(x, for_each_row(y, len(x)), s=10, color="0.6", linewidths=0, zorder=0)
    if inner._task is not None and (support := _support(inner)) is not None:
        _ring(ax, np.column_stack([_centres(inner), inner._task.y])[support])
    if label is not None:
        ax.legend(fontsize="small")
    ax.set(xlabel=getattr(X, "columns", [""])[0])
    return ax


def _inner(model: Any) -> Model:
    if not isinstance(model, Model | Classifier):
        raise TypeError(f"model must be a kx.Model, got {model!r}. For an estimator, give model_.")
    return model.model if isinstance(model, Classifier) else model


def _loss(model: Model) -> Any:
    return None if model._task is None else model._task.loss.fn


def _one_score(model: Model, grid: np.ndarray) -> np.ndarray:
    scores = np.asarray(model(grid))
    if scores.size != len(grid):
        raise ValueError(f"model has {scores.shape[1]} scores a row. Give one with a single score.")
    return scores.ravel()


def _support(model: Model) -> np.ndarray | None:
    """A mask of the centres, unless every row is a support vector, which says nothing."""
    if len(model.support) == len(model.solution.coef):
        return None
    return np.count_nonzero(np.reshape(model.coef, (len(model.coef), -1)), 1) > 0


def _centres(model: Model) -> np.ndarray:
    centres = np.asarray(densify(model.centres), np.float64)
    return centres if model.shift is None else centres + model.shift


def _ring(ax: Axes, points: np.ndarray) -> None:
    dots(ax, points, s=42, facecolors="none", edgecolors="k", linewidths=0.5)

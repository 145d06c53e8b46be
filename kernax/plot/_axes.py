"""What the plots share. matplotlib is imported only when a figure is needed."""

from typing import TYPE_CHECKING, Any

import numpy as np

from kernax._data.arguments import as_numbers
from kernax._runtime.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes
else:
    Axes = Any

_MOST_CLASSES, _GRID = 20, 256


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    return require("matplotlib.pyplot", "matplotlib", "kx.plot").subplots(layout="constrained")[1]


def as_columns(X: Any, count: int) -> np.ndarray:
    values = np.asarray(as_numbers(X, "X"), np.float64)
    if values.shape[1:] != (count,) or not values.size:
        raise ValueError(
            f"X must have shape (rows, {count}) for this plot, got {values.shape}. Fit on "
            f"{count} of the features, or use kx.plot.embedding."
        )
    return values


def span(column: np.ndarray) -> np.ndarray:
    room = 0.05 * np.ptp(column) or 1
    return np.linspace(column.min() - room, column.max() + room, _GRID)


def for_each_row(y: Any, rows: int) -> np.ndarray:
    if np.shape(y) != (rows,):
        raise ValueError(f"y has shape {np.shape(y)}. Give one for each of {rows} rows.")
    return np.asarray(y)


def labelled(ax: Axes, x: str, y: str, label: str | None = None) -> Axes:
    """With names on its axes, and a legend if the last line has a label."""
    ax.set(xlabel=x, ylabel=y)
    if label is not None:
        ax.legend(fontsize="small")
    return ax


def colour(number: int) -> str:
    return f"C{number % 10}"


def dots(ax: Axes, points: np.ndarray, **style: Any) -> Any:
    style = {"s": 12, "linewidths": 0} | style
    return ax.scatter(points[:, 0], points[:, 1], **style)


def scatter(ax: Axes, points: np.ndarray, y: Any, classes: Any = None) -> None:
    """A colour for each class, or a colour bar for many different numbers."""
    labels = for_each_row(y, len(points))
    classes = np.unique(labels) if classes is None else classes
    if len(classes) > _MOST_CLASSES and labels.dtype.kind in "fiu":
        ax.figure.colorbar(dots(ax, points, c=labels), ax=ax)
        return
    for k, label in enumerate(classes):
        marker = "os^D"[k // 10 % 4]
        dots(ax, points[labels == label], label=str(label), color=colour(k), marker=marker)
    if len(classes) <= _MOST_CLASSES:
        ax.legend(fontsize="small", ncols=1 + len(classes) // 6)

"""How a solve or a descent went."""

import numpy as np

from kernax._fitting.model import Model
from kernax._problem.solution import Solution
from kernax.plot._axes import Axes, axes_or_new, labelled
from kernax.tuning import Tuned


def convergence(
    result: Model | Solution, *, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """The duality gap after each step, relative to the objective.

    Args:
        result: A `Model` or a `Solution`, from a solver with `history=True`.
        label: For the legend, when several solves share the axes.
        ax: The matplotlib axes to draw on. None makes a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If `result` has no history of its gap.

    >>> X, y = [[0], [1], [2], [3]], [-1, 1, -1, 1]
    >>> model = kx.logistic(kx.RBF(), X, y, reg=1.0, solver=kx.Newton(history=True))
    >>> kx.plot.convergence(model).get_ylabel()
    'gap / objective'
    """
    history = getattr(getattr(result, "solution", result), "history", None)
    if history is None or not hasattr(history, "gap"):
        raise ValueError("result has no history. Fit with a solver such as kx.SDCA(history=True).")
    ax = axes_or_new(ax)
    ax.plot(np.asarray(history.gap) / np.abs(history.objective), label=label)
    ax.set_yscale("log", nonpositive="mask")
    ax.locator_params("x", integer=True)
    return labelled(ax, "step", "gap / objective", label)


def tuning_history(tuned: Tuned, parameter: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The criterion at each step of `kx.tuning.tune`, or one parameter. A dot marks the best step.

    Args:
        tuned: The result of `kx.tuning.tune`.
        parameter: A name in `tuned.history.parameters`. Each of its entries gets a line. None draws
            the criterion.
        ax: The matplotlib axes to draw on. None makes a new figure.

    Returns:
        The axes.

    Raises:
        TypeError: If `tuned` is not a result of `tune`.
        ValueError: If `parameter` is not in its history.

    >>> criterion = kx.tuning.LeaveOneOut([[0], [1], [2], [3]], [0, 1, 1, 0])
    >>> tuned = kx.tuning.tune(criterion, kx.RBF(), reg=0.1, steps=5)
    >>> kx.plot.tuning_history(tuned, "reg").get_ylabel()
    'reg'
    """
    if not isinstance(tuned, Tuned):
        raise TypeError(f"tuned must be the result of kx.tuning.tune, got {tuned!r}.")
    value, _, parameters = tuned.history
    if parameter is not None and parameter not in parameters:
        raise ValueError(f"parameter must be one of {list(parameters)}, got {parameter!r}.")
    lines = np.reshape(value if parameter is None else parameters[parameter], (len(value), -1))
    ax, best = axes_or_new(ax), int(np.nanargmin(value))
    ax.plot(lines, marker="o", markersize=4, markevery=[best], linewidth=1)
    if parameter is not None and np.all(lines > 0):
        ax.set_yscale("log")
    ax.locator_params("x", integer=True)
    return labelled(ax, "step", parameter or "criterion")

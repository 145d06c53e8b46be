"""How a solve or a descent went."""

from typing import Any

import numpy as np

from kernax.plot._axes import Axes, axes_or_new
from kernax.tuning import Tuned


def convergence(result: Any, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """The duality gap after each step, relative to the objective.

    Args:
        result: A `Model` or a `Solution`, from a solver with `history=True`.
        label: For the legend, when several solves share the axes.
    """
    history = getattr(getattr(result, "solution", result), "history", None)
    if history is None or not hasattr(history, "gap"):
        raise ValueError("result has no history. Fit with a solver such as kx.SDCA(history=True).")
    ax = axes_or_new(ax)
    ax.plot(np.asarray(history.gap) / np.abs(history.objective), label=label)
    ax.set_yscale("log", nonpositive="mask")
    ax.set(xlabel="step", ylabel="gap / objective")
    ax.locator_params("x", integer=True)
    if label is not None:
        ax.legend(fontsize="small")
    return ax


def tuning_history(tuned: Tuned, parameter: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The criterion at each step of `kx.tuning.tune`, or one parameter. A dot marks the best step.

    Args:
        parameter: A name in `tuned.history.parameters`. Each of its entries gets a line.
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
    ax.set(xlabel="step", ylabel=parameter or "criterion")
    ax.locator_params("x", integer=True)
    return ax

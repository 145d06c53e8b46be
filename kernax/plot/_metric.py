"""What a learned metric attends to."""

import numpy as np

from kernax.metric import Learned
from kernax.plot._axes import Axes, axes_or_new


def importances(learned: Learned, count: int = 15, *, ax: Axes | None = None) -> Axes:
    """A bar for each of the most important features, divided by the metric's main directions.

    Features that share a colour act together, through one combination.

    Args:
        learned: A result of `kx.metric.learn`, or an estimator's `metric_`.
        count: The most features to draw.
        ax: The matplotlib axes to draw on. None makes a new figure.

    Returns:
        The axes.

    Raises:
        TypeError: If `learned` is no learned metric.

    >>> X = np.random.default_rng(0).standard_normal((200, 5))
    >>> learned = kx.metric.learn(kx.RBF(3.0), X, np.sin(X[:, 1]), reg=0.01, rounds=2)
    >>> kx.plot.importances(learned).get_yticklabels()[0].get_text()
    'x1'
    """
    if not isinstance(learned, Learned):
        raise TypeError(f"learned must be from kx.metric.learn, or a metric_, got {learned!r}.")
    chosen = learned._leading(count)
    (shares, vectors), ax = learned.directions(), axes_or_new(ax)
    parts, places, left = shares * vectors[chosen] ** 2, np.arange(len(chosen)), 0
    for k, part in enumerate(parts.T[:3]):
        ax.barh(places, part, left=left, label=f"direction {k + 1}")
        left = left + part
    if len(shares) > 3:
        ax.barh(places, parts[:, 3:].sum(1), left=left, color="0.7", label="the others")
    ax.set_yticks(places, [learned.names[k] for k in chosen], parse_math=False)
    ax.set(xlabel="share of the squared gradient", ylim=(len(chosen) - 0.5, -0.5))
    ax.legend(fontsize="small")
    return ax

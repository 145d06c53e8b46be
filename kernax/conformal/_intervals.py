"""Split-conformal intervals."""

from collections.abc import Callable
from typing import Any, Protocol

import equinox as eqx
import numpy as np
from jax import Array

from kernax._data.arguments import show_uncalled
from kernax._data.types import Numbers, Rows
from kernax._runtime.tracing import concrete
from kernax.conformal._ranks import around, finite, in_order, on_one_side, rank_for


class Estimator(Protocol):
    """A fitted model in scikit-learn's style."""

    def predict(self, X: Any, /) -> Any: ...


Predictor = Callable[[Any], Numbers] | Estimator


class Intervals(eqx.Module):
    """f(x) plus or minus a quantile of the calibration errors. `intervals` makes one.

    Attributes:
        model: The model f.
        scale: The function by which the errors were divided, or None.
        errors: Those of the n calibration rows, sorted, (n,) or (n, targets).
    """

    model: Predictor
    scale: Predictor | None
    errors: Array | np.ndarray

    def __call__(self, X: Rows, coverage: float = 0.9) -> tuple[Array, Array]:
        """An interval for each row, and for each target.

        Args:
            X: The m rows to predict.
            coverage: The least chance that an interval holds its target, between 0 and 1.

        Returns:
            The lower and the upper ends, each of the shape and the type of the predictions.

        Raises:
            ValueError: If `coverage` is above n / (n + 1), or a scale is not above 0.
        """
        radius = self.errors[rank_for(coverage, len(self.errors)) - 1][None]
        centre = _predictions(self.model, X, "model")
        _, radius, scales = on_one_side(radius, _scales(self.scale, X, centre))
        return around(centre, -radius * scales, radius * scales)

    def __hash__(self) -> int:
        return id(self)  # for jax.jit(intervals); the default would hash the arrays

    def __repr__(self) -> str:
        return f"Intervals({self.model!r}, {len(self.errors):,} calibration rows)"


def intervals(
    model: Predictor, X: Rows, y: Numbers, *, scale: Predictor | None = None
) -> Intervals:
    """f(x) +- q scale(x), where q is a quantile of |y - f| / scale on rows that the fit never saw.

    If new rows come from the same source as these, an interval holds its target at least as often
    as asked, whatever the model. That is an average over rows, and no promise for each.

    Args:
        model: A fitted regression: a `Model`, any function of a batch, or an estimator with
            `predict`.
        X: The n calibration rows. They must have had no part in fitting or tuning.
        y: Their targets, (n,) or (n, targets). Each target is calibrated by itself.
        scale: A model of the error's size, which gives a number above 0 for each row, or for each
            row and target. None makes all intervals equally wide.

    Returns:
        An `Intervals`. Call it with new rows and a coverage.

    Raises:
        ValueError: If `y` or the predictions are not finite or differ in shape, or a scale is not
            above 0.
        TypeError: If `model` or `scale` cannot predict, or is a classifier.

    References:
        Lei, G'Sell, Rinaldo, Tibshirani and Wasserman (2018), Distribution-free predictive
        inference for regression.

    >>> band = kx.conformal.intervals(lambda X: X[:, 0], np.zeros((9, 1)), np.arange(1, 10))
    >>> [f"{end[0]:.1f}" for end in band(np.array([[10.0]]), coverage=0.8)]
    ['2.0', '18.0']
    """
    centre, y = _predictions(model, X, "model"), finite(y, "y")
    if y.shape != centre.shape or not y.ndim:
        raise ValueError(
            f"y has shape {y.shape}, and the model's predictions have shape {centre.shape}. Give a "
            "target for each prediction."
        )
    space, y, centre, scales = on_one_side(y, centre, _scales(scale, X, centre))
    return Intervals(model, scale, in_order(space, abs(y - centre) / scales))


def _predictions(model: Any, X: Any, name: str) -> Any:
    if hasattr(model, "classes") or hasattr(model, "classes_"):
        raise TypeError(f"{name} is a classifier. Use kx.conformal.class_sets.")
    if isinstance(model, type) or not callable(predict := getattr(model, "predict", model)):
        raise TypeError(
            f"{name} must be a fitted model or a function of rows, got {show_uncalled(model)}."
        )
    return finite(predict(X), f"What {name} predicts")


def _scales(scale: Any, X: Any, centre: Any) -> Any:
    if scale is None:
        return np.ones((1,) * centre.ndim, centre.dtype)
    sizes = _predictions(scale, X, "scale")
    if sizes.shape not in (centre.shape, centre.shape[:1]):
        raise ValueError(
            f"scale gave shape {sizes.shape}, and the predictions have shape {centre.shape}. "
            "Return a number for each row."
        )
    if (known := concrete(sizes)) is not None and not np.all(known > 0):
        raise ValueError(
            f"scale must be above 0, got {known.min():g}. Fit the logarithm of the error's size, "
            "or add a floor."
        )
    space, sizes = on_one_side(sizes)
    return space.where(sizes > 0, sizes, np.nan).reshape(len(sizes), *[-1] * (centre.ndim - 1))

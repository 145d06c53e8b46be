"""Split-conformal sets of classes."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._data.arguments import show_uncalled
from kernax._data.types import Labels, Rows
from kernax._runtime.tracing import concrete
from kernax.conformal._intervals import Predictor
from kernax.conformal._ranks import ROUNDING, finite, in_order, on_one_side, rank_for
from kernax.multiclass import Classifier


class ClassSets(eqx.Module):
    """The classes that score as well as most true classes did. `class_sets` makes one.

    Attributes:
        model: The classifier.
        scores: Those of the n calibration rows' own classes, sorted, (n,).
    """

    model: Predictor
    scores: Array | np.ndarray
    _classes: tuple[Any, ...] = eqx.field(static=True)
    _label_type: np.dtype = eqx.field(static=True)

    @property
    def classes(self) -> np.ndarray:
        """The labels, in the order of the columns."""
        return np.array(self._classes, self._label_type)

    def __call__(self, X: Rows, coverage: float = 0.9) -> Array:
        """A set for each row. It is empty if no class scores well enough.

        Args:
            X: The m rows to classify.
            coverage: The least chance that a set holds the true class, between 0 and 1.

        Returns:
            A mask, (m, classes). The labels in the set of row i are `classes[mask[i]]`.

        Raises:
            ValueError: If `coverage` is above n / (n + 1).
        """
        least = self.scores[len(self.scores) - rank_for(coverage, len(self.scores))]
        given, scores = _class_scores(self.model, X)
        _, scores, least = on_one_side(scores, least)
        room = ROUNDING * float(jnp.finfo(given.dtype).eps) * abs(least)
        mask = ~(scores < least - room)  # a NaN rules out no class
        return mask if isinstance(given, np.ndarray) else jax.device_put(mask)

    def __hash__(self) -> int:
        return id(self)  # for jax.jit(sets); the default would hash the arrays

    def __repr__(self) -> str:
        return f"ClassSets({self.model!r}, {len(self.scores):,} calibration rows)"


def class_sets(model: Predictor, X: Rows, y: Labels, *, classes: Labels | None = None) -> ClassSets:
    """All classes c with score(x, c) >= q, a low quantile of the true classes' scores on new rows.

    If further rows come from the same source as these, a set holds the true class at least as often
    as asked, whatever the model. That is an average over rows, and no promise for each class.

    Args:
        model: A fitted classifier: a `Classifier`, an estimator with `predict_proba` or
            `decision_function`, or a `Model` or function that gives scores, (m, classes). One score
            a row, (m,), is a margin, above 0 for the second of two classes. A chance is none.
        X: The n calibration rows. They must have had no part in fitting or tuning.
        y: Their labels, (n,).
        classes: The label of each column of scores. None means the model's own, or else -1 and +1
            for one score a row, or 0, 1, 2, ... for several.

    Returns:
        A `ClassSets`. Call it with new rows and a coverage.

    Raises:
        ValueError: If `y` holds a label that is not among the classes, or a shape is wrong.
        TypeError: If `model` gives no scores.

    References:
        Sadinle, Lei and Wasserman (2019), Least ambiguous set-valued classifiers with bounded error
        levels.

    >>> X, y = np.array([[-3], [-2], [1], [2], [3]]), ["no", "no", "no", "yes", "yes"]
    >>> sets = kx.conformal.class_sets(lambda X: X[:, 0], X, y, classes=["no", "yes"])
    >>> [sets.classes[mask].tolist() for mask in sets(np.array([[0.5], [4]]), coverage=0.8)]
    [['no', 'yes'], ['yes']]
    """
    given, scores = _class_scores(model, X)
    if classes is None:
        plain = [-1, 1] if given.ndim == 1 else range(scores.shape[1])
        classes = getattr(model, "classes", getattr(model, "classes_", plain))
    names, known = np.asarray(classes), concrete(y)
    if names.shape != scores.shape[1:] or len(set(names.tolist())) < len(names):
        raise ValueError(
            f"The model gives {scores.shape[1]} scores a row, and classes is {names.tolist()}. "
            "Give a different label for each column."
        )
    if np.shape(y) != scores.shape[:1]:
        raise ValueError(f"y has shape {np.shape(y)}. Give a label for each of {len(scores)} rows.")
    labels: Any = y if known is None else known
    is_true = labels[:, None] == names[None]
    if known is not None and not is_true.any(1).all():
        raise ValueError(
            f"y holds {known[~is_true.any(1)][:1].tolist()[0]!r}, and the model's classes are "
            f"{names.tolist()}. Pass classes=[...], or fit on rows of every class."
        )
    space, scores, is_true = on_one_side(scores, is_true)
    own = space.where(is_true.any(1), space.where(is_true > 0, scores, 0).sum(1), np.nan)
    return ClassSets(model, in_order(space, own), tuple(names.tolist()), names.dtype)


def _class_scores(model: Any, X: Any) -> tuple[Any, Any]:
    """What the model gives, and from that a score for each class."""
    scheme = model._scheme if isinstance(model, Classifier) else None
    score = model.probabilities if scheme == "multinomial" else model
    score = getattr(model, "predict_proba", getattr(model, "decision_function", score))
    if isinstance(model, type) or not callable(score):
        raise TypeError(
            "model must be a fitted classifier with scores, or a function of rows, got "
            f"{show_uncalled(model)}. For a regression, use kx.conformal.intervals."
        )
    given = finite(score(X), "What model scores")
    if given.ndim not in (1, 2):
        raise ValueError(f"model gave shape {given.shape}. Return (rows,) or (rows, classes).")
    space, scores = on_one_side(given)
    if scheme == "one_vs_one":
        return given, _worst_margins(space, scores, len(model.classes))
    is_by_pair = getattr(model, "decision_function_shape", "") == "ovo" and scores.ndim == 2
    if is_by_pair and not hasattr(model, "predict_proba"):
        return given, _worst_margins(space, scores, len(model.classes_))
    return given, space.stack([-scores, scores], 1) if scores.ndim == 1 else scores


def _worst_margins(space: Any, pair_scores: Any, count: int) -> Any:
    """Each class against its closest rival. Votes would tie too often to make small sets."""
    first, second = np.triu_indices(count, 1)
    by_class = np.argsort(np.concatenate([first, second])).reshape(count, count - 1)
    return space.hstack([pair_scores, -pair_scores])[:, by_class].min(2)

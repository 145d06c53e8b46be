"""Labels as users have them, as class numbers."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._data.arguments import as_numbers
from kernax._runtime.arrays import xp
from kernax._runtime.programs import check
from kernax._runtime.status import Valid
from kernax._runtime.tracing import concrete


class Labels(NamedTuple):
    classes: np.ndarray
    """Sorted."""
    codes: Any
    """Each row's place in `classes`, or -1 in a class of no weight. On the host unless traced."""
    is_valid: Any

    def one_hot(self) -> Array:
        return self.codes[:, None] == np.arange(len(self.classes), dtype=self.codes.dtype)[None]

    def validity(self, weights: Array) -> Valid:
        """False if traced labels are unknown, or traced weights leave a class empty."""
        return Valid(("y",), _fills_classes(self.is_valid, self.one_hot(), weights))


@check
def _fills_classes(is_valid: Array, one_hot: Array, weights: Array) -> Array:
    return is_valid & xp.all(xp.any(one_hot & (weights > 0)[:, None], 0))


def as_labels(y: Any, rows: int, weights: Any, classes: Any) -> Labels:
    known = concrete(y)
    if np.shape(y) != (rows,):
        raise ValueError(
            f"y has shape {np.shape(y)}, and {rows} rows need the shape ({rows},). "
            "Give one label for each row, with y.ravel() if it is a column."
        )
    labels = _of_traced(y, classes) if known is None else _of_known(known, weights, classes)
    if len(labels.classes) < 2:
        raise ValueError(
            f"y has only the classes {labels.classes.tolist()} among the rows of positive weight. "
            "Give rows of at least two."
        )
    return labels


def _of_traced(y: Array, classes: Any) -> Labels:
    if classes is None:
        raise TypeError("Under jit or vmap the labels in y are not known. Pass classes=[...].")
    classes = _sorted(classes, "classes")[0]
    matches = y[:, None] == classes[None]
    return Labels(classes, jnp.argmax(matches, 1), jnp.all(jnp.any(matches, 1)))


def _of_known(y: np.ndarray, weights: Any, classes: Any) -> Labels:
    found, codes = _sorted(y, "y")
    if classes is not None and (unknown := found[~np.isin(found, classes)][:5].tolist()):
        raise ValueError(f"y holds {unknown}, which classes does not. Add them, or pass None.")
    sizes = None if weights is None else concrete(as_numbers(weights, "weights"))
    if sizes is not None and sizes.shape == y.shape:
        kept = np.bincount(codes, sizes != 0) > 0
        found, codes = found[kept], np.where(kept, np.cumsum(kept) - 1, -1)[codes]
    return Labels(found, codes.astype(np.int32), np.True_)


def _sorted(labels: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    try:
        classes, codes = np.unique(np.asarray(labels), return_inverse=True)
        is_missing = np.any(classes != classes)
    except TypeError as error:
        raise TypeError(
            f"{name} must hold labels of one type that can be sorted ({error}). Drop or fill in "
            "missing labels."
        ) from error
    if is_missing:
        raise ValueError(f"{name} holds NaN. Drop or fill in missing labels.")
    if classes.dtype.kind == "f" and np.any(classes % 1 != 0):
        raise ValueError(
            f"{name} holds fractions such as {classes[classes % 1 != 0][0]}. Number the classes, "
            "or for a continuous target use kx.ridge or kx.svr."
        )
    return classes, codes

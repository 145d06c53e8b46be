"""Labels from a spectral embedding without k-means, by turning its axes onto the clusters."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

_MOST_TURNS = 30


def by_pivots(coordinates: Any, clusters: int) -> np.ndarray:
    """Damle, Minden and Ying (2019): a pivoted QR picks a row to stand for each cluster."""
    rows = _with_constant(coordinates)
    pivots = scipy.linalg.qr(rows.T, mode="r", pivoting=True)[1][:clusters]
    return np.abs(rows @ scipy.linalg.polar(rows[pivots].T)[0]).argmax(1).astype(np.int32)


def by_rotation(coordinates: Any, clusters: int) -> np.ndarray:
    """Yu and Shi (2003): the nearest indicators and the best rotation in turn."""
    rows, labels = _with_constant(coordinates), by_pivots(coordinates, clusters)
    rows /= np.linalg.norm(rows, axis=0)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    for _ in range(_MOST_TURNS):
        rotation = scipy.linalg.polar(rows.T @ np.eye(clusters)[labels])[0]
        labels, last = (rows @ rotation).argmax(1).astype(np.int32), labels
        if np.array_equal(labels, last):
            break
    return labels


def _with_constant(coordinates: Any) -> np.ndarray:
    """The embedding leaves out the first eigenvector, which is as large as the others."""
    rows = np.asarray(coordinates, np.float64)
    return np.column_stack([np.full(len(rows), np.sqrt(np.mean(rows**2))), rows])


ASSIGNMENTS: dict[str, Callable[[Any, int], np.ndarray]] = {
    "discretize": by_rotation,
    "cluster_qr": by_pivots,
}

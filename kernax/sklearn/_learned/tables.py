"""From a raw table, with any scales, skews, categories and gaps, to features for a kernel."""

import dataclasses
from typing import Any, Self

import numpy as np
import scipy.special

_MOST_CATEGORIES, _QUANTILES = 64, 256
# In standard deviations. Beyond this a value grows only as its logarithm.
_FAR = 5.0
# Ranks that correlate better than this with the values say nothing new.
_MOST_LIKENESS = 0.98


@dataclasses.dataclass(frozen=True)
class Numeric:
    """The standardised value, and where they add something its rank and a mark for a gap."""

    median: float
    mean: float
    deviation: float
    quantiles: tuple[np.ndarray, np.ndarray] | None
    has_gaps: bool

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        known = np.sort(values[~np.isnan(values)])
        if not len(known):
            return cls(0, 0, np.inf, None, False)
        # A few wild values must not set the scale.
        low, high = known[[len(known) // 200, -1 - len(known) // 200]]
        room = 3 * (high - low) or np.inf
        usual = np.clip(known, low - room, high + room)
        own = cls(known[len(known) // 2], usual.mean(), usual.std(), None, len(known) < len(values))
        if known[0] == known[-1]:
            return dataclasses.replace(own, deviation=np.inf)
        marks = np.unique(np.quantile(known, np.linspace(0, 1, _QUANTILES), method="nearest"))
        ranks = sum(np.searchsorted(known, marks, side) for side in ("left", "right"))  # type: ignore[call-overload]
        scores = scipy.special.ndtri(ranks / (2 * len(known)))
        ranked = dataclasses.replace(own, quantiles=(marks, scores))
        return ranked if np.corrcoef(ranked(known)[:2])[0, 1] < _MOST_LIKENESS else own

    @property
    def suffixes(self) -> list[str]:
        return ["", *[" (rank)"] * (self.quantiles is not None), *[" (missing)"] * self.has_gaps]

    def __call__(self, values: np.ndarray) -> list[np.ndarray]:
        filled = np.where(is_gap := np.isnan(values), self.median, values)
        plain = (filled - self.mean) / self.deviation
        near = np.clip(plain, -_FAR, _FAR)
        columns = [near + np.sign(plain) * np.log1p(np.abs(plain - near))]
        if self.quantiles is not None:
            columns.append(np.interp(filled, *self.quantiles))
        return columns + [2.0 * is_gap] * self.has_gaps


@dataclasses.dataclass(frozen=True)
class Categories:
    """A column for each frequent category, of which a gap is one. A rare or a new one has none."""

    names: list[str]

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        names, counts = np.unique(values, return_counts=True)
        frequent = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
        return cls(names[np.sort(frequent[counts[frequent] > 1])].tolist())

    @property
    def suffixes(self) -> list[str]:
        return [f" = {name}" for name in self.names]

    def __call__(self, values: np.ndarray) -> list[np.ndarray]:
        return [1.0 * (values == name) for name in self.names]


@dataclasses.dataclass(frozen=True)
class Encoder:
    columns: list[Numeric | Categories]

    @classmethod
    def of(cls, X: Any) -> Self:
        kinds = [Numeric if _is_numeric(column) else Categories for column in _columns(X)]
        both = zip(kinds, _columns(X), strict=True)
        return cls([kind.of(_values(column, kind)) for kind, column in both])

    def __call__(self, X: Any) -> np.ndarray:
        both = zip(self.columns, _columns(X), strict=True)
        features = [part for own, column in both for part in own(_values(column, type(own)))]
        return np.stack(features or [np.zeros(len(X))], 1, dtype=np.float32)

    @property
    def sources(self) -> list[tuple[int, str]]:
        """For each feature, the column that it comes from, and what it is of that."""
        found = [(k, suffix) for k, own in enumerate(self.columns) for suffix in own.suffixes]
        return found or [(0, "")]


def _columns(X: Any) -> list[Any]:
    return list(X.T) if isinstance(X, np.ndarray) else [column for _, column in X.items()]


def _is_numeric(column: Any) -> bool:
    """Times count as numbers, and so do numbers in a column of objects."""
    if column.dtype.kind != "O" or column.dtype.name == "category":
        return column.dtype.kind in "biufmM"
    from pandas.api.types import infer_dtype

    return infer_dtype(column) in ("integer", "floating", "mixed-integer-float", "decimal", "empty")


def _values(column: Any, kind: type) -> np.ndarray:
    if isinstance(column, np.ndarray):
        return column.astype(np.float64)
    if kind is Categories:
        # A column of whole numbers turns into floats as soon as it has a gap.
        text = (str(int(v) if isinstance(v, float) and v % 1 == 0 else v) for v in column)
        return np.where(column.isna(), "(missing)", np.array(list(text), object))
    if column.dtype.kind in "mM":
        ticks = column.dt.as_unit("ms").array.asi8  # the same in any time zone
        return np.where(column.isna(), np.nan, ticks)
    try:
        values = column.astype(object).where(column.notna(), np.nan).to_numpy(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Column {column.name!r} of X held numbers in the fit, and now does not ({error}). "
            "Convert it, and write a gap as NaN."
        ) from error
    if np.isinf(values).any():
        raise ValueError(f"Column {column.name!r} of X holds infinity. Write a gap as NaN.")
    return values

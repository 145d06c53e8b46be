"""From a raw table, with any scales, skews, categories and gaps, to features for a kernel."""

import dataclasses
from typing import Any, Self

import numpy as np
import scipy.special

_MOST_CATEGORIES, _QUANTILES = 64, 256
# In standard deviations. Beyond this a value grows only as its logarithm.
_FAR = 5.0
# Ranks, plain or as normal scores, that correlate better than this with the values say nothing new.
_MOST_LIKENESS = 0.98
RANK = " (rank)"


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
        if known[-1] - known[0] <= 4 * np.spacing(abs(known[0])):  # only rounding varies
            return dataclasses.replace(own, deviation=np.inf)
        marks = np.unique(np.quantile(known, np.linspace(0, 1, _QUANTILES), method="nearest"))
        ranks = sum(np.searchsorted(known, marks, side) for side in ("left", "right"))  # type: ignore[call-overload]
        scores = scipy.special.ndtri(ranks / (2 * len(known)))
        ranked = dataclasses.replace(own, quantiles=(marks, scores))
        plain, normal = ranked(known)[:2]
        likeness = np.corrcoef([plain, normal, scipy.special.ndtr(normal)])[0, 1:].max()
        return ranked if likeness < _MOST_LIKENESS else own

    @property
    def suffixes(self) -> list[str]:
        return ["", *[RANK] * (self.quantiles is not None), *[" (missing)"] * self.has_gaps]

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
    labels: list[Any] | None
    """Those of a DataFrame's columns. Only such a table has `readers`, and it needs pandas."""
    readers: list[Any]

    @classmethod
    def of(cls, X: Any) -> Self:
        own = cls([], None, [])
        if not isinstance(X, np.ndarray):
            from kernax.sklearn._learned.reading import reader_of

            own = cls([], list(X.columns), [reader_of(column) for _, column in X.items()])
        own.columns.extend(
            (Categories if v.dtype == object else Numeric).of(v) for v in own._read(X)
        )
        return own

    def _read(self, X: Any) -> list[np.ndarray]:
        if self.labels is None:
            return list(np.asarray(X, np.float64).T)
        from kernax.sklearn._learned.reading import pd, read

        X = pd.DataFrame(X, columns=self.labels) if isinstance(X, np.ndarray) else X
        if list(X.columns) != self.labels:
            raise ValueError(f"X must have the columns of the fit, in order: {self.labels!r:.200}.")
        return [read(own, reader) for (_, own), reader in zip(X.items(), self.readers, strict=True)]

    def __call__(self, X: Any) -> np.ndarray:
        both = zip(self.columns, self._read(X), strict=True)
        features = [part for own, values in both for part in own(values)]
        return np.stack(features or [np.zeros(len(X))], 1, dtype=np.float32)

    @property
    def sources(self) -> list[tuple[int, str]]:
        """For each feature, the column that it comes from, and what it is of that."""
        found = [(k, suffix) for k, own in enumerate(self.columns) for suffix in own.suffixes]
        return found or [(0, "")]

"""How a DataFrame's column is read. The fit chooses a reader, and predictions keep it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

Reader = Callable[[Any], np.ndarray]

# Text of more values than this, nearly all of them numbers or dates, is no list of categories.
_MOST_NAMES, _NEARLY_ALL = 32, 0.9


def as_names(column: Any) -> np.ndarray:
    """A column of whole numbers turns into floats as soon as it has a gap, so both read alike."""
    text = [str(int(v) if isinstance(v, float | np.floating) and v % 1 == 0 else v) for v in column]
    return np.where(column.isna(), "(missing)", np.array(text, object))


def as_numbers(column: Any) -> np.ndarray:
    if column.dtype.kind in "mM":
        raise TypeError("it holds times")
    return column.astype(object).where(column.notna(), np.nan).to_numpy(np.float64)  # type: ignore[no-any-return]


def as_numbers_in_text(column: Any) -> np.ndarray:
    """Anything else, such as "?", is a gap."""
    return as_numbers(pd.to_numeric(column.astype(object), errors="coerce"))


def as_times(column: Any, errors: str = "raise") -> np.ndarray:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    times = pd.to_datetime(_unless_numbers(column), errors=errors, utc=True, format="ISO8601")
    return as_numbers((times - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds())


def as_times_in_text(column: Any) -> np.ndarray:
    return as_times(column, "coerce")


def as_durations(column: Any) -> np.ndarray:
    """A time of day is the duration since midnight."""
    if column.dtype.kind != "m":
        column = pd.to_timedelta(_unless_numbers(column).map(str, na_action="ignore"))
    return as_numbers(column.dt.total_seconds())


def _unless_numbers(column: Any) -> Any:
    if column.dtype.kind in "biuf" and column.notna().any():
        raise TypeError("it holds numbers")
    return column


_READERS: dict[Reader, str] = {
    as_numbers: "integer floating mixed-integer-float decimal boolean empty",
    as_times: "datetime64 datetime date period",
    as_durations: "timedelta64 timedelta time",
    as_names: "categorical interval",
}


def reader_of(column: Any) -> Reader:
    kind = pd.api.types.infer_dtype(column)
    for reader, kinds in _READERS.items():
        if kind in kinds.split():
            return reader
    if len(set(as_names(known := column.dropna()))) > _MOST_NAMES:
        for reader in (as_numbers_in_text, as_times_in_text):
            if np.isfinite(reader(known.astype(str))).mean() > _NEARLY_ALL:
                return reader
    return as_names


def read(column: Any, reader: Reader) -> np.ndarray:
    try:
        values = reader(column)
    except (TypeError, ValueError) as error:
        kind = reader.__name__.split("_")[1]
        raise ValueError(
            f"Column {column.name!r} of X held {kind} in the fit, and now does not ({error}). "
            "Convert it, and write a gap as NaN."
        ) from error
    if reader is not as_names and np.isinf(values).any():
        raise ValueError(f"Column {column.name!r} of X holds infinity. Write a gap as NaN.")
    return values

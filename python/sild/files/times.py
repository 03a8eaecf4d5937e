"""Turns a column into times: plain numbers, or dates as Unix seconds."""

from typing import NamedTuple

import numpy as np
import polars as pl

from .numbers import to_floats
from .table import Table

_DAYS = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%d %B %Y", "%d-%b-%Y"]
_DAYS += ["%d-%b-%y", "%B %d, %Y", "%B %d %Y", "%a, %d %b %Y", "%A, %B %d, %Y"]
_DAY_FIRST = ["%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y"]
_MONTH_FIRST = ["%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y"]
_CLOCKS = [""] + [
    gap + clock + zone
    for zone in ("", "Z", "%#z", " UTC")
    for gap in " T"
    for clock in ("%H:%M:%S", "%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
]
_NUMBER = r"^[-+\u2212]?\d*[.,]?\d+([eE][-+]?\d+)?$"
_DATE = r"^(\d{4}-\d\d$|\d+[-/.]\d+[-/.]\d+|(\w+, )?(\d\d?[- ]\p{L}+[- ]|\p{L}+ \d\d?,? )\d\d)"
_SAMPLE = 100  # cells that decide whether a column holds numbers or dates
_YEAR_1000 = -30_610_224_000 * 10**6  # Anything earlier is a two-digit year read as four.
_UNIX_SECONDS = 10**8, 2**32  # 1973 to 2106: numbers in this range are taken as dates.
_UNITS = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}


class Times(NamedTuple):
    values: np.ndarray  # int64, or float64 if some are not whole
    dates: bool
    day_first: bool | None = None  # of dates like 01/02/2024, if there were any


def _divide(values: np.ndarray, unit: int) -> np.ndarray:
    whole = values // unit
    return whole.astype(np.int64) if (whole * unit == values).all() else values / unit


def _microseconds(text: pl.Series, form: str) -> pl.Series:
    return text.str.to_datetime(form, time_unit="us", strict=False, cache=False).dt.epoch("us")


def _by_forms(text: pl.Series, days: list[str]) -> pl.Series:
    """Applies the form of the first unread cell until none is left, or none fits it."""
    forms = [day + clock for clock in _CLOCKS for day in days] + ["%Y-%m"]
    read = pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    while read.has_nulls():
        cell = text.slice(read.is_null().arg_true()[0], 1)
        form = next((f for f in forms if (_microseconds(cell, f) > _YEAR_1000).any()), None)
        if form is None:
            break
        forms.remove(form)
        found = _microseconds(text, form)
        read = read.fill_null(found.set((found <= _YEAR_1000).fill_null(False), None))
    return read


def _read_dates(table: Table, text: pl.Series, day_first: bool | None) -> Times:
    """`day_first` settles dates that fit both orders."""
    read = _by_forms(text, _DAYS + _DAY_FIRST)
    if text.str.contains(r"^\d\d?[/-]\d").any():
        other = _by_forms(text, _DAYS + _MONTH_FIRST)
        if read.null_count() != other.null_count():
            day_first = read.null_count() < other.null_count()
        elif day_first is None and not read.has_nulls():
            clock = " %H:%M:%S"[: 3 * text[0].count(":") + 3] if ":" in text[0] else ""
            day, month = (
                f"--date-format '{form.replace('/', '/' if '/' in text[0] else '-')}{clock}'"
                for form in (_DAY_FIRST[0], _MONTH_FIRST[0])
            )
            table.reject(text, read != other, f"may be day or month first: pass {day} or {month}")
        read = other if day_first is False else read
    problem = "is not a time: write a number or a date like 2024-01-31, or pass --date-format"
    table.reject(text, read.is_null(), problem)
    return Times(_divide(read.to_numpy(), 10**6), True, day_first)


def read_times(
    table: Table, number: int, date_format: str | None, day_first: bool | None = None
) -> Times:
    column = table.full(number)
    if column.dtype in (pl.Date, pl.Datetime):
        return Times(_divide(column.dt.epoch("us").to_numpy(), 10**6), True)
    if column.dtype.is_nested():
        raise ValueError(f"{table.name}, column {column.name}: times cannot be {column.dtype}")
    if date_format not in (None, "%s"):
        try:
            read = _microseconds(column.cast(pl.String), str(date_format))
        except pl.exceptions.PolarsError as error:
            raise ValueError(f"--date-format {date_format!r} cannot be used: {error}") from None
        bad = (read <= _YEAR_1000).fill_null(True)
        table.reject(column, bad, f"does not match --date-format {date_format!r}")
        return Times(_divide(read.to_numpy(), 10**6), True)
    column = column if column.dtype.is_integer() else column.cast(pl.String)
    whole = column.cast(pl.Int64, strict=False)
    if not whole.has_nulls():
        return Times(whole.to_numpy(), date_format is not None)
    text = column.cast(pl.String)
    if 2 * text.head(_SAMPLE).str.contains(_NUMBER).sum() < min(_SAMPLE, len(text)):
        return _read_dates(table, text, day_first)
    values = to_floats(table, text)
    bad = ~(values.abs() < 2**63).fill_null(False)
    table.reject(text, bad, "is not a time: write a plain number, as in the other rows")
    rounded = text.str.contains(r"^\d([.,]\d{1,5})?E\+\d+$")
    table.reject(text, rounded, "was rounded by a spreadsheet: save the column as whole numbers")
    return Times(_divide(values.to_numpy(), 1), date_format is not None)


def as_dates(times: Times) -> tuple[Times, str | None]:
    """Numbers that can only be dates as Unix seconds, and a note. Others stay as they are."""
    if times.dates:
        return times, None
    low, high = times.values.min().item(), times.values.max().item()
    for name, unit in _UNITS.items():
        if _UNIX_SECONDS[0] * unit <= low and high < _UNIX_SECONDS[1] * unit:
            return Times(_divide(times.values, unit), True), f"times are taken as Unix {name}"
    if low >= 1900_01_01 and high <= 2100_12_31:
        read = _microseconds(pl.Series(times.values).cast(pl.String), "%Y%m%d")
        if not read.has_nulls():
            return Times(read.to_numpy() // 10**6, True), "times are taken as dates, YYYYMMDD"
    return times, None


def time_kind(column: pl.Series) -> str | None:
    """What most of a column's first cells are: "dates", "numbers", or None if they are no times."""
    if column.dtype in (pl.Date, pl.Datetime):
        return "dates"
    if column.dtype.is_nested():
        return None
    text = column.drop_nulls().head(_SAMPLE).cast(pl.String)
    numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).drop_nulls()
    if 2 * len(numbers) > len(text):
        values = _divide(numbers.filter(numbers.is_finite()).to_numpy(), 1)
        return "dates" if len(values) and as_dates(Times(values, False))[0].dates else "numbers"
    return "dates" if 2 * text.str.contains(_DATE).sum() > len(text) else None

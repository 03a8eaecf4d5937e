"""Columns that remember where each row came from, so that an error can say."""

import dataclasses
from collections.abc import Iterable

import polars as pl

from .names import USUAL, is_usual, plain

_NAMED = 8  # A list of names in a message is cut short after this many.


def listing(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more


def as_text(column: pl.Series) -> pl.Series:
    """pandas turns whole numbers into floats wherever a column has a gap: 7.0 is still 7."""
    column = column.fill_nan(None) if column.dtype.is_float() else column
    if column.dtype.is_float() and ((column % 1 == 0) & (column.abs() < 2**53)).all():
        column = column.cast(pl.Int64)
    return column.cast(pl.String)


def tidy_text(column: pl.Series) -> pl.Series:
    """Text that looks the same is the same: accents, spaces of any kind, invisible marks."""
    text = as_text(column).str.normalize("NFC").str.replace_all(r"[\u200b\u2060\ufeff\xad\x00]", "")
    return text.str.replace_all(r"\s+", " ").str.strip_chars().replace("", None)


@dataclasses.dataclass
class Table:
    name: str
    columns: dict[int, pl.Series]  # By number from 1, named as in the header. Empty cells are null.
    lines: pl.Series
    has_header: bool
    notes: list[str]
    separator: str | None = None  # None for Parquet and frames, whose columns keep their types.
    konect: str | None = None  # The kind of graph, if the first line names one as KONECT's do.
    files: pl.Series | None = None  # Each row's file, if the table joins a folder's.

    def where(self, row: int) -> str:
        name = self.name if self.files is None else f"{self.name}/{self.files[row]}"
        return f"{name}, {'line' if self.separator else 'row'} {self.lines[row]}"

    def add(self, column: pl.Series) -> int:
        """Appends a column that the file only implies, and returns its number."""
        self.columns[number := max(self.columns) + 1] = column
        return number

    def keep(self, rows: pl.Series) -> None:
        self.columns = {number: column.filter(rows) for number, column in self.columns.items()}
        self.lines = self.lines.filter(rows)
        self.files = None if self.files is None else self.files.filter(rows)

    @property
    def has_index(self) -> bool:
        """Whether the first column has no name, as pandas and R save row numbers."""
        unnamed = 1 in self.columns and self.columns[1].name in ("1", "Unnamed: 0")
        return self.has_header and unnamed

    def reject(self, column: pl.Series, bad: pl.Series, problem: str) -> None:
        """Raises on the first row where `bad` holds."""
        if bad.any():
            rows = bad.arg_true()
            value = "an empty cell" if column[rows[0]] is None else repr(column[rows[0]])
            more = f" ({len(rows) - 1:,} more rows like it)" if len(rows) > 1 else ""
            raise ValueError(
                f"{self.where(rows[0])}, column {column.name}: {value} {problem}{more}"
            )

    def full(self, number: int) -> pl.Series:
        column = self.columns[number]
        self.reject(column, column.is_null(), "needs a value: fill it in or remove the row")
        return column

    def ids(self, number: int) -> pl.Series:
        column = self.full(number)
        if column.dtype.is_nested():
            raise ValueError(f"{self.name}, column {column.name}: ids cannot be {column.dtype}")
        return as_text(column)

    def listing(self, numbers: Iterable[int] | None = None) -> str:
        return listing(self.columns[n].name for n in (self.columns if numbers is None else numbers))

    def named(self, role: str, given: str | int) -> int:
        """The column that the flag for `role` names."""
        for spell in (str, str.casefold, plain):
            found = [n for n, c in self.columns.items() if spell(c.name) == spell(str(given))]
            if len(found) == 1:
                return found[0]
        if str(given).isdecimal() and int(given) in self.columns:
            return int(given)
        raise ValueError(
            f"{self.name}: --{role} {given} does not name one of the columns {self.listing()}; "
            "give a name, or a number from 1"
        )

    def usual(self, role: str, among: Iterable[int]) -> int | None:
        """The column with a usual name for `role`. Of several, the most usual, with a note."""
        names = {n: self.columns[n].name for n in among if is_usual(self.columns[n].name, role)}
        found = sorted(names, key=lambda n: USUAL[role].split().index(plain(names[n])))
        if len(found) > 1:
            best, other = names[found[0]], names[found[1]]
            if best.casefold() == other.casefold():
                raise ValueError(f"{self.name}: two columns are named {best}; rename one")
            self.notes.append(f"column {best} is taken as the {role}, not {other}")
        return found[0] if found else None

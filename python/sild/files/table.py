"""Reads any supported file into columns that remember their line numbers."""

import csv
import dataclasses
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from .layout import Layout, find_layout, is_comment
from .names import USUAL, is_usual, plain

PathLike = str | os.PathLike[str]
# How a cell starts that `write_table` guards with an apostrophe: like a formula or a comment.
GUARDED = r"'*(?:[=+\-@]|[#%]+(?:\s|$))"


@dataclasses.dataclass
class Table:
    name: str
    columns: dict[int, pl.Series]  # By number from 1, named as in the header. Empty cells are null.
    lines: pl.Series
    has_header: bool
    notes: list[str]
    separator: str | None = None  # None for Parquet, whose columns keep their types.

    def where(self, row: int) -> str:
        return f"{self.name}, {'line' if self.separator else 'row'} {self.lines[row]}"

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
        return column.cast(pl.String)

    def listing(self) -> str:
        return ", ".join(column.name for column in self.columns.values())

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


def read_table(path: PathLike, given: Iterable[str | int | None] = ()) -> Table:
    """CSV, TSV, spaced text or Parquet, gzipped or not. `given` names help to find the header."""
    path = Path(path)
    if path.is_dir() or not path.exists():
        raise FileNotFoundError(f"there is no file {path}")
    try:
        data = path.read_bytes()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        if data.startswith(b"PAR1") and (data.endswith(b"PAR1") or path.suffix == ".parquet"):
            frame = pl.read_parquet(data)
            lines = pl.int_range(1, frame.height + 1, eager=True)
            table = Table(path.name, dict(enumerate(frame, 1)), lines, True, [])
        else:
            text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
            del data
            table = _from_text(path.name, text, [str(g).casefold() for g in given if g])
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"{path.name}, line {line}: not UTF-8 text; save the file as CSV UTF-8 or Parquet"
        ) from None
    except (OSError, EOFError, zlib.error, csv.Error, pl.exceptions.PolarsError) as error:
        raise ValueError(f"{path.name} cannot be read: {error}") from None
    if table.lines.is_empty():
        raise ValueError(f"{path.name} has no rows")
    return table


def _from_text(name: str, text: str, given: list[str]) -> Table:
    text = text if text.endswith("\n") else text + "\n"
    layout = find_layout(text, given)
    if layout is None:
        raise ValueError(f"{name} has no rows")
    first = text.count("\n", 0, layout.start) + 1
    body = _tidy(text[layout.start :], layout)
    frame = _parse_quickly(body, layout, first)
    frame = _parse_by_row(name, body, layout, first) if frame is None else frame
    values = pl.exclude("line")
    if not body.isascii() or any(c in body for c in ' \t"' if c != layout.separator):
        frame = frame.with_columns(values.str.strip_chars().replace("", None))
    if "'" in body:
        frame = frame.with_columns(values.str.replace(f"^'({GUARDED})", "${1}"))
    frame = frame.filter(pl.any_horizontal(values.is_not_null()))
    titles = (layout.header or []) + [""] * layout.width
    columns = {
        n: column.alias(title or str(n))
        for n, (column, title) in enumerate(zip(frame.drop("line"), titles, strict=False), 1)
        if title or column.null_count() < frame.height
    }
    has_header = layout.header is not None
    return Table(name, columns, frame["line"], has_header, layout.notes, layout.separator)


def _tidy(body: str, layout: Layout) -> str:
    """Empties comment lines, which keeps the line numbers, and closes up runs of spaces."""
    skipped = []

    def blank(match: re.Match[str]) -> str:
        if not is_comment(match[1], layout.separator, layout.width):
            return match[0]
        skipped.append(match[1])
        return "\n"

    if "#" in body or "%" in body:
        body = re.sub(r'\n([ \t]*"?[#%].*)', blank, "\n" + body)[1:]
    if skipped:
        layout.notes.append(f"comment lines skipped: {len(skipped):,}, the last {skipped[-1]!r}")
    if layout.separator == " ":
        spaced = pl.Series([body.replace("\t", " ")]).str.replace_all("  +", " ")
        body = spaced.str.replace_all(" \n ?|\n ", "\n").item().lstrip(" ")
    return body


def _parse_quickly(body: str, layout: Layout, first: int) -> pl.DataFrame | None:
    """All cells as text, if each line is one well-formed row."""
    if '"' in body and f'{layout.separator} "' in body:
        return None
    header = layout.separator.join(map(str, range(layout.width)))
    data = f"{header}\n{body}".encode()
    try:
        frame = pl.read_csv(data, separator=layout.separator, infer_schema=False)
    except pl.exceptions.PolarsError:
        return None
    return frame.with_row_index("line", first) if frame.height == body.count("\n") else None


def _parse_by_row(name: str, body: str, layout: Layout, first: int) -> pl.DataFrame:
    """Reads cells that span lines and stray quote marks, and names the line of a bad row."""
    source = io.StringIO(body)
    reader = csv.reader(source, delimiter=layout.separator, skipinitialspace=True, strict=True)
    rows, line, width = [], first, layout.width
    try:
        for row in reader:
            if any(cell.strip() for cell in row[width:]):
                raise ValueError(
                    f"{name}, line {line}: {row} has {len(row)} cells but the table has {width}; "
                    f"put a value that holds {layout.separator!r} in double quotes"
                )
            rows.append((line, *(cell or None for cell in (row + [""] * width)[:width])))
            line = first + reader.line_num
    except csv.Error as error:
        raise ValueError(f"{name}, line {line}: check the quote marks ({error})") from None
    schema = {"line": pl.UInt32(), **{str(n): pl.String() for n in range(width)}}
    return pl.DataFrame(rows, schema, orient="row")

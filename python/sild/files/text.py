"""Parses delimited text into a table."""

import csv
import io
import re

import polars as pl

from .layout import Layout, find_layout, has_double_colons, is_comment
from .table import Table

# How a cell starts that `write_table` guards with an apostrophe: like a formula or a comment.
GUARDED = r"'*(?:[=+\-@]|[#%]+(?:\s|$))"
_KONECT = re.compile(r'\s*"?%\s*(sym|asym|bip)\b')


def parse_text(name: str, text: str, given: list[str]) -> Table:
    """`given` holds column names in lower case, which help to find the header."""
    text = text if text.endswith("\n") else text + "\n"
    text = text.replace("::", "\t") if has_double_colons(text) else text
    layout = find_layout(text, given)
    if layout is None:
        return Table(name, {}, pl.Series(dtype=pl.UInt32), False, [])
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
    has_header, konect = layout.header is not None, _KONECT.match(text)
    kind = konect[1] if konect else None
    return Table(name, columns, frame["line"], has_header, layout.notes, layout.separator, kind)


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

"""Finds a text table's separator, header and first row from its opening lines."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from .names import is_usual, plain

_SAMPLE = 60  # Rows that vote on the layout: enough to outnumber any title.
_REMARK = re.compile(r'\s*"?[#%]+(\s|$)')
_VALUE = re.compile(r"[-+]?\.?\d[-+\d.,:/ eETZ]*")  # A number, or a date in digits.


class Layout(NamedTuple):
    separator: str  # A space stands for any run of spaces and tabs.
    width: int
    header: list[str] | None
    start: int  # The offset of the first row in the text.
    notes: list[str]


class _Line(NamedTuple):
    number: int
    start: int
    text: str


def cells(line: str, separator: str) -> list[str]:
    line = line.replace("\t", " ").strip() if separator == " " else line
    try:
        row = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # With the wrong separator, a wide row is one cell too long for the module.
        row = [line]
    return [cell.strip() for cell in row]


def is_comment(line: str, separator: str, width: int) -> bool:
    """`#python,#rust,2020` is a row, since it has the table's shape and no space after the mark."""
    marked = line.lstrip().startswith(("#", "%"))
    return bool(_REMARK.match(line)) or (marked and len(cells(line, separator)) != width)


def _lines(text: str) -> Iterator[_Line]:
    for number, match in enumerate(re.finditer(r".*\n", text), 1):
        if match[0].strip(' \t\n,;|"'):
            yield _Line(number, match.start(), match[0][:-1])


def _sample(text: str) -> list[_Line]:
    lines = (line for line in _lines(text) if not _REMARK.match(line.text))
    return list(itertools.islice(lines, _SAMPLE))


def _shape(lines: list[str]) -> tuple[str, int]:
    """The separator that gives the most lines one width, and that width."""
    votes = {}
    for separator in "\t;,| ":
        widths = Counter(len(cells(line, separator)) for line in lines)
        votes[separator] = max(((n, w) for w, n in widths.items() if w > 1), default=(0, 1))
    best = max("\t;,|", key=lambda separator: votes[separator][0])
    spaced = votes[" "][0] == len(lines) and votes[" "][1] > votes[best][1]
    mixed = best == "\t" and spaced and re.fullmatch(r"[-\d.\s]+", "".join(lines))
    if mixed or (2 * votes[best][0] < len(lines) and votes[" "][0] > votes[best][0]):
        best = " "
    return best, votes[best][1]


def has_double_colons(text: str) -> bool:
    """Whether `::` separates the cells, as in MovieLens, and is not just part of some ids."""
    lines = [line.text for line in _sample(text)]
    counts = Counter(line.count("::") for line in lines)
    if not lines or 2 * max((n for count, n in counts.items() if count), default=0) <= len(lines):
        return False
    separator, width = _shape(lines)
    return width == 1 or any(len(cells(line, separator)) != width for line in lines)


def _is_text(row: list[str]) -> bool:
    return not any(_VALUE.fullmatch(cell) for cell in row)


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _known(row: list[str], given: list[str]) -> int:
    return sum(is_usual(cell) or cell.casefold() in given for cell in row)


def _bare_titles(rows: list[list[str]]) -> int:
    """Lines of words above a headerless table of numbers cannot be its rows."""
    count = len(list(itertools.takewhile(_is_text, rows)))
    numbers = all(_VALUE.fullmatch(cell) for row in rows[count:] for cell in row if cell)
    return count if numbers and count < len(rows) else 0


def _widened(rows: list[list[str]]) -> list[str]:
    """The first row, with the cells that a header leaves out by custom."""
    header, below = rows[0], rows[1:]
    lacking = min(map(len, below), default=0) - len(header)
    if lacking < 1 or len(header) < 2 or not _is_text(header):
        return header
    if lacking == 1 and [row[0] for row in below] == [str(i + 1) for i in range(len(below))]:
        return ["", *header]  # R does not name its row numbers.
    if re.search("list|features", header[-1], re.IGNORECASE):
        return header + [""] * lacking  # JODIE has one name for all of the features.
    return header


def _find_header(rows: list[list[str]], given: list[str]) -> int | None:
    usual_fill = Counter(map(_filled, rows)).most_common(1)[0][0]
    full = [i for i, row in enumerate(rows) if _filled(row) >= usual_fill]
    for i, row in enumerate(rows):
        if _known(row, given) >= (2 if _is_text(row) else 3) and len(row) >= usual_fill:
            return i
        if i > full[0] + 2 or (i in full and not _is_text(row)):
            break
    first = next(i for i, row in enumerate(rows) if _filled(row) >= min(2, usual_fill))
    for i, row in enumerate(rows[: full[0] + 1]):  # Numbers as names, as pandas writes an array.
        if len(row) > 1 and row == ["", *map(str, range(len(row) - 1))]:
            return i
    for i in (full[0], first):
        row, below = rows[i], rows[i + 1 :]
        values = Counter(j for r in below for j, cell in enumerate(r) if _VALUE.fullmatch(cell))
        over_values = any(2 * n > len(below) and any(row[j : j + 1]) for j, n in values.items())
        if _is_text(row) and (over_values or is_usual(row[0], "id")) and len(row) >= usual_fill:
            return i
        if plain(row[0]) in ("id", "node"):
            return i
    return None


def find_layout(text: str, given: list[str]) -> Layout | None:
    """`given` holds the column names from flags, in lower case. None if there are no rows."""
    if not (lines := _sample(text)):
        return None
    separator, width = _shape([line.text for line in lines])
    lines = [line for line in lines if not is_comment(line.text, separator, width)] or lines
    rows = [cells(line.text, separator) for line in lines]
    rows[0] = _widened(rows)
    at = _find_header(rows, given)
    titles = lines[: _bare_titles(rows) if at is None else at]
    notes = [f"line {line.number} is taken as a title: {line.text!r}" for line in titles]
    if at is not None:
        start = lines[at].start + len(lines[at].text) + 1
        return Layout(separator, max(width, len(rows[at])), rows[at], start, notes)
    for line in itertools.takewhile(lambda line: line.start < lines[0].start, _lines(text)):
        row = cells(line.text.lstrip("#% \t"), separator)  # SNAP puts its header in a comment.
        if len(row) == width and _known(row, given) >= 2:
            return Layout(separator, width, row, lines[0].start, [])
    return Layout(separator, width, None, lines[len(titles)].start if titles else 0, notes)

"""Reads a file, a folder with a file for each snapshot, or a data frame into a table."""

import csv
import dataclasses
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import polars as pl

from .table import Table, listing
from .text import parse_text

PathLike = str | os.PathLike[str]
TableLike = PathLike | pl.DataFrame | Any  # or a pandas frame
FILE_TIME = "file name"  # The column that a folder's table gains.
_NAMED_DATE = re.compile(r"(\d{4})[-_.](\d\d)(?:[-_.](\d\d))?(?!\d)")


def read_table(
    source: TableLike, given: Iterable[str | int | None] = (), separator: str | None = None
) -> Table:
    """CSV, TSV, spaced text or Parquet, gzipped or not. `given` names help to find the header.

    With `separator` the layout is a publisher's, and is not guessed: no header and no quotes.
    """
    names = [str(name).casefold() for name in given if name]
    if not isinstance(source, str | os.PathLike):
        table = _from_frame("the data frame", _as_polars(source))
    elif (path := Path(source)).is_dir():
        table = _from_folder(path, sorted(p.name for p in path.iterdir() if p.is_file()), names)
    elif FILE_TIME in names and re.search(r"\d", path.name):  # One more file of such a folder.
        table = _from_folder(path.parent, [path.name], names)
    else:
        table = _from_file(path, names, separator)
    if table.lines.is_empty():
        raise ValueError(f"{table.name} has no rows")
    return table


def _as_polars(frame: Any) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect()
    if not hasattr(frame, "reset_index"):
        raise ValueError(
            f"expected a path, or a pandas or polars frame, got {type(frame).__name__}"
        )
    if frame.index.names == [None]:  # As in a saved file, it may hold ids or only row numbers.
        frame = frame.rename_axis("Unnamed: 0")
    # Column by column, since `pl.from_pandas` would need pyarrow for text.
    return pl.DataFrame(
        pl.Series(str(name), column.to_numpy(), nan_to_null=True)
        if column.to_numpy().dtype != object
        else pl.Series(str(name), column.to_numpy(object, na_value=None).tolist(), strict=False)
        for name, column in frame.reset_index().items()
    )


def _from_frame(name: str, frame: pl.DataFrame) -> Table:
    lines = pl.int_range(1, frame.height + 1, eager=True)
    return Table(name, dict(enumerate(frame, 1)), lines, True, [])


def _from_file(path: Path, given: list[str], separator: str | None = None) -> Table:
    if not path.exists():
        raise FileNotFoundError(f"there is no file {path}")
    try:
        data = path.read_bytes()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        if data.startswith(b"PAR1") and (data.endswith(b"PAR1") or path.suffix == ".parquet"):
            return _from_frame(path.name, pl.read_parquet(data))
        if separator is not None:
            return _from_published(path.name, data, separator)
        text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
        del data
        return parse_text(path.name, text, given)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"{path.name}, line {line}: not UTF-8 text; save the file as CSV UTF-8 or Parquet"
        ) from None
    except (OSError, EOFError, zlib.error, csv.Error, pl.exceptions.PolarsError) as error:
        raise ValueError(f"{path.name} cannot be read: {str(error).splitlines()[0]}") from None


def _from_published(name: str, data: bytes, separator: str) -> Table:
    frame = pl.read_csv(
        data,
        has_header=False,
        separator=separator,
        quote_char=None,
        infer_schema=False,
        encoding="utf8-lossy",
    )
    frame.columns = [str(number + 1) for number in range(frame.width)]
    table = dataclasses.replace(_from_frame(name, frame), has_header=False, separator=separator)
    table.keep(frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series())
    return table


def _times_in(folder: Path, names: list[str]) -> list[str]:
    """The date in each file's name, or else the one number in which the names differ."""
    dates = [match for name in names if (match := _NAMED_DATE.search(name))]
    if len(dates) == len(names):
        return ["-".join(filter(None, match.groups())) for match in dates]
    numbers = [re.findall(r"\d+", name) for name in names]
    differing = [place for place in zip(*numbers, strict=False) if len(set(place)) > 1]
    if len(differing) > 1 or len(set(map(len, numbers))) > 1:
        raise ValueError(
            f"{folder}: name each file by one number or by a date like 2024-01-31, "
            f"not {listing(names)}"
        )
    return list(differing[0]) if differing else [each[-1] for each in numbers]


def _from_folder(folder: Path, listed: list[str], given: list[str]) -> Table:
    visible = [name for name in listed if not name.startswith(".")]
    names = [name for name in visible if re.search(r"\d", name)]
    if not names:
        raise FileNotFoundError(
            f"{folder} has no file with a snapshot's number or date in its name"
        )
    times = dict(zip(names, _times_in(folder, names), strict=True))
    tables = [_from_file(folder / name, given) for name in names]
    tables = [table for table in tables if len(table.lines)] or tables[:1]
    first, frames = tables[0], []
    titles = {column.name.casefold(): column.name for column in first.columns.values()}
    for table in tables:
        frame = pl.DataFrame(list(table.columns.values()))
        if len(titles) == len(first.columns) == frame.width:
            frame = frame.rename(lambda name: titles.get(name.casefold(), name))
        if set(frame.columns) != {column.name for column in first.columns.values()}:
            raise ValueError(
                f"{folder}: {table.name} has the columns {table.listing()}, but {first.name} has "
                f"{first.listing()}"
            )
        frames.append(frame)
    rows = pl.concat(frames, how="diagonal_relaxed")
    files = pl.concat([pl.repeat(t.name, len(t.lines), eager=True) for t in tables])
    notes = [f"{table.name}: {note}" for table in tables for note in table.notes]
    if skipped := [name for name in visible if name not in names]:
        notes.append(f"files with no number or date in their name, not read: {listing(skipped)}")
    columns = dict(zip(first.columns, rows, strict=True))
    lines = pl.concat([table.lines.cast(pl.Int64) for table in tables])
    joined = dataclasses.replace(
        first, name=folder.name, columns=columns, lines=lines, notes=notes, files=files
    )
    if len(lines):
        joined.add(files.replace_strict(times).alias(FILE_TIME))
    return joined

"""Writes results."""

import gzip
import io
import sys
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from ..atomic import write_bytes
from .read import PathLike
from .text import GUARDED

_TEXT, _PARQUET = ("", ".csv", ".tsv", ".txt", ".dat"), (".parquet", ".pq")
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)$"


def _guarded(text: pl.Series) -> pl.Series:
    """A spreadsheet keeps a cell as text if it starts with an apostrophe."""
    risky = text.str.contains(f"^{GUARDED}") & ~text.str.contains(_NUMBER)
    return ("'" + text).zip_with(risky.fill_null(False), text).alias(text.name)


def _for_spreadsheets(frame: pl.DataFrame) -> pl.DataFrame:
    texts = [c for c in frame if c.dtype in (pl.String, pl.Categorical, pl.Enum)]
    frame = frame.with_columns(_guarded(column.cast(pl.String)) for column in texts)
    return frame.rename(dict(zip(frame.columns, _guarded(pl.Series(frame.columns)), strict=True)))


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Raises unless a table can go to `path` and replace none of `inputs`, nor a file in one."""
    path = Path(path)
    if path.is_dir():
        raise ValueError(f"{path} is a folder: name a file in it")
    for given in map(Path, inputs if path.is_file() else ()):
        files = given.iterdir() if given.is_dir() else [given]
        if any(file.exists() and path.samefile(file) for file in files):
            raise ValueError(f"{path} is one of this command's inputs: choose another --out")
    if _suffix(path) not in _TEXT + _PARQUET:
        raise ValueError(f"cannot write {path.name}: end its name in .csv, .tsv or .parquet")


def write_table(frame: pl.DataFrame, path: PathLike | None = None) -> None:
    """CSV to standard output, or a whole file or none: Parquet, TSV or CSV by its suffix."""
    if path is None:
        sys.stdout.write(_for_spreadsheets(frame).write_csv())
        return
    check_output(path := Path(path))
    if _suffix(path) in _PARQUET:
        frame.write_parquet(buffer := io.BytesIO())
        content = buffer.getvalue()
    else:
        separator = "\t" if _suffix(path) == ".tsv" else ","
        content = _for_spreadsheets(frame).write_csv(separator=separator).encode()
    content = gzip.compress(content) if path.suffix.lower() == ".gz" else content
    if path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
        path.write_bytes(content)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(path.resolve(), content)

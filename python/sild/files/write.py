"""Writes results."""

import gzip
import io
import sys
from pathlib import Path

import polars as pl

from ..atomic import write_bytes
from .table import GUARDED, PathLike

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)$"


def _guarded(text: pl.Series) -> pl.Series:
    """A spreadsheet keeps a cell as text if it starts with an apostrophe."""
    risky = text.str.contains(f"^{GUARDED}") & ~text.str.contains(_NUMBER)
    return ("'" + text).zip_with(risky.fill_null(False), text).alias(text.name)


def _for_spreadsheets(frame: pl.DataFrame) -> pl.DataFrame:
    texts = [c for c in frame if c.dtype in (pl.String, pl.Categorical, pl.Enum)]
    frame = frame.with_columns(_guarded(column.cast(pl.String)) for column in texts)
    return frame.rename(dict(zip(frame.columns, _guarded(pl.Series(frame.columns)), strict=True)))


def write_table(frame: pl.DataFrame, path: PathLike | None = None) -> None:
    """CSV to standard output, or a whole file or none: Parquet, TSV or CSV by its suffix."""
    if path is None:
        sys.stdout.write(_for_spreadsheets(frame).write_csv())
        return
    path = Path(path)
    if path.is_dir():
        raise ValueError(f"{path} is a folder: name a file in it")
    if path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
        path.write_text(_for_spreadsheets(frame).write_csv(), encoding="utf-8")
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if (suffix := path.suffix.lower()) in (".parquet", ".pq"):
        frame.write_parquet(buffer := io.BytesIO())
        content = buffer.getvalue()
    else:
        separator = "\t" if ".tsv" in path.suffixes else ","
        content = _for_spreadsheets(frame).write_csv(separator=separator).encode()
    write_bytes(path, gzip.compress(content) if suffix == ".gz" else content)

"""Finding and reading the files of the chronologically split data sets."""

from pathlib import Path

import polars as pl
import torch
from torch import Tensor

from ..files.read import read_table
from ..files.table import Table


def locate(path: Path, source: str) -> Path:
    """`path` or `path.gz`. `source` is the sentence that says where to get it."""
    for candidate in (path, path.with_name(path.name + ".gz")):
        if candidate.is_file():
            return candidate
    raise FileNotFoundError(f"{path} is missing. {source} Pass its folder as --data.")


def read_numbers(
    path: Path, dtype: type[pl.DataType], width: int | None = None, separator: str = ","
) -> Tensor:
    """`[rows, width]`, with a finite number in every cell."""
    table = read_table(path, separator=separator)
    if width not in (None, found := len(table.columns)):
        raise ValueError(f"{path} has {found} columns split by {separator!r}, not {width}")
    columns = [cast(table, table.full(number), dtype) for number in table.columns]
    return torch.from_numpy(pl.DataFrame(columns).to_numpy(order="c", writable=True))


def cast(table: Table, column: pl.Series, dtype: type[pl.DataType]) -> pl.Series:
    """The column as numbers. Its empty cells stay empty."""
    values = column.cast(dtype, strict=False)
    bad = column.is_not_null() & ~values.is_finite().fill_null(False)
    table.reject(column, bad, f"is not a {'whole' if dtype.is_integer() else 'finite'} number")
    return values


def check_ids(path: Path, ids: Tensor, count: int) -> Tensor:
    outside = ids[(ids < 0) | (ids >= count)]
    if len(outside):
        raise ValueError(f"{path} names node {int(outside[0])}, but ids run from 0 to {count - 1}")
    return ids


def check_rows(path: Path, values: Tensor, count: int) -> Tensor:
    if len(values) != count:
        raise ValueError(f"{path} has {len(values)} values for {count} nodes")
    return values

"""Finding and reading the files of the chronologically split data sets."""

from pathlib import Path
from typing import Any

import polars as pl
import torch
from torch import Tensor


def locate(path: Path, source: str) -> Path:
    """`path` or `path.gz`. `source` is the sentence that says where to get it."""
    for candidate in (path, path.with_name(path.name + ".gz")):
        if candidate.is_file():
            return candidate
    raise FileNotFoundError(f"{path} is missing. {source}")


def read_table(path: Path, **options: Any) -> pl.DataFrame:
    """A table with no header, less its blank lines."""
    try:
        table = pl.read_csv(path, has_header=False, glob=False, **options)
    except (pl.exceptions.PolarsError, OSError) as error:
        raise ValueError(f"cannot read {path}: {str(error).splitlines()[0]}") from error
    return table.filter(pl.any_horizontal(pl.all().is_not_null()))


def read_numbers(
    path: Path, dtype: type[pl.DataType], width: int | None = None, separator: str = ","
) -> Tensor:
    """`[rows, width]`, with a finite number in every cell."""
    found = read_table(path, separator=separator, n_rows=1, infer_schema=False).width
    if width not in (None, found):
        raise ValueError(f"{path} has {found} columns split by {separator!r}, not {width}")
    table = read_table(path, separator=separator, schema={str(i): dtype for i in range(found)})
    numbers = torch.from_numpy(table.to_numpy(order="c", writable=True))
    broken = (~numbers.isfinite().all(1)).nonzero()
    if len(broken):
        raise ValueError(f"{path}: row {int(broken[0]) + 1} has an empty or non-finite value")
    return numbers


def check_ids(path: Path, ids: Tensor, count: int) -> Tensor:
    outside = ids[(ids < 0) | (ids >= count)]
    if len(outside):
        raise ValueError(f"{path} names node {int(outside[0])}, but ids run from 0 to {count - 1}")
    return ids


def check_rows(path: Path, values: Tensor, count: int) -> Tensor:
    if len(values) != count:
        raise ValueError(f"{path} has {len(values)} values for {count} nodes")
    return values

"""SNAP's Pokec social network: predict a user's gender, split by year of registration."""

from pathlib import Path

import polars as pl
import torch

from .timed import TimedGraph, split_by_time
from .timed_files import locate, read_numbers, read_table

TRAIN_TO, VAL_TO = 2010, 2011
SOURCE = "Download it, gzipped or not, from https://snap.stanford.edu/data/soc-Pokec.html"
# The first columns of a profile. Free text fills the others.
COLUMNS = "user", "public", "completion", "gender", "region", "last_login", "registration", "age"


def _profiles(path: Path) -> pl.DataFrame:
    table = read_table(
        path,
        separator="\t",
        quote_char=None,
        null_values="null",
        infer_schema=False,
        truncate_ragged_lines=True,
        encoding="utf8-lossy",
    )
    if table.width < len(COLUMNS):
        raise ValueError(f"{path} has {table.width} tab-separated columns, too few for a profile")
    text = pl.nth(range(len(COLUMNS), table.width))
    try:
        return table.rename(dict(zip(table.columns, COLUMNS, strict=False))).select(
            pl.col("user", "public", "completion", "gender", "age").cast(pl.Int64),
            pl.col("region").str.split(",").list.first().str.strip_chars().fill_null(""),
            pl.col("registration").str.head(10).str.to_date("%Y-%m-%d").dt.year(),
            text.is_not_null(),
        )
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"cannot read {path}: {str(error).splitlines()[0]}") from error


def read(folder: Path) -> TimedGraph:
    """Users who give no gender or no date are left out, with their edges."""
    profiles, relationships = (
        locate(folder / f"soc-pokec-{name}.txt", SOURCE) for name in ("profiles", "relationships")
    )
    users = _profiles(profiles).sort("user")
    if users["user"].has_nulls() or users["user"].is_duplicated().any():
        raise ValueError(f"{profiles} must give each row a user id of its own")
    ids = users["user"].to_torch()
    pairs = read_numbers(relationships, pl.Int64, 2, "\t").T.contiguous()
    rows = torch.searchsorted(ids, pairs).clamp_(max=len(ids) - 1)
    if len(unknown := pairs[ids[rows] != pairs]):
        raise ValueError(f"{relationships} names user {int(unknown[0])}, who has no profile")

    complete = users["gender"].is_not_null() & users["registration"].is_not_null()
    users, keep = users.filter(complete), complete.to_torch()
    edges = (keep.cumsum(0) - 1)[rows[:, keep[rows].all(0)]]
    features = users.drop("user", "gender", "registration").to_dummies("region")
    x = features.cast(pl.Float32).fill_null(0).to_torch()
    x = (x - x.mean(0)) / x.std(0, correction=0).clamp(min=1e-6)
    year, y = (users[name].to_torch().long() for name in ("registration", "gender"))
    return split_by_time(x.contiguous(), edges, year, y, TRAIN_TO, VAL_TO)

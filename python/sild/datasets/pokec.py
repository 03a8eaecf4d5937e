"""SNAP's Pokec social network: predict a user's gender, split by year of registration."""

from pathlib import Path

import polars as pl
import torch

from ..files.read import read_table
from ..graphs.timed import TimedGraph, split_by_time
from .published import cast, locate, read_numbers

TRAIN_TO, VAL_TO = 2010, 2011
SOURCE = "Download it, gzipped or not, from https://snap.stanford.edu/data/soc-Pokec.html"
# The first columns of a profile. Free text fills the others.
COLUMNS = "user", "public", "completion", "gender", "region", "last_login", "registration", "age"


def _profiles(path: Path) -> pl.DataFrame:
    table = read_table(path, separator="\t")
    cells = [column.replace("null", None) for column in table.columns.values()]
    if len(cells) < len(COLUMNS):
        raise ValueError(f"{path} has {len(cells)} tab-separated columns, too few for a profile")
    named = {name: column.alias(name) for name, column in zip(COLUMNS, cells, strict=False)}
    numbers = [named[name] for name in ("user", "public", "completion", "gender", "age")]
    numbers.append(named["registration"].str.head(len("2010")))
    return pl.DataFrame(
        [
            *(cast(table, column, pl.Int64) for column in numbers),
            named["region"].str.split(",").list.first().str.strip_chars().fill_null(""),
            *(text.is_not_null() for text in cells[len(COLUMNS) :]),
        ]
    )


def read(path: Path) -> TimedGraph:
    """Users who give no gender or no date are left out, with their edges."""
    profiles, relationships = (
        locate(path / f"soc-pokec-{name}.txt", SOURCE) for name in ("profiles", "relationships")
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
    age = pl.col("age").replace(0, None)  # 0 means that the user gave none.
    features = features.with_columns(age.fill_null(age.mean()), no_age=age.is_null())
    x = features.cast(pl.Float32).fill_null(0).to_torch()
    x = (x - x.mean(0)) / x.std(0, correction=0).clamp(min=1e-6)
    year, y = (users[name].to_torch().long() for name in ("registration", "gender"))
    return split_by_time(x.contiguous(), edges, year, y, TRAIN_TO, VAL_TO)

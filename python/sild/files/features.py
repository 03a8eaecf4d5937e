"""Turns the columns of node files into a matrix: numbers, categories, and gaps in either."""

import dataclasses
import functools

import numpy as np
import polars as pl

from .labels import Labels
from .nodes import NodeRows
from .numbers import to_float32, to_floats
from .table import Table, listing, tidy_text

_GAPS = ("na", "n/a", "#n/a", "nan", "null", "none", "?", "-")  # in a column of numbers
# A number with a currency, a unit or separators: a mistake to report, and no category.
_QUANTITY = r"^[^\w]{0,2}\d[\d.,'\s]*(\s\p{L}+|[^\w\s+])?$"
_FEW_CATEGORIES = 20  # With more, a value that occurs once is a name or free text.
_MOST_CATEGORIES = 100  # Each is a column of the matrix.
_LEAST_LABELS, _MOST_LABELS = 10, 2000  # to compare a column with: it may match fewer by chance


@dataclasses.dataclass(frozen=True)
class Feature:
    """How one column of a file becomes columns of the matrix. A run keeps these for newer files."""

    name: str
    categories: list[str] | None = None  # None for numbers
    mean: float | None = None  # what stands in for a missing number
    has_gaps: bool = False  # whether a second column marks where it does

    @property
    def names(self) -> list[str]:
        if self.categories is not None:
            return [f"{self.name}={category}" for category in self.categories]
        return [self.name, *[f"{self.name} is missing"] * self.has_gaps]


@dataclasses.dataclass(eq=False)
class _Part:
    """One file's share of a feature."""

    rows: NodeRows
    column: pl.Series

    @functools.cached_property
    def filled(self) -> pl.Series:
        """The column, with null for every way of writing a missing number."""
        column = self.column
        if column.dtype == pl.String and self.rows.table.separator != ";":
            numbers = column.cast(pl.Float64, strict=False)
            column = numbers if numbers.null_count() == column.null_count() else column
        if column.dtype.is_float():
            return column.fill_nan(None)
        if column.dtype != pl.String:
            return column
        return column.set(column.str.to_lowercase().is_in(_GAPS).fill_null(False), None)

    @property
    def is_numeric(self) -> bool:
        cells = self.filled.drop_nulls()
        if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
            return True
        numbers = to_floats(self.rows.table, self.filled).count()
        quantities = cells.cast(pl.String).str.contains(_QUANTITY).sum()
        return cells.dtype == pl.String and 2 * max(numbers, int(quantities)) >= len(cells)

    def categories(self) -> pl.Series:
        return tidy_text(self.column).str.to_lowercase().alias("value")

    def numbers(self) -> pl.Series:
        return to_float32(self.rows.table, self.filled, gaps=True)


def _columns(table: Table, free: list[int]) -> list[pl.Series]:
    columns = []
    for column in (table.columns[number] for number in free):
        if column.dtype in (pl.List, pl.Array):  # Parquet's way to hold an embedding.
            lists = column.arr.to_list() if column.dtype == pl.Array else column
            columns += [
                lists.list.get(i, null_on_oob=True).alias(f"{column.name}[{i}]")
                for i in range(lists.list.len().fill_null(0).to_numpy().max())
            ]
        else:
            columns.append(column)
    return columns


def _parts_by_name(files: list[NodeRows]) -> dict[str, list[_Part]]:
    """Files with other columns stand side by side, and those with other nodes one below another."""
    parts: dict[str, list[_Part]] = {}
    for rows in files:
        rows.reject_repeats()
        for column in _columns(rows.table, rows.free):
            for earlier in parts.setdefault(column.name, []):
                problem = f"already has a column {column.name} in {earlier.rows.table.name}"
                twice = pl.Series(np.isin(rows.node, earlier.rows.node))
                rows.table.reject(rows.names, twice, f"{problem}: give the two different names")
            parts[column.name].append(_Part(rows, column))
    return parts


def _is_the_label(part: _Part, labels: Labels) -> bool:
    """Whether the column is the label or its time: by its name, or as a copy of the label."""
    if part.column.name.casefold() in map(str.casefold, labels.columns):
        return True
    cells = pl.DataFrame({"node": part.rows.node, "cell": part.column})
    known = pl.DataFrame({"node": labels.node, "label": labels.label})
    known = known.gather_every(1 + len(known) // _MOST_LABELS).join(cells, "node").drop_nulls()
    pairs = known.select("label", "cell").unique()
    if len(known) < _LEAST_LABELS or not len(pairs) == pairs["label"].n_unique() > 1:
        return False
    texts = tidy_text(pairs["cell"]), pl.Series(labels.classes).gather(pairs["label"])
    numbers = [each.cast(pl.Float64, strict=False) for each in texts]
    if texts[0].equals(texts[1]) or (numbers[0] == numbers[1]).fill_null(False).all():
        return True
    if pairs["cell"].is_unique().all():
        note = f"column {part.column.name} alone gives every label away: is it a feature?"
        part.rows.table.notes.append(note)
    return False


def _fit(name: str, parts: list[_Part]) -> Feature | None:
    notes = parts[0].rows.table.notes
    if all(part.is_numeric for part in parts):
        values = pl.concat([part.numbers() for part in parts])
        if values.count() == 0:
            return None
        if gaps := values.null_count():
            notes.append(f"gaps in column {name}, marked and filled with its mean: {gaps:,}")
        return Feature(name, None, float(values.drop_nulls().to_numpy().mean()), gaps > 0)
    cells = pl.concat([part.categories() for part in parts]).drop_nulls()
    counts = cells.value_counts().sort("count", "value", descending=[True, False])
    kept = counts if len(counts) <= _FEW_CATEGORIES else counts.filter(pl.col("count") > 1)
    categories = kept["value"].head(_MOST_CATEGORIES).sort().to_list()
    if not categories:
        return None
    rare = f" (the commonest of {len(counts):,})" if len(categories) < len(counts) else ""
    notes.append(f"column {name} is taken as {len(categories)} categories{rare}")
    return Feature(name, categories)


def _encode(feature: Feature, part: _Part) -> np.ndarray:
    """`[rows, len(feature.names)]`. A category that the feature lacks is all zeros."""
    if feature.categories is not None:
        place = part.categories().cast(pl.Enum(feature.categories), strict=False).to_physical()
        return place.cast(pl.Int64).fill_null(-1).to_numpy()[:, None] == range(len(feature.names))
    values = part.numbers()
    if feature.mean is None:
        part.rows.table.reject(part.column, values.is_null(), "needs a number for this run")
    both = [values.fill_null(feature.mean or 0).to_numpy(), values.is_null().to_numpy()]
    return np.stack(both[: 1 + feature.has_gaps], 1)


def read_features(
    files: list[NodeRows],
    nodes: int,
    labels: Labels | None = None,
    earlier: list[Feature] | None = None,
) -> tuple[np.ndarray, list[Feature]]:
    """Float32 `[N, F]`, NaN where no file has a node's row; and the features, if not `earlier`."""
    parts = _parts_by_name(files)
    features = earlier or []
    for name, shares in parts.items() if earlier is None else ():
        if labels is not None and any(_is_the_label(part, labels) for part in shares):
            shares[0].rows.table.notes.append(f"column {name} belongs to the labels")
        elif feature := _fit(name, shares):
            features.append(feature)
    names = [feature.name for feature in features]
    for rows in files:
        own = [name for name, shares in parts.items() if any(p.rows is rows for p in shares)]
        if earlier is not None and not set(own) & set(names):
            raise ValueError(f"{rows.table.name} has none of the run's features: {listing(names)}")
        if unused := [name for name in own if name not in names]:
            rows.table.notes.append(f"columns not used as features: {listing(unused)}")
    x = np.full((nodes, sum(len(feature.names) for feature in features)), np.nan, np.float32)
    start = 0
    for feature in features:
        for part in parts.get(feature.name, []):
            x[part.rows.node, start : start + len(feature.names)] = _encode(feature, part)
        start += len(feature.names)
    return x, features

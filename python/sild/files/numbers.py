"""Turns a column into numbers."""

import polars as pl

from .table import Table


def to_floats(table: Table, column: pl.Series) -> pl.Series:
    """Float64, null where a cell is no number. Takes decimal commas where they are unambiguous."""
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return column.cast(pl.Float64)
    if column.dtype.is_nested():
        raise ValueError(f"{table.name}, column {column.name}: {column.dtype} is not a number")
    text = column.cast(pl.String)
    values = text.cast(pl.Float64, strict=False)
    if values.null_count() == column.null_count() and table.separator != ";":
        return values
    text = text.str.replace("\u2212", "-", literal=True)
    marked = text.str.contains("[.,]")
    grouped = text.str.contains(r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$")
    commas, points = (text.str.contains(mark, literal=True).any() for mark in ",.")
    if (commas or table.separator == ";") and ((commas and points) or (grouped == marked).all()):
        problem = "may hold a thousands separator or a decimal mark: write 1234, or 1.2340"
        table.reject(column, grouped, problem)
    text = text.str.replace(",", ".", literal=True).str.to_lowercase()
    return text.replace({"true": "1", "false": "0"}).cast(pl.Float64, strict=False)


def to_float32(table: Table, column: pl.Series, gaps: bool = False) -> pl.Series:
    """With `gaps`, empty cells stay null."""
    values = to_floats(table, column).cast(pl.Float32)
    bad = ~values.is_finite().fill_null(False)
    problem = "is not a finite number: write it like -1234.5, with no unit or thousands separator"
    table.reject(column, bad & column.is_not_null() if gaps else bad, problem)
    return values

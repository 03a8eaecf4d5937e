"""Gives each id a node number."""

import numpy as np
import polars as pl

_DENSE = 4  # Integer ids index a table directly while it is at most this many times the rows.


def _codes(names: pl.Series) -> np.ndarray:
    """Small integers that are equal where the names are."""
    whole = names.cast(pl.UInt32, strict=False)
    if not whole.has_nulls():
        codes = whole.to_numpy()
        respelt = (names.str.starts_with("0") & (names != "0")) | names.str.starts_with("+")
        if codes.max() < _DENSE * len(names) and not respelt.any():
            return codes
    return names.cast(pl.Categorical).to_physical().to_numpy()


def number_ids(
    names: pl.Series, known: pl.Series | None, time: np.ndarray | None = None
) -> tuple[pl.Series, np.ndarray]:
    """All ids, and each name's number. New ids follow `known` by first time, then by name."""
    codes = _codes(names)
    row = np.full(int(codes.max()) + 1, -1)
    row[codes] = np.arange(len(codes))
    used = np.flatnonzero(row >= 0)
    first = np.zeros_like(row)
    if time is not None:
        first = np.full(len(row), time.max())
        np.minimum.at(first, codes, time)
    found = pl.DataFrame({"id": names.gather(row[used]), "code": used, "first": first[used]})
    found = found.sort("first", pl.col("id").str.len_bytes(), "id")
    ids, numbers = found["id"], np.arange(len(used))
    if known is not None:
        ids = pl.concat([known.cast(pl.String).alias("id"), ids]).unique(maintain_order=True)
        numbers = found["id"].replace_strict(ids, np.arange(len(ids))).to_numpy()
    row[found["code"].to_numpy()] = numbers
    return ids, row[codes]


def lookalikes(ids: pl.Series) -> list[str]:
    """Notes on ids that a spreadsheet or a typist may have changed."""
    notes = []
    key = ids.str.normalize("NFKC").str.to_lowercase()
    key = key.str.strip_chars_start("0").str.replace(r"\.0?$", "")
    if not (key == ids).all() and (same := key.is_duplicated()).any():
        a, b = ids.filter(key == key.filter(same)[0])[:2]
        notes.append(f"ids are compared as written, so {a!r} and {b!r} are two nodes")
    damaged = ids.filter(ids.str.contains(r"^(\d([.,]\d+)?E\+\d+|#N/A|#REF!|#VALUE!|#NAME\?)$"))
    if len(damaged):
        notes.append(f"the id {damaged[0]!r} looks damaged by a spreadsheet, and may merge nodes")
    return notes

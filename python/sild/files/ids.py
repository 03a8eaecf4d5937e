"""Gives each id a node number."""

import dataclasses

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


@dataclasses.dataclass(frozen=True, eq=False)
class Nodes:
    """A graph's nodes. On the two sides of a bipartite graph, one id may name two of them."""

    ids: pl.Series = dataclasses.field(default_factory=lambda: pl.Series(dtype=pl.String))
    targets: np.ndarray | None = None  # [N], true on the target side of a bipartite graph

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def share_ids(self) -> bool:
        return self.targets is not None and self.ids.n_unique() < len(self)

    def respelt(self, names: pl.Series) -> pl.Series:
        """An accent may be one character or two. An unknown spelling becomes the first one seen."""
        seen = pl.concat([self.ids, names])
        accented = seen.filter(seen.str.len_bytes() != seen.str.len_chars())
        if accented.is_empty():
            return names
        spellings = accented.unique(maintain_order=True).to_frame("id")
        first = pl.col("id").first().over(pl.col("id").str.normalize("NFC")).alias("first")
        changes = spellings.with_columns(first).filter(~pl.col("id").is_in(self.ids.implode()))
        return names.replace(changes["id"], changes["first"])

    def find(self, names: pl.Series, is_target: bool | None = None) -> np.ndarray:
        """Each name's number, on one side if that is given, or -1."""
        known = pl.DataFrame({"id": self.ids, "node": np.arange(len(self))})
        if self.targets is not None and is_target is not None:
            known = known.filter(self.targets == is_target)
        found = pl.DataFrame({"id": names}).join(known, "id", "left", maintain_order="left")
        return found["node"].fill_null(-1).to_numpy(writable=True)

    def add(
        self, names: pl.Series, time: np.ndarray | None = None, is_target: np.ndarray | None = None
    ) -> tuple["Nodes", np.ndarray]:
        """With the unseen names, in order of first time and then of name; and each name's number.

        A bipartite graph needs `is_target`, the side of each name.
        """
        codes = _codes(names)
        codes = codes if is_target is None else 2 * codes.astype(np.int64) + is_target
        row = np.full(int(codes.max()) + 1, -1)
        row[codes] = np.arange(len(codes))
        used = np.flatnonzero(row >= 0)
        first = np.zeros_like(row)
        if time is not None:
            first = np.full(len(row), time.max())
            np.minimum.at(first, codes, time)
        found = pl.DataFrame({"id": names.gather(row[used]), "code": used, "first": first[used]})
        found = found.sort("first", pl.col("id").str.len_bytes(), "id", "code")
        ids, code, targets = found["id"], found["code"].to_numpy(), None
        if is_target is None:
            number = self.find(ids)
        else:
            side = code % 2 == 1
            number = np.where(side, self.find(ids, True), self.find(ids, False))
            targets = np.append(
                side[:0] if self.targets is None else self.targets, side[number < 0]
            )
        unseen = number < 0
        number[unseen] = len(self) + np.arange(unseen.sum())
        row[code] = number
        return Nodes(pl.concat([self.ids.alias("id"), ids.filter(unseen)]), targets), row[codes]


def lookalikes(ids: pl.Series) -> list[str]:
    """Notes on ids that a spreadsheet or a typist may have changed."""
    notes, ids = [], ids.unique(maintain_order=True)
    key = ids.str.normalize("NFKC").str.to_lowercase()
    key = key.str.strip_chars_start("0").str.replace(r"\.0?$", "")
    if not (key == ids).all() and (same := key.is_duplicated()).any():
        a, b = ids.filter(key == key.filter(same)[0])[:2]
        notes.append(f"ids are compared as written, so {a!r} and {b!r} are two nodes")
    damaged = ids.filter(ids.str.contains(r"^(\d([.,]\d+)?E\+\d+|#N/A|#REF!|#VALUE!|#NAME\?)$"))
    if len(damaged):
        notes.append(f"the id {damaged[0]!r} looks damaged by a spreadsheet, and may merge nodes")
    return notes

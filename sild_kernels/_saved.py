"""The stored form of a prepared graph, and the checks that it passes before a kernel reads it.

Every format is a dict of the graph's fields, with each `Csr` as `(ptr, col)` and each direction's
weights as the bits of their float64 values. Format 2 adds `_replaced` and a checksum. In format 3,
a `Reordered` is `(ptr, col, order)`.
"""

import zlib
from typing import Any

import torch
from torch import Tensor

from . import _csr

FORMAT = 3


def _checksum(value: Any, start: int = 0) -> int:
    if isinstance(value, Tensor):
        start = _checksum((str(value.dtype), *value.shape), start)
        return zlib.crc32(value.cpu().contiguous().numpy(), start)  # type: ignore[arg-type]
    if isinstance(value, tuple):
        for part in value:
            start = _checksum(part, start)
        return start
    return zlib.crc32(repr(value).encode(), start)


def seal(fields: dict[str, Any]) -> dict[str, Any]:
    return {"format": FORMAT, "checksum": _checksum(tuple(fields.items())), **fields}


def _require(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"this saved graph is damaged ({what}): prepare it again from its edges")


def _ordinary(value: Any) -> Any:
    """A loaded field as a kernel can read it and a backward pass can save it."""
    if isinstance(value, tuple):
        return tuple(map(_ordinary, value))
    if not isinstance(value, Tensor):
        return value
    return (value.clone() if value.is_inference() else value).contiguous()


def unseal(state: dict[str, Any]) -> dict[str, Any]:
    """The checked fields of a graph that was stored in any format."""
    fields = {name: _ordinary(value) for name, value in state.items()}
    version = fields.pop("format", None)
    if type(version) is int and version > FORMAT:
        raise ValueError(f"this graph was saved in format {version}: upgrade sild-kernels")
    if version == 1:
        return _from_format_1(fields)
    stored = fields.pop("checksum", None)
    is_sealed = version in (2, FORMAT) and stored == _checksum(tuple(fields.items()))
    _require(is_sealed, "wrong checksum")
    return fields


def _is_vector(value: Any, dtype: torch.dtype, size: int) -> bool:
    return isinstance(value, Tensor) and value.dtype == dtype and value.shape == (size,)


def _is_within(ids: Tensor, size: int) -> bool:
    return bool(((ids >= 0) & (ids < size)).all())


def _checked_pairs(stored: tuple, blocks: int, rows: int, columns: int) -> Tensor:
    """`[2, E]`, each edge's row and column, from a stored `Csr` of `blocks` blocks."""
    ptr, col = stored
    _require(_is_vector(ptr, torch.int32, blocks * rows + 1), "the number of rows")
    _require(ptr[0] == 0 and (ptr[:-1] <= ptr[1:]).all(), "the rows' starts")
    _require(_is_vector(col, torch.int32, int(ptr[-1])) and _is_within(col, columns), "the ids")
    return _csr.pairs_of([ptr, col], blocks, columns)


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """With no checksum, each direction's edges and weights vouch for the other's."""
    has_snapshots = "num_snapshots" in fields
    if has_snapshots:
        blocks, targets, sources = (fields[f"num_{n}"] for n in ("snapshots", "nodes", "nodes"))
    else:
        blocks, targets, sources = 1, fields["num_targets"], fields["num_sources"]
    pairs = _checked_pairs(fields["_csr"], blocks, targets, sources)
    pairs_t = _checked_pairs(fields["_csr_t"], blocks, sources, targets)
    position, edges = pairs[1].argsort(stable=True), pairs.shape[1]
    _require(torch.equal(pairs[:, position].flip(0), pairs_t), "its two directions differ")
    weights, weights_t = fields["_weights"], fields["_weights_t"]
    if weights is not None or weights_t is not None:
        sized = all(_is_vector(each, torch.int64, edges) for each in (weights, weights_t))
        _require(sized and torch.equal(weights[position], weights_t), "the weights")
    given = fields["num_edges"]
    if not has_snapshots:
        _require(given == edges, "the number of edges")
        return fields

    origin, places = fields["_origin"], fields["_position"]
    _require(_is_vector(places, torch.int32, edges) and (places == position).all(), "the places")
    _require(_is_vector(origin, torch.int32, edges) and _is_within(origin, given + 1), "the order")
    uses = origin.bincount(minlength=given + 1)[:given]
    replaced = (uses == 0).nonzero().flatten().int()
    may_be_added = (pairs[0] == pairs[1]) & bool(fields["self_loops"])
    _require((uses <= 1).all() and (may_be_added | (origin < given)).all(), "the order")
    _require(fields["self_loops"] or given == edges, "the number of edges")
    snapshot = torch.full_like(replaced, 0 if blocks == 1 else -1)
    return fields | {"_replaced": torch.stack([replaced, snapshot])}

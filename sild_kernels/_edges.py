"""The forms in which PyG holds edges, read without importing it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor


class Edges(NamedTuple):
    edge_index: Tensor  # [2, E]
    values: Tensor | None = None  # [E], a sparse matrix's
    num_sources: int | None = None
    num_targets: int | None = None
    reordered: bool = False  # from the order in which they were stored

    def check_order(self) -> None:
        """Raises unless the caller's values for each edge line up with `edge_index`."""
        if self.reordered:
            raise ValueError("edges' times need adj_t in CSR or coalesced COO form, or edge_index")

    def for_stamp(self, edge_time: Tensor | None) -> Tensor:
        """`edge_index`, once it is clear that STAMP would lose nothing by taking only that."""
        if self.values is not None and (other := self.values != 1).any():
            raise ValueError(
                f"adj_t holds the value {self.values[other][0].item()}, from a weight or a "
                "repeated entry, but STAMP makes its own weights: pass edge_index, or set the "
                "values to 1"
            )
        if edge_time is not None:
            self.check_order()
        return self.edge_index


def unpack_edges(edges: Any) -> Edges:
    """Takes an `edge_index`, PyG's `EdgeIndex`, or a sparse `adj_t`, whose rows are targets."""
    if hasattr(edges, "to_torch_sparse_csr_tensor"):  # torch-sparse
        edges = edges.to_torch_sparse_csr_tensor()
    if not isinstance(edges, Tensor):
        raise TypeError(f"edge_index must be a tensor, got {type(edges).__name__}")
    if hasattr(edges, "sparse_size"):
        return Edges(edges.as_tensor(), None, *edges.sparse_size())  # type: ignore[attr-defined]
    if edges.layout == torch.strided:
        return Edges(edges)
    if edges.dim() != 2:
        raise ValueError(f"adj_t must have shape [targets, sources], got {list(edges.shape)}")
    in_order = edges.layout == torch.sparse_csr or (edges.is_sparse and edges.is_coalesced())
    coo, (targets, sources) = edges.to_sparse_coo().coalesce(), edges.shape
    return Edges(coo.indices().flip(0), coo.values(), sources, targets, not in_order)

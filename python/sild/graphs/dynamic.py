"""A graph that changes over time, and the two kinds of question about it."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

SPLITS = ("train", "val", "test")


def both_ways(edges: Tensor) -> Tensor:
    return torch.cat([edges, edges.flip(0)], 1)


@dataclasses.dataclass
class Source:
    """Where data came from: what predictions need in order to speak in the user's terms."""

    name: str = "graph"
    ids: list[str] | None = None  # By default a node's id is its number.
    classes: list[str] | None = None
    features: list[dict[str, Any]] | None = None  # how each column was encoded: `Feature`
    columns: dict[str, tuple[int, str]] | None = None  # of the edge file
    virtual_past: int | None = None  # Set for a citation graph: its snapshots of Eq. 17.
    options: dict[str, Any] | None = None  # `EdgeOptions`
    timeline: dict[str, Any] | None = None
    notes: list[str] = dataclasses.field(default_factory=list)  # what reading the files assumed
    defaults: dict[str, Any] = dataclasses.field(default_factory=dict)  # changes to `Settings`
    # The file's `ends`, `time` and any `weight`, to tell which newer rows are repeats.
    rows: dict[str, Tensor] | None = None


@dataclasses.dataclass
class DynamicGraph:
    """T snapshots of N nodes. Build one with `from_events`."""

    x: Tensor  # [N, F] or [T, N, F]; F may be 0
    links: Tensor  # [2, E], int32, in order of snapshot, each link once
    ptr: Tensor  # [T + 1], where each snapshot's links start
    weight: Tensor | None = None  # [E]
    directed: bool = False
    one_way: bool = False  # Messages follow the links only forwards, not both ways.
    targets: Tensor | None = None
    node_time: Tensor | None = None
    repeats: Tensor | None = None  # [E]: each link's events, if any link has several
    latest: Tensor | None = None  # [E]: how far into its snapshot the last of them came, 0 to 1

    @classmethod
    def from_events(
        cls,
        x: Tensor,
        edges: Tensor,
        snapshot: Tensor,
        num_snapshots: int,
        weight: Tensor | None = None,
        *,
        within: Tensor | None = None,
        **kind: Any,
    ) -> "DynamicGraph":
        """Repeats within a snapshot become one link, and their weights add.

        Args:
            x: `[N, F]` or `[T, N, F]` features; F may be 0.
            edges: `[2, E]`, sources then targets, in any order.
            snapshot: `[E]`, each event's snapshot.
            num_snapshots: T.
            weight: `[E]`. An event of weight 0 is no link.
            within: `[E]`, how far into its snapshot each event came, from 0 to 1.
            **kind: `directed`; `targets`, `[N]`, true on the target side of a bipartite graph;
                `node_time`, `[N]`, for STAMP, by default each node's first snapshot.

        Examples:
            >>> edges, when = torch.tensor([[0, 1, 2], [1, 0, 0]]), torch.tensor([0, 0, 1])
            >>> sild.DynamicGraph.from_events(torch.zeros(3, 0), edges, when, 2).links.tolist()
            [[0, 0], [1, 2]]
        """
        nodes = x.shape[-2]
        if num_snapshots * nodes**2 >= 2**63:
            raise ValueError(f"{num_snapshots} snapshots of {nodes} nodes are too many to index")
        for name, ids, size in (("edges", edges, nodes), ("snapshot", snapshot, num_snapshots)):
            if ids.numel() and not 0 <= int(ids.min()) <= int(ids.max()) < size:
                raise ValueError(f"{name} must be in [0, {size}), got {ids.min()} to {ids.max()}")
        if within is not None and not ((within >= 0) & (within <= 1)).all():
            raise ValueError(f"within must be from 0 to 1, got {within.min()} to {within.max()}")
        if weight is not None and not weight.all():  # An event of weight 0 is no link.
            within = None if within is None else within[weight != 0]
            edges, snapshot, weight = (each[..., weight != 0] for each in (edges, snapshot, weight))
        source, target = edges.long()
        if not kind.get("directed"):
            flip = source > target if kind.get("targets") is None else kind["targets"][source]
            source, target = torch.where(flip, target, source), torch.where(flip, source, target)
        key, order = ((snapshot.long() * nodes + source) * nodes + target).sort(stable=True)
        key, link = key.unique_consecutive(return_inverse=True)
        if weight is not None:
            weight = torch.zeros(len(key)).index_add_(0, link, weight[order].float())
        if len(key) < len(link):
            kind["repeats"] = link.bincount().int()
        if within is not None:
            last = torch.zeros(len(key)).scatter_reduce_(0, link, within[order].float(), "amax")
            kind["latest"] = last
        links = torch.stack([(key // nodes % nodes).int(), (key % nodes).int()])
        ptr = torch.searchsorted(key, torch.arange(num_snapshots + 1) * nodes**2)
        return cls(x.float(), links, ptr, weight, **kind)

    @property
    def num_nodes(self) -> int:
        return self.x.shape[-2]

    @property
    def num_snapshots(self) -> int:
        return len(self.ptr) - 1

    @property
    def symmetric(self) -> bool:
        """Whether a pair's two ends play the same part."""
        return not self.directed and self.targets is None

    def between(self, span: range) -> tuple[Tensor, Tensor, Tensor | None]:
        """The links of a span of snapshots, their snapshots counted from its start, and weights."""
        ptr = self.ptr[span.start : span.stop + 1]
        part = slice(int(ptr[0]), int(ptr[-1]))
        snapshot = torch.repeat_interleave(ptr.diff().int())
        return self.links[:, part], snapshot, None if self.weight is None else self.weight[part]

    def features(self, span: range) -> Tensor:
        return self.x if self.x.dim() == 2 else self.x[span.start : span.stop]

    def first_seen(self) -> Tensor:
        """`[N]`: each node's first snapshot with a link, or T."""
        first = torch.full((self.num_nodes,), self.num_snapshots, dtype=torch.int32)
        links, snapshot, _ = self.between(range(self.num_snapshots))
        for end in links:
            first.scatter_reduce_(0, end.long(), snapshot, "amin")
        return first


@dataclasses.dataclass
class LinkData:
    """Predict each snapshot's links from the snapshots before it.

    Args:
        graph: T snapshots.
        val_start: The first snapshot to validate on; at least 2.
        test_start: The first to test on.
        negatives: Whom a negative joins: nodes "active" in its snapshot, "all" nodes, or nodes
            "known" from earlier ones, in which case links to new nodes are not scored either.
        shifted: The test graph, if it is another one.
        published: For "graph" or "shifted", each snapshot's `[2, P]` positives and negatives.
        source: Its ids and notes, and in `defaults` its changes to `Settings`.

    Examples:
        >>> links = sild.LinkData(data.graph, val_start=5, test_start=6)
    """

    graph: DynamicGraph
    val_start: int
    test_start: int
    negatives: str = "known"
    shifted: DynamicGraph | None = None
    published: dict[str, list[tuple[Tensor, Tensor]]] = dataclasses.field(default_factory=dict)
    source: Source = dataclasses.field(default_factory=Source)

    def __post_init__(self) -> None:
        if self.negatives not in ("known", "active", "all"):
            raise ValueError(f"negatives must be known, active or all, got {self.negatives!r}")
        if not 2 <= self.val_start < self.test_start < self.graph.num_snapshots:
            raise ValueError(
                "link prediction needs 2 snapshots to train on, 1 to validate and 1 to test; "
                f"there are {self.graph.num_snapshots}, with validation from {self.val_start} "
                f"and testing from {self.test_start}"
            )

    def span(self, split: str) -> range:
        """The snapshots whose links a split predicts."""
        bounds = 1, self.val_start, self.test_start, self.graph.num_snapshots
        return range(*bounds[SPLITS.index(split) :][:2])


@dataclasses.dataclass
class NodeData:
    """Predict L labels, each from a window of snapshots that ends at its own.

    Args:
        graph: T snapshots.
        node: `[L]`.
        label: `[L]`, from 0.
        split: `[L]`: 0 to train on, 1 to validate on and 2 to test on.
        num_classes: C.
        snapshot: `[L]`, the last one that each label may see. By default they see all.
        source: As in `LinkData`.

    Examples:
        >>> node = torch.arange(data.graph.num_nodes)
        >>> classes = sild.NodeData(data.graph, node, node % 4, node % 3, num_classes=4)
    """

    graph: DynamicGraph
    node: Tensor
    label: Tensor
    split: Tensor
    num_classes: int
    snapshot: Tensor | None = None
    source: Source = dataclasses.field(default_factory=Source)

    def __post_init__(self) -> None:
        for number, name in enumerate(SPLITS):
            if not (self.split == number).any():
                raise ValueError(f"the {len(self.label)} labels leave none for the {name} split")

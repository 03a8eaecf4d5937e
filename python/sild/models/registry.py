"""Every model, backbone and objective by name, and how researchers add their own."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, nn

import sild_kernels as sk

from ..settings import Settings
from .backbones import GAT, GCN, STAMP, SUM, Backbone
from .baselines import EVOLVING, Recurrent, TemporalAttention
from .dida import DIDA
from .objectives import Objective, erm, groupdro, irm, vrex


class Model(NamedTuple):
    backbone: Backbone | None  # None for the one that the settings name
    # Built from the width. It maps `[T, N, D]`, and the first snapshot that is read, to the same.
    along_time: Callable[[int], nn.Module] | None = None
    spectral: bool = False  # It reads and masks each trajectory's spectrum.
    splits: bool = False  # Its last layer's `split` gives invariant and variant patterns.


BACKBONES = {"sum": SUM, "gcn": GCN, "gat": GAT, "dida": DIDA}
MODELS = {
    "sild": Model(None, spectral=True),
    "gcrn": Model(GCN, Recurrent),
    "egcn": Model(EVOLVING),
    "dysat": Model(GAT, TemporalAttention),
    "dida": Model(DIDA, splits=True),
}
OBJECTIVES: dict[str, Objective] = {"erm": erm, "irm": irm, "vrex": vrex, "groupdro": groupdro}
_TABLES: dict[str, dict[str, Any]] = {
    "model": MODELS,
    "backbone": BACKBONES,
    "objective": OBJECTIVES,
}
_BUILT_IN = {kind: tuple(table) for kind, table in _TABLES.items()}


def layers_of(settings: Settings) -> list[Backbone]:
    """What each message-passing layer is. Raises if any of the settings' names is unknown."""
    for kind, table in _TABLES.items():
        if (name := getattr(settings, kind)) not in table:
            own = f", or first run the file that calls sild.register_{kind} (--import FILE)"
            raise ValueError(
                f"the {kind} {name!r} is not registered: choose from {', '.join(table)}"
                + ("" if kind == "model" else own)
            )
    model = MODELS[settings.model]
    layers = [model.backbone or BACKBONES[settings.backbone]] * settings.layers
    can_stamp = settings.layers > 1 or not model.splits
    return [STAMP, *layers[1:]] if settings.stamp and can_stamp else layers


def _register(kind: str, name: str, entry: Backbone | Objective) -> None:
    if name in _BUILT_IN[kind]:  # Stored runs that name it would change their meaning.
        raise ValueError(f"{name!r} is a built-in {kind}: choose another name")
    _TABLES[kind][name] = entry


def _reach(norm: str | None, self_loops: bool) -> int | None:
    """A field lacks its rows' other outgoing edges, and all edges into its outermost rows."""
    if norm in (None, "mean"):
        return SUM.reach
    if norm == "gcn" and self_loops:
        return GCN.reach
    raise ValueError(
        f"one_hop takes no norm, 'mean', or 'gcn' with self loops: got norm={norm!r}, "
        f"self_loops={self_loops}"
    )


def _by_row(_module: nn.Module, inputs: tuple[Tensor, Any]) -> tuple[Tensor, Any]:
    """A node's features would broadcast over its snapshots, but not over its rows."""
    x, graph = inputs
    is_by_node = isinstance(graph, sk.ActiveGraph) and len(x) != graph.num_rows
    return graph.spread(x) if is_by_node else x, graph


def register_backbone(
    name: str,
    layer: Callable[[int, int], nn.Module],
    norm: str | None = None,
    self_loops: bool = False,
    *,
    one_hop: bool = False,
) -> None:
    """Makes `backbone=name` train SILD on your own message passing.

    Args:
        name: A new name. Register it again before loading a run that uses it.
        layer: `layer(F, D)` builds a module that maps `x`, `[N, F]` or `[T, N, F]`, and a
            `SnapshotGraph` to `[T, N, D]`. For links, it must not mix in later snapshots.
        norm: For that graph, as in `sild_kernels.snapshot_graph`.
        self_loops: Likewise.
        one_hop: Promise that a cell's result depends only on that cell and its neighbours in its
            snapshot. Cost then follows the events: the module also gets `[R, F]` and an
            `ActiveGraph`, and then gives `[R, D]`. The norm may be "mean", or "gcn" with loops.

    Examples:
        >>> layer = lambda width_in, width: sk.nn.SnapshotGCNConv(width_in, width, normalize=False)
        >>> sild.register_backbone("mean", layer, norm="mean", one_hop=True)
    """

    def build(width_in: int, width: int) -> nn.Module:
        module = layer(width_in, width)
        # The encoder works in place, on a tensor that this module may have saved for its gradient.
        module.register_forward_hook(lambda _module, _inputs, out: out.clone())
        module.register_forward_pre_hook(_by_row)
        return module

    reach = _reach(norm, self_loops) if one_hop else None
    backbone = Backbone(build, lambda messages: messages.graph(norm, self_loops), reach=reach)
    _register("backbone", name, backbone)


def register_objective(name: str, loss: Objective) -> None:
    """Makes `objective=name` train on your own loss, in place of Eq. 7's cross-entropy.

    Args:
        name: A new name. Register it again before loading a run that uses it.
        loss: Maps `(logits, target, environments)` to a scalar. Links have `[P]` logits and a
            float target; classes have `[P, C]` and `[P]`. `environments.mean(values)` averages
            `[P]` values by snapshot, `.risks(logits, target)` is that mean of the cross-entropy,
            and `.penalty` is the setting.

    Examples:
        >>> sild.register_objective("worst", lambda logits, y, each: each.risks(logits, y).max())
    """
    _register("objective", name, loss)

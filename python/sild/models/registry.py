"""Every model, backbone and objective by name, and how researchers add their own."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import nn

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


def register_backbone(
    name: str,
    layer: Callable[[int, int], nn.Module],
    norm: str | None = None,
    self_loops: bool = False,
) -> None:
    """Makes `backbone=name` train SILD on your own message passing.

    Args:
        name: A new name. Register it again before loading a run that uses it.
        layer: `layer(F, D)` builds a module that maps `x`, `[N, F]` or `[T, N, F]`, and a
            `SnapshotGraph` to `[T, N, D]`. For links, it must not mix in later snapshots.
        norm: For that graph, as in `sild_kernels.snapshot_graph`.
        self_loops: Likewise.

    Examples:
        >>> layer = lambda width_in, width: sk.nn.SnapshotGCNConv(width_in, width, normalize=False)
        >>> sild.register_backbone("mean", layer, norm="mean")
    """

    def build(width_in: int, width: int) -> nn.Module:
        module = layer(width_in, width)
        # The encoder works in place, on a tensor that this module may have saved for its gradient.
        module.register_forward_hook(lambda _module, _inputs, out: out.clone())
        return module

    _register("backbone", name, Backbone(build, lambda messages: messages.graph(norm, self_loops)))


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

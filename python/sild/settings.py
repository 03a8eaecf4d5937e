"""What can be set about a model and its training. Each field is also a flag of `sild train`."""

import dataclasses
from typing import Any


def _field(default: Any, meaning: str, *choices: str, least: float = 0) -> Any:
    return dataclasses.field(
        default=default, metadata={"help": meaning, "choices": choices, "least": least}
    )


@dataclasses.dataclass(frozen=True)
class Settings:
    """The defaults here are those for a user's graph; `sild.data.catalogue` has each data set's."""

    model: str = _field("sild", "SILD or a baseline", "sild", "gcrn", "egcn", "dysat", "dida")
    backbone: str = _field("sum", "SILD's message passing", "sum", "gcn", "gat", "dida")
    hidden: int = _field(16, "the width D", least=1)
    layers: int = _field(2, "message-passing layers", least=1)
    heads: int = _field(1, "GAT's heads, which share the width", least=1)
    dropout: float = _field(0.0, "GAT's attention dropout")
    root: bool = _field(True, "add linear terms from each node's own features")
    directions: bool = _field(True, "give each direction of directed links its own layers")
    stamp: bool = _field(False, "make the first layer STAMP, over the nodes' times")
    mask: bool = _field(True, "the spectrum mask; --no-mask is the paper's 'w/o M'")
    window: int = _field(6, "snapshots behind a link or a label with a time", least=1)
    tau: float = _field(1.0, "the mask's temperature", least=1e-6)
    invariance: float = _field(1e-2, "lambda of Eq. 10; 0 is the paper's 'w/o I'")
    samples: int = _field(100, "variant patterns S of Eq. 8", least=2)
    objective: str = _field("erm", "the task loss", "erm", "irm", "vrex", "groupdro")
    penalty: float = _field(1.0, "the weight of IRM's or V-REx's penalty; GroupDRO's step")
    score: str = _field("cosine", "how two embeddings score a link", "cosine", "dot")
    scale: float = _field(0.2, "the first factor on that cosine, which is then learned")
    standardise: bool = _field(True, "scale the features by their training statistics")
    activity: bool = _field(True, "add each node's degrees so far to its features")
    pair_features: bool = _field(True, "give a link's score the untrained predictors as inputs")
    lr: float = _field(1e-2, "Adam's learning rate")
    weight_decay: float = _field(1e-3, "Adam's weight decay")
    epochs: int = _field(300, "the most epochs", least=1)
    patience: int = _field(50, "stop after this many epochs with no better validation", least=1)
    seed: int = _field(0, "of the weights and the sampling")

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, choices = getattr(self, field.name), field.metadata["choices"]
            if choices and value not in choices:
                raise ValueError(f"{field.name} must be one of {', '.join(choices)}, got {value!r}")
            if not choices and not value >= (least := field.metadata["least"]):
                raise ValueError(f"{field.name} must be at least {least}, got {value!r}")
        if self.hidden % self.heads:
            raise ValueError(f"hidden={self.hidden} must be a multiple of heads={self.heads}")


# What turns the defaults into the paper's configuration (its Appendix D.1).
PAPER: dict[str, Any] = {
    "backbone": "gat",
    "hidden": 16,
    "layers": 2,
    "weight_decay": 5e-7,
    "root": False,
    "score": "dot",
    "standardise": False,
    "activity": False,
    "pair_features": False,
}

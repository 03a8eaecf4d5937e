"""What can be set, about reading a file and about a model. Each field is also a flag."""

import dataclasses
import operator
from typing import Any

PERIODS = ("year", "month", "week", "day", "hour", "minute", "second")


def _field(default: Any, meaning: str, least: float = 0, **flag: Any) -> Any:
    """`flag` holds further arguments for argparse."""
    return dataclasses.field(
        default=default, metadata={"help": meaning, "least": least, "flag": flag}
    )


def _column(role: str) -> Any:
    return _field(None, f"the {role} column's name, or its number from 1", metavar="COLUMN")


@dataclasses.dataclass(frozen=True)
class EdgeOptions:
    """How to read an edge file. A column left as None is found by its name or its data.

    Examples:
        >>> options = sild.files.EdgeOptions(source="citing", target="cited", every="year")
    """

    source: str | int | None = _column("source")
    target: str | int | None = _column("target")
    time: str | int | None = _column("time")
    weight: str | int | None = _column("weight")
    weighted: bool = _field(False, "use the weight column (--weight implies it)")
    directed: bool = _field(False, "A to B is not B to A")
    every: str | None = _field(None, "one snapshot per calendar period, in UTC", choices=PERIODS)
    snapshots: int | None = _field(None, "cut the span into T equal parts", type=int, metavar="T")
    date_format: str | None = _field(None, "such as %d/%m/%Y, or %s for Unix seconds")
    bipartite: bool | None = _field(None, "two sets of nodes; by default, if the file says so")

    def __post_init__(self) -> None:
        if self.every is not None and self.snapshots is not None:
            raise ValueError("give --every or --snapshots, not both")
        if self.every not in (None, *PERIODS):
            raise ValueError(f"--every must be one of {', '.join(PERIODS)}, got {self.every!r}")
        if self.snapshots is not None and self.snapshots < 1:
            raise ValueError(f"--snapshots must be at least 1, got {self.snapshots}")


@dataclasses.dataclass(frozen=True)
class Settings:
    """A model and its training. These defaults suit a user's graph; a named data set has its own.

    Examples:
        >>> settings = sild.Settings(backbone="gat", hidden=32, heads=2)
    """

    model: str = _field("sild", "sild, or a baseline: gcrn, egcn, dysat or dida")
    backbone: str = _field("sum", "SILD's message passing: sum, gcn, gat, dida, or your own")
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
    price: float = _field(1e-2, "of each frequency that the mask opens; 0 is the paper's, ungated")
    invariance: float = _field(1e-2, "lambda of Eq. 10; 0 is the paper's 'w/o I'")
    samples: int = _field(100, "variant patterns S of Eq. 8", least=2)
    objective: str = _field("erm", "the task loss: erm, irm, vrex, groupdro, or your own")
    penalty: float = _field(1.0, "the weight of IRM's or V-REx's penalty; GroupDRO's step")
    score: str = _field("cosine", "how two embeddings score a link", choices=("cosine", "dot"))
    scale: float = _field(0.2, "the first factor on that cosine, which is then learned")
    standardise: bool = _field(True, "scale the features by their training statistics")
    activity: bool = _field(True, "add each node's degrees so far to its features")
    pair_features: bool = _field(True, "give a link's score the untrained predictors as inputs")
    train_for: str = _field(
        "auto",
        "links' rank among all candidates, or their AUC; auto is rank, but for the papers' data "
        "sets, other --negatives than known, and --no-pair-features",
        choices=("auto", "rank", "auc"),
    )
    refit: bool = _field(False, "after the test, train the saved model again on all the data")
    lr: float = _field(1e-2, "Adam's learning rate")
    weight_decay: float = _field(1e-3, "Adam's weight decay")
    epochs: int = _field(300, "the most epochs", least=1)
    patience: int = _field(50, "stop after this many epochs below the best validation", least=1)
    seed: int = _field(0, "of the weights and the sampling")

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, choices = getattr(self, field.name), field.metadata["flag"].get("choices")
            if choices and value not in choices:
                raise ValueError(f"{field.name} must be one of {', '.join(choices)}, got {value!r}")
            if field.type is not str and not value >= (least := field.metadata["least"]):
                raise ValueError(f"{field.name} must be at least {least}, got {value!r}")
            plain: Any = operator.index if field.type is int else field.type
            object.__setattr__(self, field.name, plain(value))  # NumPy's numbers become Python's.
        if self.hidden % self.heads:
            raise ValueError(f"hidden={self.hidden} must be a multiple of heads={self.heads}")


# What a setting was in effect before it existed, where that is not its default.
EARLIER: dict[str, Any] = {"price": 0.0}
# What turns the defaults into the paper's configuration (its Appendix D.1).
PAPER: dict[str, Any] = {
    "backbone": "gat",
    "hidden": 16,
    "layers": 2,
    "weight_decay": 5e-7,
    "price": 0.0,
    "root": False,
    "score": "dot",
    "standardise": False,
    "activity": False,
    "pair_features": False,
}

"""A backbone and an objective of your own. Run this file, or pass it to the command:

sild train --edges FILE --import examples/own_model.py --backbone sage --objective focal --out run
sild predict run --import examples/own_model.py
"""

from torch import Tensor, nn

import sild
import sild_kernels as sk
from sild.models.objectives import Environments, cross_entropy


class Sage(nn.Module):
    """The mean of a node's neighbours, after a layer of their own."""

    def __init__(self, width_in: int, width: int) -> None:
        super().__init__()
        self.message = nn.Sequential(nn.Linear(width_in, width), nn.Tanh())

    def forward(self, x: Tensor, graph: sk.SnapshotGraph | sk.ActiveGraph) -> Tensor:
        return sk.snapshot_spmm(self.message(x), graph)


def focal(logits: Tensor, target: Tensor, environments: Environments) -> Tensor:
    """Cross-entropy that pays less for what the model already gets right."""
    losses = cross_entropy(logits, target)
    return ((1 - (-losses).exp()).square() * losses).mean()


sild.register_backbone("sage", Sage, norm="mean", one_hop=True)
sild.register_objective("focal", focal)

if __name__ == "__main__":
    result = sild.train(
        sild.load("boundary-asymmetry"),
        backbone="sage",
        objective="focal",
        epochs=20,
        progress_bar=False,
        on_epoch=lambda epoch: print(f"epoch {epoch.number}: validation {epoch.val:.3f}"),
    )
    print(f"test {result['test']:.3f}", result.model.get_submodule("encoder.backbone"), sep="\n")

"""The pictures of a finished run."""

import io
from pathlib import Path
from typing import Any

from ..atomic import write_bytes

PICTURES = ("curves.png", "snapshots.png", "masks.png")


def _curves(axes: Any, metrics: dict[str, Any]) -> None:
    loss, score = metrics["curves"]["loss"], metrics["curves"]["val"]
    epochs, right = range(1, len(loss) + 1), axes.twinx()
    lines = axes.plot(epochs, loss, color="C1", label="training loss")
    lines += right.plot(epochs, score, label=f"validation {metrics['metric']}")
    lines.append(
        axes.axvline(metrics["best_epoch"], color="grey", linestyle=":", label="best epoch")
    )
    axes.set(xlabel="epoch", ylabel="loss")
    right.set(ylabel=metrics["metric"])
    right.legend(handles=lines, loc="center right")


def _snapshots(axes: Any, metrics: dict[str, Any]) -> None:
    rows = [row for row in metrics["by_snapshot"] if row["test"] is not None]
    times = [row["snapshot"] for row in rows]
    axes.plot(times, [row["test"] for row in rows], "o-", linewidth=2.5, label="model")
    for name in metrics["untrained"]:
        axes.plot(times, [row["untrained"][name] for row in rows], ".--", label=name)
    axes.set(xlabel="test snapshot", ylabel=metrics["metric"])
    axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    axes.legend(fontsize="small")


def _masks(axes: Any, metrics: dict[str, Any]) -> None:
    frequency, invariant = metrics["mask"]["frequency"], metrics["mask"]["invariant"]
    axes.plot(frequency, invariant, ".-", label="invariant")
    axes.plot(frequency, [1 - value for value in invariant], ".-", label="variant")
    axes.set(xlabel="cycles per snapshot", ylabel="mean mask", ylim=(-0.02, 1.02))
    axes.legend()


def draw_run(metrics: dict[str, Any], folder: Path) -> None:
    from matplotlib.figure import Figure

    for name, draw in zip(PICTURES, (_curves, _snapshots, _masks), strict=True):
        if draw is _masks and metrics["mask"] is None:
            continue
        figure, image = Figure(figsize=(6.4, 4)), io.BytesIO()
        figure.subplots_adjust(left=0.12, right=0.88, bottom=0.13, top=0.96)
        draw(figure.add_subplot(), metrics)
        figure.savefig(image, format="png")
        write_bytes(folder / name, image.getvalue())

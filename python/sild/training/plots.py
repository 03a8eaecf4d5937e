"""The pictures of a finished run."""

import io
from pathlib import Path
from typing import Any

from ..atomic import write_bytes


def _curves(axes: Any, metrics: dict[str, Any]) -> None:
    loss, score = metrics["curves"]["loss"], metrics["curves"]["val"]
    epochs, right = range(1, len(loss) + 1), axes.twinx()
    lines = axes.plot(epochs, loss, color="C1", label="training loss")
    lines += right.plot(epochs, score, label=f"validation {metrics['chosen_by']}")
    lines.append(
        axes.axvline(metrics["best_epoch"], color="grey", linestyle=":", label="best epoch")
    )
    axes.set(xlabel="epoch", ylabel="loss")
    right.set(ylabel=metrics["chosen_by"])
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
    axes.stem(frequency, invariant, basefmt=" ")
    axes.set(xlabel="cycles per snapshot", ylabel="mean invariant mask", ylim=(-0.02, 1.02))


def _ranking(axes: Any, metrics: dict[str, Any]) -> None:
    parts = {"all links": metrics["ranking"], "new links": metrics["ranking"]["new_links"]}
    parts = {f"{kind} ({part['links']:,})": part for kind, part in parts.items() if part}
    names = ["model", *metrics["ranking"]["untrained"]]
    groups = [(kind, metric) for kind in parts for metric in ("mrr", "hits@10")]
    for number, name in enumerate(names):
        scores = [parts[kind]["untrained"].get(name, parts[kind])[m] for kind, m in groups]
        offset = (number - (len(names) - 1) / 2) / (len(names) + 1)
        places = [group + offset for group in range(len(groups))]
        axes.bar(places, scores, 1 / (len(names) + 1), label=name)
    axes.set_xticks(range(len(groups)), [f"{metric}\n{kind}" for kind, metric in groups])
    axes.set(ylabel="on the test split, among all candidates")
    axes.legend(fontsize="small")


# Each picture, and the entry of metrics.json that it needs.
PICTURES = {
    "curves.png": (_curves, "curves"),
    "snapshots.png": (_snapshots, "by_snapshot"),
    "masks.png": (_masks, "mask"),
    "ranking.png": (_ranking, "ranking"),
}


def pictures_of(metrics: dict[str, Any]) -> list[str]:
    return [name for name, (_, entry) in PICTURES.items() if metrics.get(entry) is not None]


def draw_run(metrics: dict[str, Any], folder: Path) -> None:
    from matplotlib.figure import Figure

    for name in pictures_of(metrics):
        figure, image = Figure(figsize=(6.4, 4)), io.BytesIO()
        figure.subplots_adjust(left=0.12, right=0.88, bottom=0.13, top=0.96)
        PICTURES[name][0](figure.add_subplot(), metrics)
        figure.savefig(image, format="png")
        write_bytes(folder / name, image.getvalue())

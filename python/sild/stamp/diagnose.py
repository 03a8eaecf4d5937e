"""Which variant fits a graph: the checks as figures, a picture and a sentence."""

from pathlib import Path
from typing import Any

from torch import Tensor

from ..graphs.timed import TimedGraph
from .checks import Connectivity, Times, buckets, drift

# Rules of thumb: the paper states its assumptions but no thresholds.
MIN_COVERAGE, MIN_IMBALANCE = 0.5, 0.15
MIN_SYMMETRY, MIN_ONE_SIDED, MAX_DRIFT = 0.6, 0.05, 0.05
MIN_NODES_PER_TIME = 3


def _verdict(found: dict[str, Any]) -> str:
    coverage, imbalance, symmetry = found["coverage"], found["imbalance"], found["symmetry"]
    if found["times"] == 1:
        return "Neither variant fits: all nodes share one time, so both are a plain mean."
    if found["nodes"] < MIN_NODES_PER_TIME * found["times"]:
        return (
            f"Neither variant fits yet: {found['nodes']} nodes have {found['times']} distinct "
            "times, so group them with --bin-width."
        )
    seen = f"a node's neighbours cover {coverage:.0%} of the times"
    if coverage >= MIN_COVERAGE and imbalance >= MIN_IMBALANCE:
        return f"STAMP fits: {seen}, and balancing them moves {imbalance:.0%} of the weight."
    if symmetry is None:
        flaw = "no edge has a gap that fits on both sides of its target"
    elif symmetry < MIN_SYMMETRY:
        flaw = f"connectivity differs between past and future (symmetry {symmetry:.2f})"
    elif (found["drift"] or 0) > MAX_DRIFT:
        flaw = f"feature means drift (time explains {found['drift']:.0%} of their variance)"
    elif found["one_sided"] < MIN_ONE_SIDED:
        flaw = f"only {found['one_sided']:.0%} of the edges are one-sided"
    else:
        features = "were not given" if found["drift"] is None else "hardly drift"
        return (
            f"STAMP-mag fits: connectivity is symmetric in time ({symmetry:.2f}), "
            f"{found['one_sided']:.0%} of the edges are one-sided, and features {features}."
        )
    reason = seen if coverage < MIN_COVERAGE else "the buckets are already balanced"
    return f"Neither variant fits: {reason}, and {flaw}."


def _draw(
    path: Path,
    verdict: str,
    times: Times,
    per_node: tuple[Tensor, Tensor],
    distance: Tensor | None,
    links: Connectivity,
) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 7.5), layout="constrained")
    figure.suptitle(verdict, wrap=True)
    coverage, imbalance, means, mirror = figure.subplots(2, 2).flat
    for axes, values in zip((coverage, imbalance), per_node, strict=True):
        axes.hist(values.numpy(), bins=20, range=(0, 1))
        axes.set_ylabel("nodes")
    coverage.set(title="Bucket coverage", xlabel="share of all times among a node's neighbours")
    imbalance.set(title="Bucket imbalance", xlabel="share of a node's weight that STAMP moves")

    means.set(title="Drift of feature means", xlabel="time")
    if distance is None:
        means.text(0.5, 0.5, "no features", ha="center", transform=means.transAxes)
    else:
        means.plot(times.values.numpy(), distance.numpy(), ".-", label="measured")
        chance = (1 / times.sizes - 1 / len(times.rank)).sqrt()
        means.plot(times.values.numpy(), chance.numpy(), "--", color="grey", label="by chance")
        means.set(ylabel="relative distance from the global mean", ylim=(0, None))
        means.legend()

    mirror.set(title="Symmetry of connectivity, for each time and gap")
    mirror.set(xlabel="edge density towards the past", ylabel="towards the future")
    sides = links.density.where(links.gap < 0, links.mirror)
    others = links.mirror.where(links.gap < 0, links.density)
    shown = links.paired & ((links.gap < 0) | (links.mirror == 0))
    area = 4 + 60 * links.edges[shown] / links.edges.max()
    mirror.scatter(sides[shown].numpy(), others[shown].numpy(), area.numpy(), alpha=0.5)
    # Linear up to just past a power of ten, so that no tick crowds the one at zero.
    linear, most = 1.01 * 10 ** int(links.density.min().log10().floor()), float(links.density.max())
    mirror.plot([0, most], [0, most], "--", color="grey", label="symmetric")
    mirror.set_xscale("symlog", linthresh=linear)
    mirror.set_yscale("symlog", linthresh=linear)
    mirror.legend()
    figure.savefig(path, dpi=110)


def diagnose(graph: TimedGraph, out: Path, bin_width: float | None = None) -> dict[str, Any]:
    """Measures `graph`, writes `out/diagnose.png`, and names the variant under `verdict`."""
    if graph.edge_index.shape[1] == 0:
        raise ValueError("the graph has no edges to diagnose")
    graph = graph.to("cpu")
    times = Times.of(graph.time, bin_width)
    coverage, imbalance = buckets(graph, times)
    explained, distance = drift(graph.x, times) if graph.x.numel() else (None, None)
    links = Connectivity.of(graph, times)
    found: dict[str, Any] = {
        "nodes": len(times.rank),
        "edges": graph.edge_index.shape[1],
        "times": len(times.values),
        "coverage": float(coverage.mean()),
        "imbalance": float(imbalance.mean()),
        "drift": explained,
        "symmetry": links.symmetry(),
        "one_sided": links.one_sided(),
    }
    verdict, path = _verdict(found), Path(out) / "diagnose.png"
    path.parent.mkdir(parents=True, exist_ok=True)
    _draw(path, verdict, times, (coverage, imbalance), distance, links)
    return {**found, "plot": str(path), "verdict": verdict}

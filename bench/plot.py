"""The summary plot: every op's speed-up over its fastest peer."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from bench.report import hardware
from bench.results import Results
from bench.scores import Summary, summarise

_BAR, _INK = "#7fb2dd", "#1f2a36"


def _rank(summary: Summary) -> float:
    return summary.ratio or summary.worst.ratio


def draw(results: Results, path: Path) -> bool:
    """One panel per device; False if there is no ratio to draw."""
    panels: dict[str, dict[str, Summary]] = {}
    scored = [summary for summary in summarise(results.rows) if summary.scores]
    for summary in sorted(scored, key=lambda s: -_rank(s)):
        # Of two page settings, the one with the lower ratio comes last and stays.
        panels.setdefault(summary.rows[0].device, {})[summary.name] = summary
    if not panels:
        return False
    height = 1.6 + 0.3 * max(map(len, panels.values()))
    figure = Figure(figsize=(8 * len(panels), height), layout="constrained")
    for i, (device, by_op) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), i)
        _panel(axes, sorted(by_op.values(), key=_rank))
        axes.set_title(hardware(results.machines[device]), fontsize=10, loc="left")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4).set(
        frame_on=False
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=150)
    return True


def _panel(axes: Axes, summaries: list[Summary]) -> None:
    ys = range(len(summaries))
    bars = [(summary.ratio or 1) - 1 for summary in summaries]
    axes.barh(ys, bars, 0.65, 1, color=_BAR, label="geometric mean")
    for complete, marker, label in (
        (True, ".", "one workload"),
        (False, "x", "some peers not run"),
    ):
        if points := [
            (s.ratio, y)
            for y, summary in enumerate(summaries)
            for s in summary.scores
            if s.complete == complete
        ]:
            axes.plot(*zip(*points, strict=True), marker, color=_INK, markersize=5, label=label)
    axes.plot([s.needed for s in summaries], ys, "|", color="#d1495b", ms=13, mew=2, label="target")
    for y, summary in enumerate(summaries):
        beside = axes.get_yaxis_transform()
        mean = f"{summary.ratio:.1f}x" if summary.ratio else ""
        axes.text(1.01, y, mean, va="center", weight="bold", transform=beside)
    axes.axvline(1, color=_INK, linewidth=0.8)
    axes.set_yticks(ys, [s.name for s in summaries], family="monospace")
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}x"))
    ours = [s.ours for summary in summaries for s in summary.scores]
    dtypes = sorted({row.dtype for row in ours})
    modes = sorted({"forward + backward" if row.backward else "forward" for row in ours})
    axes.set_xlabel(f"speed-up over the fastest peer ({', '.join(dtypes + modes)})")
    axes.grid(axis="x", alpha=0.25)
    axes.set_axisbelow(True)
    axes.tick_params(length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)

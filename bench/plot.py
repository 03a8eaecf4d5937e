"""The summary plot: every op's speed-up over its fastest peer."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from bench.report import hardware
from bench.results import Results
from bench.scores import Summary, summarise

_BAR, _INK = "#7fb2dd", "#1f2a36"


def draw(results: Results, path: Path) -> bool:
    """One panel per device; False if there is no ratio to draw."""
    panels: dict[str, dict[str, Summary]] = {}
    for summary in sorted((s for s in summarise(results.rows) if s.scores), key=lambda s: -s.ratio):
        # Of two page settings, the one with the lower ratio comes last and stays.
        panels.setdefault(summary.rows[0].device, {})[summary.rows[0].op] = summary
    if not panels:
        return False
    height = 1.6 + 0.3 * max(map(len, panels.values()))
    figure = Figure(figsize=(8 * len(panels), height), layout="constrained")
    for i, (device, by_op) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), i)
        _panel(axes, sorted(by_op.values(), key=lambda s: s.ratio))
        axes.set_title(hardware(results.machines[device]), fontsize=10, loc="left")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3).set(
        frame_on=False
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=150)
    return True


def _panel(axes: Axes, summaries: list[Summary]) -> None:
    ys = range(len(summaries))
    points = [(s.ratio, y) for y, summary in enumerate(summaries) for s in summary.scores]
    axes.barh(ys, [s.ratio - 1 for s in summaries], 0.65, 1, color=_BAR, label="geometric mean")
    axes.plot(*zip(*points, strict=True), ".", color=_INK, markersize=5, label="one workload")
    axes.plot([s.needed for s in summaries], ys, "|", color="#d1495b", ms=13, mew=2, label="target")
    for y, summary in enumerate(summaries):
        beside = axes.get_yaxis_transform()
        axes.text(1.01, y, f"{summary.ratio:.1f}x", va="center", weight="bold", transform=beside)
    axes.axvline(1, color=_INK, linewidth=0.8)
    axes.set_yticks(ys, [s.rows[0].op for s in summaries], family="monospace")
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

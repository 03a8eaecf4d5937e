"""Tables, as plain text or Markdown."""

from itertools import zip_longest
from statistics import geometric_mean
from textwrap import fill
from typing import Any

from tabulate import tabulate

from bench.results import OURS, Results, Row
from bench.scores import Summary, grouped, over_today, score, summarise, transfer_seconds

Line = dict[str, str]

_LEGEND = (
    "Times are medians, forward + backward unless marked; * is a single call. Ratio: the fastest "
    "peer's time over ours; a workload on which a peer was not run stays out of the mean. Over "
    "today: the same for what users write today. Floor: each input read and each output written "
    "once at the copy bandwidth. Error: the worst relative norm against float64, over outputs and "
    "gradients."
)
_THP_LEGEND = " THP: with THP_MEM_ALLOC_ENABLE=1, which speeds up the peers' allocations."
_TEXT_COLUMNS = ("op", "device", "workload", "candidate", "note", "verdict", "worst")


def render(results: Results, markdown: bool = False) -> str:
    def heading(text: str) -> str:
        return f"## {text}" if markdown else f"{text}\n{'=' * len(text)}"

    parts = [_machine(device, about, results.rows) for device, about in results.machines.items()]
    left_out = [
        r for r in results.rows if r.candidate == OURS and r.status in ("absent", "not run")
    ]
    cases = {row.case for row in left_out}
    timed = [row for row in results.rows if row.case not in cases]
    if timed:
        parts.append(fill(_LEGEND + _THP_LEGEND * any(r.huge_pages for r in timed), 100))
    for (status, note), rows in grouped(left_out, lambda r: (r.status, r.note)).items():
        names = ", ".join(dict.fromkeys(row.workload for row in rows))
        parts.append(f"{status.capitalize()}: {names} ({note}).")
    for (device, op), rows in sorted(grouped(timed, lambda r: (r.device, r.op)).items()):
        lines = [line for case in grouped(rows, lambda r: r.case).values() for line in _case(case)]
        parts += [heading(f"{op} on {device}"), _table(lines, markdown)]
        parts += [_conclusion(summary) for summary in summarise(rows) if summary.ratio]
    if timed:
        parts += [heading("Summary"), _table([*map(_summary, summarise(timed))], markdown)]
    if results.first_use:
        lines = [
            {k: v if isinstance(v, str) else _ms(v) for k, v in entry.items()}
            for entry in results.first_use
        ]
        parts += [heading("First use, in ms"), _table(lines, markdown)]
    return "\n\n".join(parts)


def compare(before: Results, after: Results, markdown: bool = False) -> str:
    """Our time and memory in two runs. Sizes may differ: `work` is the ratio of floor bytes."""

    def index(results: Results) -> dict[tuple[object, ...], tuple[Row, str]]:
        found: dict[tuple[object, ...], tuple[Row, str]] = {}
        for rows in grouped(results.rows, lambda r: r.key[:-1]).values():
            r, s = rows[0], score(rows)
            if r.seconds or r.fails_run:
                key = r.op, r.workload, r.device, r.dtype, r.backward, r.huge_pages
                found[key] = r, _times(s.ratio if s else None)
        return found

    runs, lines, changes = {"A": index(before), "B": index(after)}, [], []
    for key, (row, _) in (runs["A"] | runs["B"]).items():
        line = {"op": row.op, "device": _device(row), "workload": _workload(row)}
        for label, run in runs.items():
            line[f"{label} ms"] = _time(run[key][0]) if key in run else "not run"
            line[f"{label} ratio"] = run[key][1] if key in run else ""
        if all(key in run for run in runs.values()):
            a, b = runs["A"][key][0], runs["B"][key][0]
            if change := _quotient(b.seconds, a.seconds):
                changes.append(change)
            line["time B/A"] = _times(change)
            line["memory B/A"] = _times(_quotient(b.peak_bytes, a.peak_bytes))
            line["work B/A"] = _times(_quotient(b.floor_bytes, a.floor_bytes))
        lines.append(line)
    parts = [
        f"{label}: {_machine(device, about, results.rows)}"
        for label, results in (("A", before), ("B", after))
        for device, about in results.machines.items()
    ]
    parts.append(_table(lines, markdown))
    if changes:
        parts.append(f"Geometric mean of time B/A: {_times(geometric_mean(changes))}")
    return "\n\n".join(parts)


def hardware(about: dict[str, Any]) -> str:
    return about["gpu"] or f"{about['cpu']}, {about['threads']} threads, {about['simd']}"


def _machine(device: str, about: dict[str, Any], rows: list[Row]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in about["versions"].items())
    bandwidth = max((row.bandwidth or 0 for row in rows if row.device == device), default=0)
    copy = f"; copies at {_number(bandwidth / 1e9)} GB/s" if bandwidth else ""
    return f"{device}: {hardware(about)}{copy}; {versions}"


def _case(rows: list[Row]) -> list[Line]:
    """A line for each candidate, with the page settings side by side."""
    passes = grouped(rows, lambda r: r.huge_pages)
    lines = []
    for name, versions in grouped(rows, lambda r: r.candidate).items():
        first = versions[0]
        line = {"workload": "", "candidate": name}
        line |= {f"ms{_thp(row)}": _time(row) for row in versions}
        for row in versions:
            s = score(passes[row.huge_pages]) if name == OURS else None
            line[f"ratio{_thp(row)}"] = _times(s.ratio if s else None)
        line["over today"] = _times(over_today(rows)) if name == OURS else ""
        floor = transfer_seconds(first, first.floor_bytes) if name == OURS else None
        share = _quotient(floor, first.seconds)
        line["floor ms"] = _ms(floor)
        line["of floor"] = f"{share:.0%}" if share else ""
        line["E rows ms"] = _ms(transfer_seconds(first, first.row_bytes)) if name == OURS else ""
        line["peak MB"] = "" if first.peak_bytes is None else f"{first.peak_bytes / 1e6:,.1f}"
        line["error"] = next((f"{r.error:.0e}" for r in versions if r.error is not None), "")
        line["note"] = next((row.note for row in versions if row.note), "")
        lines.append(line)
    sizes = [f"{k}={v:,}" if isinstance(v, int) else v for k, v in rows[0].sizes.items()]
    labels = [_workload(rows[0]), *(" ".join(sizes[i : i + 2]) for i in range(0, len(sizes), 2))]
    return [{**(line or {}), "workload": label or ""} for line, label in zip_longest(lines, labels)]


def _conclusion(summary: Summary) -> str:
    mean = f"Geometric mean of {summary.name}{_thp(summary.rows[0])}: {_times(summary.ratio)}"
    return f"{mean} against a target of {summary.needed:g}x: {summary.verdict}."


def _summary(summary: Summary) -> Line:
    line = {"op": summary.name, "device": _device(summary.rows[0]), "verdict": summary.verdict}
    if summary.scores:
        line |= {
            "mean ratio": _times(summary.ratio),
            "needed": f"{summary.needed:g}x",
            "worst": f"{_times(summary.worst.ratio)} {summary.worst.ours.workload}",
            "over today": _times(summary.over_today),
            "less memory": _times(summary.memory_ratio),
            "memory needed": _times(summary.memory_needed),
            "workloads in the mean": f"{len(summary.counted)} of {len(summary.scores)}",
        }
    return line


def _table(lines: list[Line], markdown: bool) -> str:
    """Leaves out columns that are empty."""
    names = dict.fromkeys(name for line in sorted(lines, key=len, reverse=True) for name in line)
    columns = [name for name in names if any(line.get(name) for line in lines)]
    return tabulate(
        [[line.get(name, "") for name in columns] for line in lines],
        columns,
        "pipe" if markdown else "simple",
        disable_numparse=True,
        colalign=["left" if name in _TEXT_COLUMNS else "right" for name in columns],
    )


def _workload(row: Row) -> str:
    marks = (
        f"x{row.scale:g}" * (row.scale != 1),
        row.dtype * (row.dtype != "float32"),
        "forward" * (not row.backward),
    )
    return " ".join(filter(None, (row.workload, *marks)))


def _thp(row: Row) -> str:
    return " THP" if row.huge_pages else ""


def _device(row: Row) -> str:
    return row.device + _thp(row)


def _time(row: Row) -> str:
    if not row.seconds:
        return row.status
    return _ms(row.seconds) + "*" * (row.rounds == 1)


def _quotient(a: float | None, b: float | None) -> float | None:
    return a / b if a and b else None


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _ms(seconds: float | None) -> str:
    return _number(seconds * 1e3) if seconds else ""


def _times(ratio: float | None) -> str:
    return f"{ratio:.2f}x" if ratio else ""

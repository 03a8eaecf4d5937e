"""The saved form of a run."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

OURS, TODAY = "ours", "what users write today"


@dataclass
class Row:
    """One candidate on one workload."""

    op: str
    workload: str
    scale: float
    device: str
    dtype: str
    backward: bool
    huge_pages: bool
    candidate: str
    target: dict[str, Any]
    # Timed: ok or inaccurate (a peer). Not timed: wrong (ours), failed, crashed, not installed,
    # unsupported, out of memory, not run or absent.
    status: str = "ok"
    note: str = ""
    sizes: dict[str, int | str] = field(default_factory=dict)
    seconds: float | None = None  # median
    spread: float | None = None  # interquartile range, in seconds
    rounds: int = 0
    peak_bytes: int | None = None
    error: float | None = None  # against float64: the worst relative norm of outputs and gradients
    bandwidth: float | None = None  # bytes per second
    floor_bytes: int = 0
    row_bytes: int = 0

    @property
    def case(self) -> tuple[object, ...]:
        return self.op, self.workload, self.scale, self.device, self.dtype, self.backward

    @property
    def key(self) -> tuple[object, ...]:
        return *self.case, self.huge_pages, self.candidate

    @property
    def is_peer(self) -> bool:
        return self.candidate not in (OURS, TODAY)

    @property
    def fails_run(self) -> bool:
        return self.candidate == OURS and self.status not in ("ok", "not run", "absent")


@dataclass
class Results:
    machines: dict[str, dict[str, Any]] = field(default_factory=dict)  # by device
    rows: list[Row] = field(default_factory=list)
    first_use: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def load(cls, *paths: Path) -> "Results":
        """Merges saved runs. A later file replaces all that an earlier one has on the same case."""
        merged = cls()
        for path in paths:
            try:
                saved = json.loads(path.read_text())
                rows = [Row(**row) for row in saved["rows"]]
                machines, first_use = saved["machines"], saved["first_use"]
            except (OSError, ValueError, KeyError, TypeError) as error:
                raise ValueError(f"cannot read {path} as a saved run: {error!r}") from error
            for device, new in machines.items():
                old = merged.machines.get(device, new)
                if (old["gpu"] or old["cpu"]) != (new["gpu"] or new["cpu"]):
                    raise ValueError(f"{path} is from other hardware; use compare")
            merged.machines |= machines
            held = {row.case for row in merged.rows}
            fresh = {row.case for row in rows if row.seconds or row.fails_run}
            merged.rows = [row for row in merged.rows if row.case not in fresh]
            merged.rows += [row for row in rows if row.case in fresh or row.case not in held]
            merged.first_use += first_use
        return merged

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        saved = {**vars(self), "rows": [vars(row) for row in self.rows]}
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps(saved))
        partial.replace(path)

"""What to run. The command line hands this to each worker process through the environment."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

ROOT = Path(__file__).parent.parent
RESTART = 75  # the exit status of a worker that asks for a fresh process to go on in
_VARIABLE = "SILD_BENCH_SETTINGS"


@dataclass(frozen=True)
class Settings:
    out: str = "bench-results/pytest.json"
    device: str = "cpu"
    full: bool = False
    ops: list[str] = field(default_factory=list)
    workloads: list[str] = field(default_factory=list)
    shape: dict[str, int | str] = field(default_factory=dict)
    graph: str | None = None
    data: str | None = field(default_factory=lambda: os.environ.get("SILD_DATA"))
    seed: int | None = None  # set for a wide run
    cases: int = 4
    scale: float = 1.0
    dtype: str | None = None
    forward_only: bool = False
    ours_only: bool = False
    peers: bool = True  # False in a pass that is there only for what users write today
    compile: str = "few"
    seconds: float = 0.15
    memory_gb: float | None = None
    jobs: int = 1  # workers side by side
    worker: int = 0  # which of them this is
    lock: str | None = None  # the file that they hold to take their turns

    def environment(self) -> dict[str, str]:
        """For a worker. It is a pytest process, but not part of any test run that started it."""
        callers = ("PYTEST_ADDOPTS", "PYTEST_XDIST")  # Under xdist, pytest-benchmark times nothing.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(callers)}
        return inherited | {_VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def inherited(cls) -> "Settings | None":
        text = os.environ.get(_VARIABLE)
        return cls(**json.loads(text)) if text else None

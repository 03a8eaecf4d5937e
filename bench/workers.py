"""Runs the benchmarks in child processes, which a peer can crash without ending the run."""

import subprocess
import sys
from pathlib import Path

from bench.results import Results
from bench.settings import RESTART, ROOT, Settings

_PYTEST = (
    *(sys.executable, "-m", "pytest", "bench/test_ops.py", "-qs", "-rN", "--tb=short"),
    *("-o", "addopts=", "-o", "filterwarnings=ignore", "-p", "no:cacheprovider"),
)


def run(settings: Settings, huge_pages: bool) -> None:
    """Adds one pass to `settings.out`. Torch reads its page setting once, as it starts."""
    environment = settings.environment()
    environment.pop("THP_MEM_ALLOC_ENABLE", None)
    if huge_pages:
        environment["THP_MEM_ALLOC_ENABLE"] = "1"
    print(f"{settings.device}{', THP_MEM_ALLOC_ENABLE=1' if huge_pages else ''}", file=sys.stderr)
    path, resumed = Path(settings.out), False
    while True:
        done = len(Results.load(path).rows)
        worker = subprocess.run(
            _PYTEST, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True, check=False
        )
        rows = Results.load(path).rows[done:]
        if rows and rows[-1].status == "crashed":
            print(f"  {rows[-1].op}, {rows[-1].candidate}: crashed; going on", file=sys.stderr)
            resumed = True
        elif rows and worker.returncode == RESTART:
            resumed = True
        elif worker.returncode in (0, 1) and (rows or resumed):  # 1: a row has the failure
            return
        else:
            raise RuntimeError(f"the benchmark process failed:\n{worker.stdout[-2000:]}")

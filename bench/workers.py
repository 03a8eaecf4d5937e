"""Runs the benchmarks in child processes, which a peer can crash without ending the run."""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

import psutil
from filelock import FileLock

from bench import turns
from bench.results import Results
from bench.settings import RESTART, ROOT, Settings

_PYTEST = (
    *(sys.executable, "-m", "pytest", "bench/test_ops.py", "-qs", "-rN", "--tb=short"),
    *("-o", "addopts=", "-o", "filterwarnings=ignore", "-p", "no:cacheprovider"),
)
# Workers that compete for memory can fail in any of these ways.
_RETRIED = ("out of memory", "failed", "crashed")
_SAVE_SECONDS = 5


def run(settings: Settings, huge_pages: bool) -> None:
    """Adds one pass to `settings.out`."""
    print(f"{settings.device}{', THP_MEM_ALLOC_ENABLE=1' if huge_pages else ''}", file=sys.stderr)
    if settings.jobs == 1 or not _side_by_side(settings, huge_pages):
        _work(replace(settings, jobs=1), huge_pages)


def _side_by_side(settings: Settings, huge_pages: bool) -> bool:
    """False if it left rows for a worker that has the device to itself."""
    path = Path(settings.out)
    earlier = Results.load(path)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(settings.jobs) as pool:
        parts = [Path(folder, f"{worker}.json") for worker in range(settings.jobs)]
        running = set()
        for worker, part in enumerate(parts):
            earlier.save(part)
            own = replace(settings, out=str(part), worker=worker, lock=f"{folder}/lock")
            running.add(pool.submit(_work, own, huge_pages))
        while running:
            finished, running = wait(running, _SAVE_SECONDS)
            saved = [Results.load(part) for part in parts]
            rows = [row for each in saved for row in each.rows[len(earlier.rows) :]]
            kept = [row for row in rows if row.status not in _RETRIED]
            machines = {key: value for each in saved for key, value in each.machines.items()}
            replace(earlier, machines=machines, rows=earlier.rows + kept).save(path)
            for worker_done in finished:
                worker_done.result()
    return len(kept) == len(rows)


def _work(settings: Settings, huge_pages: bool) -> None:
    """Torch reads its page setting once, as it starts."""
    environment = settings.environment()
    environment.pop("THP_MEM_ALLOC_ENABLE", None)
    if huge_pages:
        environment["THP_MEM_ALLOC_ENABLE"] = "1"
    path, resumed = Path(settings.out), settings.jobs > 1  # Its share may be empty.
    while True:
        done = len(Results.load(path).rows)
        worker = subprocess.run(
            _PYTEST, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True, check=False
        )
        if settings.lock:  # It may have died in its turn.
            with FileLock(settings.lock):
                turns.resume(psutil.Process().children(recursive=True))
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

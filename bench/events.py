"""Whether training costs what the events cost, and not snapshots x nodes. On the CPU.

python -m bench.events cuts FILE day month [flags of `sild train`]   start to exit, for each cut
python -m bench.events idle                                  an epoch, with more and more idle nodes
python -m bench.events large [--events E --nodes N --days T]         a generated log
python -m bench.events write FILE [--events E --nodes N --days T]    only write that log
"""

import argparse
import dataclasses
import itertools
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

START, DAY = 1_704_067_200, 86_400  # 2024-01-01
_EVENTS_OF_A_PAIR = 3  # on average


def write_log(path: Path, events: int, nodes: int, days: int) -> Path:
    """A CSV or Parquet file of events between heavy-tailed nodes, whose pairs meet again."""
    import polars as pl

    rng = np.random.default_rng(0)
    pairs = (rng.random((2, events // _EVENTS_OF_A_PAIR)) ** 2 * nodes).astype(np.int32)
    source, target = rng.permutation(nodes)[pairs[:, rng.integers(pairs.shape[1], size=events)]]
    when = START + np.sort(rng.integers(days * DAY, size=events))
    log = pl.DataFrame({"src": source, "dst": target, "time": when})
    (log.write_parquet if path.suffix == ".parquet" else log.write_csv)(path)
    return path


def run_sild(*arguments: str | Path) -> str:
    """Runs the command on the CPU, and says what it cost from start to exit."""
    start, command = time.perf_counter(), [sys.executable, "-m", "sild", *arguments, "--device=cpu"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as job:
        errors = job.stderr.read().decode() if job.stderr else ""
        _, status, usage = os.wait4(job.pid, 0)
    if status:
        raise RuntimeError(errors[-2000:])
    seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return f"{seconds:.1f} s ({cpu:.1f} s of CPU), {usage.ru_maxrss * 1024 / 1e9:.2f} GB"


def cuts(file: str, periods: list[str], flags: list[str]) -> None:
    for every in periods:
        with tempfile.TemporaryDirectory() as out:
            cost = run_sild("train", "--edges", file, "--every", every, "--out", out, *flags)
            print(f"{Path(file).name} by {every}: {cost}, {_epochs(Path(out))} epochs", flush=True)


def _epochs(run: Path) -> int:
    return len(json.loads((run / "metrics.json").read_text())["curves"]["loss"])


def _epoch_seconds(data: Any, epochs: int) -> list[float]:
    """Of each epoch but the first, with its validation."""
    import sild

    ends: list[float] = []
    sild.train(
        data,
        device="cpu",
        progress_bar=False,
        on_epoch=lambda _: ends.append(time.perf_counter()),
        epochs=epochs,
        patience=epochs,
    )
    return [later - earlier for earlier, later in itertools.pairwise(ends)]


def _load(events: int, nodes: int, days: int, train_for: str) -> Any:
    import sild

    with tempfile.TemporaryDirectory() as folder:
        log = write_log(Path(folder, "log.parquet"), events, nodes, days)
        data = sild.from_files(log, every="day", bipartite=False)
    data.source.defaults["train_for"] = train_for
    return data


def idle(events: int, nodes: int, days: int, train_for: str) -> None:
    data = _load(events, nodes, days, train_for)
    for factor in (1, 10):
        x = data.graph.x.new_zeros(factor * data.graph.num_nodes, 0)
        graph, source = (
            dataclasses.replace(data.graph, x=x),
            dataclasses.replace(data.source, ids=None),
        )
        seconds = _epoch_seconds(dataclasses.replace(data, graph=graph, source=source), epochs=6)
        print(f"{len(x):,} nodes: an epoch takes {statistics.median(seconds):.3f} s", flush=True)


def large(events: int, nodes: int, days: int, train_for: str) -> None:
    start = time.perf_counter()
    data = _load(events, nodes, days, train_for)
    print(f"{events:,} events: written and read in {time.perf_counter() - start:.0f} s", flush=True)
    (epoch,) = _epoch_seconds(data, epochs=2)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    total = time.perf_counter() - start
    print(
        f"an epoch takes {epoch:.1f} s; two and the test, {total:.0f} s in all; peak {peak:.2f} GB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("what", choices=("cuts", "idle", "large", "write"))
    parser.add_argument("words", nargs="*", help="the file, and for `cuts` the periods")
    for name in ("events", "nodes", "days"):
        parser.add_argument(f"--{name}", type=int)
    parser.add_argument("--train-for", choices=("rank", "auc"), default="rank")
    given, flags = parser.parse_known_args()
    events, nodes = (90_000, 30_000) if given.what == "idle" else (10**7, 10**6)
    sizes = given.events or events, given.nodes or nodes, given.days or 365
    if len(given.words) < {"cuts": 2, "write": 1}.get(given.what, 0) or (
        flags and given.what != "cuts"
    ):
        parser.error(f"these arguments do not suit `{given.what}`")
    if given.what == "cuts":
        cuts(given.words[0], given.words[1:], [*flags, f"--train-for={given.train_for}"])
    elif given.what == "write":
        write_log(Path(given.words[0]), *sizes)
    else:
        (idle if given.what == "idle" else large)(*sizes, given.train_for)


if __name__ == "__main__":
    main()

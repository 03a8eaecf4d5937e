"""Top-10 lists on generated logs. On the CPU.

python -m bench.lists tastes   how good they are where users fall into taste groups
python -m bench.lists hubs     how long they take for every node of a graph with hubs
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from bench.events import DAY, START, run_sild
from sild.cli import main as sild

_USERS, _TASTES, _ITEMS_OF_A_TASTE, _PURCHASES, _WEEKS = 2000, 12, 100, 30_000, 20
_NODES, _EVENTS, _COMMUNITY, _HUBS = 100_000, 1_000_000, 200, 5
_INSIDE = 0.8  # the share of events within a user's taste, or a node's community
_TO_HUBS = 0.15


def _draw(rng: np.random.Generator, weight: np.ndarray, count: int) -> np.ndarray:
    return rng.choice(len(weight), count, p=weight / weight.sum())


def taste_log(rng: np.random.Generator) -> pl.DataFrame:
    """Within a taste, an item's popularity follows a power law."""
    user = _draw(rng, rng.lognormal(0, 0.7, _USERS), _PURCHASES)
    is_own = rng.random(_PURCHASES) < _INSIDE
    taste = np.where(is_own, user % _TASTES, rng.integers(_TASTES, size=_PURCHASES))
    item = _draw(rng, (np.arange(_ITEMS_OF_A_TASTE) + 3) ** -0.8, _PURCHASES) * _TASTES + taste
    when = START + rng.integers(_WEEKS * 7 * DAY, size=_PURCHASES)
    return pl.DataFrame({"user": user, "item": item, "time": when})


def hub_log(rng: np.random.Generator) -> pl.DataFrame:
    """A year of events among heavy-tailed nodes, each of which has at least one."""
    weight = rng.pareto(2, _NODES) + 1
    source = np.concatenate([np.arange(_NODES), _draw(rng, weight, _EVENTS - _NODES)])
    near = source - source % _COMMUNITY + rng.integers(_COMMUNITY, size=_EVENTS)
    target = np.where(rng.random(_EVENTS) < _INSIDE, near, _draw(rng, weight, _EVENTS))
    target = np.where(rng.random(_EVENTS) < _TO_HUBS, rng.integers(_HUBS, size=_EVENTS), target)
    when = START + rng.integers(364 * DAY, size=_EVENTS)
    return pl.DataFrame({"src": source, "dst": target, "time": when})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=("tastes", "hubs"))
    what, rng = parser.parse_args().what, np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        log, run, lists = (Path(folder, name) for name in ("log.parquet", "run", "top.csv"))
        train = ["train", f"--edges={log}", "--every=week", f"--out={run}"]
        (taste_log if what == "tastes" else hub_log)(rng).write_parquet(log)
        if what == "tastes":
            sild([*train, "--seeds=3", "--device=cpu"])
        else:
            print("training for three epochs:", run_sild(*train, "--epochs=3"), flush=True)
            cost = run_sild("predict", run, "--top=10", "--out", lists)
            print(f"{len(pl.read_csv(lists)):,} rows of lists: {cost}")


if __name__ == "__main__":
    main()

"""Runs the tables' cells over several seeds, one saved result at a time, and prints the tables."""

import dataclasses
import fnmatch
import functools
import hashlib
import itertools
import json
import statistics
import sys
from pathlib import Path
from typing import Any

import torch

from .. import stamp
from ..atomic import write_json
from ..datasets.catalogue import DATASETS, default_path, load
from ..settings import EARLIER, Settings
from ..stamp.models import FIRST
from ..tasks.metrics import mean_and_deviation
from ..training.stored import read_json
from ..training.train import train
from .tables import TABLES, Table
from .whole_sequence import train_leaking

_CONDITIONS = ("negatives", "whole_sequence")  # what a row may change beside the settings


def _recipe(table: Table, column: str, row: str, seed: int) -> dict[str, Any]:
    """All that decides a cell's result. Cells with the same recipe share it."""
    dataset, _, detail = column.partition(":")
    if detail in FIRST:
        return {"dataset": dataset, "model": row, "first": detail, "seed": seed}
    changes: dict[str, Any] = DATASETS[dataset].defaults | table.rows[row] | {"seed": seed}
    history = changes.pop("history", Settings(**DATASETS[dataset].defaults).window - 1)
    conditions = {name: changes.pop(name) for name in _CONDITIONS if name in changes}
    settings = dataclasses.asdict(Settings(**changes))
    return {
        "dataset": dataset,
        "shift": float(detail or 0),
        "history": history,
        "settings": settings,
    } | conditions


def _key(recipe: dict[str, Any]) -> str:
    """A setting that is newer than a saved recipe counts as having its earlier value."""
    if "settings" in recipe:
        recipe = recipe | {"settings": dataclasses.asdict(Settings(**EARLIER | recipe["settings"]))}
    digest = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()
    return f"{recipe['dataset']}-{digest[:12]}"


def _saved(out: Path) -> dict[str, dict[str, Any]]:
    results = map(read_json, out.glob("*-*.json"))
    return {_key(each["recipe"]): each["metrics"] for each in results if "recipe" in each}


def _cells(table: Table, patterns: list[str]) -> list[tuple[str, str]]:
    cells = itertools.product(table.columns, table.rows)
    return [cell for cell in cells if any(fnmatch.fnmatch("/".join(cell), p) for p in patterns)]


def _train(data: Any, recipe: dict[str, Any], device: torch.device | None) -> dict[str, Any]:
    settings = Settings(**recipe["settings"])
    if "negatives" in recipe:
        data = dataclasses.replace(data, negatives=recipe["negatives"])
    if recipe.get("whole_sequence"):
        return train_leaking(data, settings, device)
    return train(data, settings, device=device)


def run(
    out: Path, root: Path, patterns: list[str], seeds: int | None, device: torch.device
) -> None:
    """Seed by seed, so that an interrupted run has touched as many cells as it could."""
    if not (cells := [(table, *cell) for table in TABLES for cell in _cells(table, patterns)]):
        raise ValueError(f"no cell matches {' '.join(patterns)}: cells are named COLUMN/ROW")
    out.mkdir(parents=True, exist_ok=True)
    load_once, done, missing = functools.lru_cache(maxsize=1)(load), set(_saved(out)), set()
    most = seeds or max(table.seeds for table in TABLES)
    for seed, (table, column, row) in itertools.product(range(most), cells):
        recipe = _recipe(table, column, row, seed)
        dataset, key = recipe["dataset"], _key(recipe)
        if key in done or dataset in missing or seed >= (seeds or table.seeds):
            continue
        print(f"{column}/{row}, seed {seed}", file=sys.stderr)
        path = default_path(dataset, root)
        try:
            if "first" in recipe:
                graph = stamp.load(dataset, path, seed).to(device)
                metrics: dict[str, Any] = stamp.fit(graph, row, recipe["first"], seed)
            else:
                data = load_once(dataset, path, recipe["shift"], recipe["history"])
                metrics = _train(data, recipe, device)
        except (FileNotFoundError, ModuleNotFoundError) as error:
            print(f"skipping {dataset}: {error}", file=sys.stderr)
            missing.add(dataset)
            continue
        write_json(out / f"{key}.json", {"recipe": recipe, "metrics": metrics})
        done.add(key)


def _scores(table: Table, metrics: dict[str, Any]) -> dict[str, float]:
    """A run's test score under the name "model", and each untrained predictor's, in percent."""
    parts = metrics["by_snapshot"] if table.by_snapshot else [metrics]
    each = [{"model": p["test"]} | p["untrained"] for p in parts if p["test"] is not None]
    return {name: 100 * statistics.mean(part[name] for part in each) for name in each[0]}


def _markdown(table: Table, saved: dict[str, dict[str, Any]], seeds: int) -> str:
    lines: dict[str, dict[str, str]] = {row: {} for row in table.rows}
    for (number, column), row in itertools.product(enumerate(table.columns), table.rows):
        keys = (_key(_recipe(table, column, row, seed)) for seed in range(seeds))
        runs = [_scores(table, saved[key]) for key in keys if key in saved]
        text = mean_and_deviation([each.pop("model") for each in runs], 1) if runs else "not run"
        text += f" (n={len(runs)})" if 0 < len(runs) < seeds else ""
        paper = table.paper[row][number] if row in table.paper else None
        lines[row][column] = text + (f" [{paper:.1f}]" if paper else "")
        for name in runs[0] if runs and "negatives" not in table.rows[row] else ():
            score = statistics.mean(each[name] for each in runs)
            lines.setdefault(f"untrained: {name}", {}).setdefault(column, f"{score:.1f}")
    rows = [["", *table.columns], ["---"] * (len(table.columns) + 1)]
    rows += [[row, *(cells.get(c, "") for c in table.columns)] for row, cells in lines.items()]
    return f"### {table.title}\n\n" + "\n".join(f"| {' | '.join(row)} |" for row in rows)


def report(out: Path, patterns: list[str], seeds: int | None) -> str:
    """Markdown tables in percent: mean ± standard deviation, and the paper's in brackets."""
    saved = _saved(out)
    return "\n\n".join(
        _markdown(table, saved, seeds or table.seeds) for table in TABLES if _cells(table, patterns)
    )

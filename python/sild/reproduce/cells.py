"""Runs the tables' cells over several seeds, one saved result at a time, and prints the tables."""

import dataclasses
import fnmatch
import functools
import hashlib
import json
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from .. import stamp
from ..atomic import write_json
from ..datasets import catalogue
from ..settings import Settings
from ..training.loop import train
from ..training.stored import read_json
from .tables import SILD_TABLES, Table


def _stamp_table(title: str, columns: dict[str, tuple[str, ...]]) -> Table:
    names = tuple(f"{dataset}:{first}" for dataset, firsts in columns.items() for first in firsts)
    keys = [(name.partition(":")[0], name.partition(":")[2]) for name in names]
    paper = {
        model: tuple((value := stamp.PAPER.get((d, model, f))) and 100 * value for d, f in keys)
        for model in stamp.MODELS
    }
    return Table(title, names, {model: {} for model in stamp.MODELS}, paper)


TABLES = (
    *SILD_TABLES,
    _stamp_table(
        "STAMP's synthetic benchmarks: test accuracy",
        {"aggregation-skew": ("plain", "stamp"), "boundary-asymmetry": ("plain", "mag")},
    ),
    _stamp_table("STAMP on PubMed: test accuracy", {"pubmed": stamp.FIRST}),
)


@dataclasses.dataclass(frozen=True)
class _Cell:
    table: Table
    column: str
    row: str

    def recipe(self, seed: int) -> dict[str, Any]:
        """All that decides the result. Cells with the same recipe share it."""
        dataset, _, detail = self.column.partition(":")
        if detail in stamp.FIRST:
            return {"dataset": dataset, "model": self.row, "first": detail, "seed": seed}
        changes: dict[str, Any] = catalogue.DEFAULTS[dataset] | self.table.rows[self.row]
        history = changes.pop("history", Settings(**catalogue.DEFAULTS[dataset]).window - 1)
        settings = dataclasses.asdict(Settings(**changes, seed=seed))
        return {
            "dataset": dataset,
            "shift": float(detail or 0),
            "history": history,
            "settings": settings,
        }


def _key(recipe: dict[str, Any]) -> str:
    """A setting that is newer than a saved recipe counts as having its default."""
    if "settings" in recipe:
        recipe = recipe | {"settings": dataclasses.asdict(Settings(**recipe["settings"]))}
    digest = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()
    return f"{recipe['dataset']}-{digest[:12]}"


def _saved(out: Path) -> dict[str, dict[str, Any]]:
    results = map(read_json, out.glob("*-*.json"))
    return {_key(each["recipe"]): each["metrics"] for each in results if "recipe" in each}


def _cells(patterns: list[str]) -> Iterator[_Cell]:
    for table in TABLES:
        for column in table.columns:
            for row in table.rows:
                if any(fnmatch.fnmatch(f"{column}/{row}", pattern) for pattern in patterns):
                    yield _Cell(table, column, row)


def run(out: Path, folder: Path, patterns: list[str], seeds: int, device: torch.device) -> None:
    """Seed by seed, so that an interrupted run has touched as many cells as it could."""
    if not (cells := list(_cells(patterns))):
        raise ValueError(f"no cell matches {' '.join(patterns)}: cells are named COLUMN/ROW")
    out.mkdir(parents=True, exist_ok=True)
    load, missing = functools.lru_cache(maxsize=1)(catalogue.load), set()
    done = set(_saved(out))
    for seed in range(seeds):
        for cell in cells:
            recipe = cell.recipe(seed)
            dataset, key = recipe["dataset"], _key(recipe)
            if key in done or dataset in missing:
                continue
            print(f"{cell.column}/{cell.row}, seed {seed}", file=sys.stderr)
            place = folder / ("pubmed" if dataset == "pubmed" else "collab")
            try:
                if "first" in recipe:
                    graph = stamp.load(dataset, place, seed).to(device)
                    metrics = stamp.fit(graph, recipe["model"], recipe["first"], seed)
                else:
                    data = load(dataset, place, recipe["shift"], recipe["history"])
                    metrics = train(data, Settings(**recipe["settings"]), device=device)
            except FileNotFoundError as error:
                print(f"skipping {dataset}: {error}", file=sys.stderr)
                missing.add(dataset)
                continue
            write_json(out / f"{key}.json", {"recipe": recipe, "metrics": metrics})
            done.add(key)


def _summary(scores: list[float], seeds: int) -> str:
    if not scores:
        return "not run"
    spread = f" ± {100 * statistics.stdev(scores):.1f}" if len(scores) > 1 else ""
    count = f" (n={len(scores)})" if len(scores) < seeds else ""
    return f"{100 * statistics.mean(scores):.1f}{spread}{count}"


def report(out: Path, patterns: list[str], seeds: int) -> str:
    """Markdown tables in percent: mean ± standard deviation, and the paper's in brackets."""
    texts, saved, wanted = [], _saved(out), [cell.table for cell in _cells(patterns)]
    for table in (table for table in TABLES if table in wanted):
        lines: dict[str, dict[str, str]] = {row: {} for row in table.rows}
        for number, column in enumerate(table.columns):
            for row in table.rows:
                keys = (_key(_Cell(table, column, row).recipe(seed)) for seed in range(seeds))
                runs = [saved[key] for key in keys if key in saved]
                paper = table.paper[row][number] if row in table.paper else None
                text = _summary([each["test"] for each in runs], seeds)
                lines[row][column] = text + (f" [{paper:.1f}]" if paper else "")
                for name in runs[0]["untrained"] if runs else ():
                    score = statistics.mean(each["untrained"][name] for each in runs)
                    lines.setdefault(f"untrained: {name}", {}).setdefault(
                        column, f"{100 * score:.1f}"
                    )
        rows = [["", *table.columns], ["---"] * (len(table.columns) + 1)]
        rows += [[row, *(cells.get(c, "") for c in table.columns)] for row, cells in lines.items()]
        texts.append(f"### {table.title}\n\n" + "\n".join(f"| {' | '.join(row)} |" for row in rows))
    return "\n\n".join(texts)

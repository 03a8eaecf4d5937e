"""What each `sild` command does. Each imports torch or polars only when it runs."""

import dataclasses
import json
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..datasets import catalogue
from ..settings import PAPER, EdgeOptions, Settings

_EDGE_FLAGS = [field.name for field in dataclasses.fields(EdgeOptions)]
_NODE_FILES = ("features", "source_features", "target_features", "node_times")
_SPLIT_FLAGS = ("labels", "label_time", "unlabelled", "val_snapshots", "test_snapshots")
_FILE_FLAGS = (*_EDGE_FLAGS, *_NODE_FILES, *_SPLIT_FLAGS)


def _given(arguments: Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _refuse(arguments: Namespace, names: Iterable[str], reason: str) -> None:
    for name in _given(arguments, names):
        raise ValueError(f"--{name.replace('_', '-')} {reason}")


def _tell(notes: list[str]) -> None:
    for note in notes:
        print(f"note: {note}", file=sys.stderr)


def _rows(metrics: dict[str, Any]) -> dict[str, float]:
    rows = {"validation": metrics["val"], "test": metrics["test"]}
    rows |= {f"  untrained: {name}": score for name, score in metrics["untrained"].items()}
    if "unshifted" in metrics:
        rows["test without the shift"] = metrics["unshifted"]["test"]
    if (new := metrics.get("new_links")) and new["test"] is not None:
        rows["test, links never seen before"] = new["test"]
        rows["  best untrained"] = max(new["untrained"].values())
    return rows


def _print_scores(results: list[dict[str, Any]]) -> None:
    from ..tasks.metrics import mean_and_deviation

    rows = [_rows(metrics) for metrics in results]
    width = max(map(len, rows[0]))
    seeds = f", mean ± deviation of {len(results)} seeds" if len(results) > 1 else ""
    print(f"{'':{width}}  {results[0]['metric']}{seeds}")
    for name in rows[0]:
        print(f"{name:{width}}  {mean_and_deviation([each[name] for each in rows], 4)}")
    if (links := results[0].get("test_links")) and links["scored"] < links["all"]:
        print(
            f"{links['all'] - links['scored']:,} of {links['all']:,} test links are not scored: "
            "they are loops, or involve a node with no earlier link"
        )


def _load(arguments: Namespace, history: int) -> Any:
    if arguments.edges is not None:
        from ..files.load import from_files

        _refuse(arguments, ("data", "shift"), "goes with --dataset, not with --edges")
        given = _given(arguments, (*_FILE_FLAGS, "negatives"))
        return from_files(arguments.edges, history=history, **given)
    _refuse(arguments, _FILE_FLAGS, "needs --edges")
    name = arguments.dataset or "node-synthetic-small"
    if "path" not in catalogue.DATASETS[name].takes:
        _refuse(arguments, ["data"], "needs a --dataset that is read from files")
    if "shift" not in catalogue.DATASETS[name].takes:
        _refuse(arguments, ["shift"], "is only for the synthetic data sets")
    data = catalogue.load(name, arguments.data, history=history, **_given(arguments, ["shift"]))
    if getattr(data, "published", True):
        _refuse(arguments, ["negatives"], "is for link prediction with no published pairs")
    return dataclasses.replace(data, **_given(arguments, ["negatives"]))


def train(arguments: Namespace) -> None:
    from ..graphs.shards import rank_and_world
    from ..training.runs import default_folder
    from ..training.train import train_seeds

    chosen = _given(arguments, (field.name for field in dataclasses.fields(Settings)))
    data, speaks = _load(arguments, Settings(**chosen).window - 1), rank_and_world()[0] == 0
    settings = Settings(**data.source.defaults | (PAPER if arguments.paper else {}) | chosen)
    _tell(data.source.notes if speaks else [])
    out = Path(arguments.out or default_folder(data, settings))
    flags = {"overwrite": arguments.overwrite, "cuda_graph": not arguments.no_cuda_graph}
    results = train_seeds(data, settings, out, arguments.seeds, device=arguments.device, **flags)
    if speaks:
        _print_scores(results)
        print(f"saved in {out}")


def predict(arguments: Namespace) -> None:
    from ..files.edges import read_pairs
    from ..files.write import check_output, write_table
    from ..predict import Predictor
    from ..training.runs import RUN_FILES

    newer = _given(arguments, ("edges", *_NODE_FILES))
    if arguments.out is not None:
        given = (arguments.pairs, *newer.values())
        paths = [p for each in given if each for p in (each if isinstance(each, list) else [each])]
        check_output(arguments.out, paths + [Path(arguments.folder, name) for name in RUN_FILES])
    if arguments.edges is None:
        _refuse(arguments, ("allow_gap", "date_format"), "goes with --edges")
    newer |= _given(arguments, ("allow_gap", "date_format"))
    predictor = Predictor(arguments.folder, device=arguments.device, **newer)
    _tell(predictor.source.notes)
    with warnings.catch_warnings(record=True) as unknown:
        warnings.simplefilter("always", UserWarning)
        if predictor.task == "nodes":
            _refuse(arguments, ("pairs", "top", "nodes"), "is for a run that predicts links")
            table = predictor.classes()
        elif arguments.pairs is not None:
            _refuse(arguments, ["nodes"], "goes with --top, not with --pairs")
            *ends, _, notes = read_pairs(arguments.pairs, None, predictor.source.columns)
            _tell(notes)
            table = predictor.scores(*ends)
        else:
            table = predictor.top(10 if arguments.top is None else arguments.top, arguments.nodes)
    _tell([str(warning.message) for warning in unknown])
    write_table(table, arguments.out)


def inspect(arguments: Namespace) -> None:
    from ..files.edges import scan_events

    events = scan_events(arguments.edges, EdgeOptions(**_given(arguments, _EDGE_FLAGS)))
    print(json.dumps(events.summary()) if arguments.json else events.describe())


def diagnose(arguments: Namespace) -> None:
    from ..stamp import load
    from ..stamp.diagnose import diagnose

    _refuse(arguments, ("every", "snapshots"), "does not apply here: use --bin-width")
    if arguments.dataset is not None:
        graph = load(arguments.dataset, arguments.data)
    elif arguments.edges is None or arguments.node_times is None:
        raise ValueError("give --dataset, or --edges and --node-times")
    else:
        from ..files.load import timed_from_files

        paths = arguments.edges, arguments.node_times, arguments.features, arguments.labels
        graph, notes = timed_from_files(*paths, EdgeOptions(**_given(arguments, _EDGE_FLAGS)))
        _tell(notes)
    report = diagnose(graph, Path(arguments.out), arguments.bin_width)
    verdict = report.pop("verdict")
    for name, value in report.items():
        print(f"{name:10} {f'{value:.3f}' if isinstance(value, float) else value}")
    print(verdict)


def stamp(arguments: Namespace) -> None:
    from ..stamp import fit, load

    graph = load(arguments.dataset, arguments.data, arguments.seed).to(arguments.device)
    _print_scores([fit(graph, arguments.model, arguments.first, arguments.seed, arguments.epochs)])


def reproduce(arguments: Namespace) -> None:
    from ..reproduce import cells

    out, patterns = Path(arguments.out), arguments.only or ["*"]
    if not arguments.report:
        cells.run(out, Path(arguments.data), patterns, arguments.seeds, arguments.device)
    print(cells.report(out, patterns, arguments.seeds))

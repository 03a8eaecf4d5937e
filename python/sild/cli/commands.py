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


def _load(arguments: Namespace, history: int) -> Any:
    if arguments.edges is not None:
        from ..files.load import from_files

        _refuse(arguments, ("data", "shift"), "goes with --dataset, not with --edges")
        given = _given(arguments, (*_FILE_FLAGS, "negatives"))
        return from_files(arguments.edges, history=history, **given)
    name = arguments.dataset or "node-synthetic-small"
    _refuse(
        arguments,
        (f for f in _FILE_FLAGS if f not in catalogue.DATASETS[name].takes),
        "needs --edges",
    )
    if "path" not in catalogue.DATASETS[name].takes:
        _refuse(arguments, ["data"], "needs a --dataset that is read from files")
    if "shift" not in catalogue.DATASETS[name].takes:
        _refuse(arguments, ["shift"], "is only for the synthetic data sets")
    data = catalogue.load(
        name, arguments.data, history=history, **_given(arguments, ("shift", "every"))
    )
    if getattr(data, "published", True):
        _refuse(arguments, ["negatives"], "is for link prediction with no published pairs")
    return dataclasses.replace(data, **_given(arguments, ["negatives"]))


def train(arguments: Namespace) -> None:
    from ..graphs.shards import rank_and_world
    from ..training.runs import default_folder
    from ..training.train import train_seeds
    from .report import print_scores

    chosen = _given(arguments, (field.name for field in dataclasses.fields(Settings)))
    data, speaks = _load(arguments, Settings(**chosen).window - 1), rank_and_world()[0] == 0
    settings = Settings(**data.source.defaults | (PAPER if arguments.paper else {}) | chosen)
    _tell(data.source.notes if speaks else [])
    out = Path(arguments.out or default_folder(data, settings))
    flags = {"overwrite": arguments.overwrite, "cuda_graph": not arguments.no_cuda_graph}
    results = train_seeds(data, settings, out, arguments.seeds, device=arguments.device, **flags)
    if speaks:
        print_scores(results)
        print(f"saved in {out}" + ", trained again on all the data" * settings.refit)


def _predictor(arguments: Namespace) -> Any:
    """The run, continued by the newer files."""
    from ..predict import Predictor

    if arguments.edges is None:
        _refuse(arguments, ("allow_gap", "date_format"), "goes with --edges")
    newer = _given(arguments, ("edges", *_NODE_FILES, "allow_gap", "date_format"))
    predictor = Predictor(arguments.folder, device=arguments.device, **newer)
    _tell(predictor.source.notes)
    return predictor


def predict(arguments: Namespace) -> None:
    from ..files.edges import read_pairs
    from ..files.write import check_output, write_table
    from ..training.runs import RUN_FILES

    if arguments.out is not None:
        given = _given(arguments, ("pairs", "edges", *_NODE_FILES)).values()
        paths = [p for each in given for p in (each if isinstance(each, list) else [each])]
        check_output(arguments.out, paths + [Path(arguments.folder, name) for name in RUN_FILES])
    if arguments.pairs is not None or arguments.embeddings:
        _refuse(arguments, ("nodes", "new"), "goes with --top")
    predictor = _predictor(arguments)
    with warnings.catch_warnings(record=True) as unknown:
        warnings.simplefilter("always", UserWarning)
        if predictor.task == "nodes":
            for_links = ("pairs", "top", "nodes", "new", "embeddings")
            _refuse(arguments, for_links, "is for a run that predicts links")
            table = predictor.classes()
        elif arguments.pairs is not None:
            *ends, _, notes = read_pairs(arguments.pairs, None, predictor.source.columns)
            _tell(notes)
            table = predictor.scores(*ends)
        elif arguments.embeddings:
            table = predictor.embeddings()
        else:
            k = 10 if arguments.top is None else arguments.top
            table = predictor.top(k, arguments.nodes, new=bool(arguments.new))
    _tell([str(warning.message) for warning in unknown])
    write_table(table, arguments.out)


def evaluate(arguments: Namespace) -> None:
    from .report import print_ranking

    ranking = _predictor(arguments).evaluate()
    if arguments.json:
        print(json.dumps(ranking))
    else:
        print_ranking([ranking], "after the run, among all candidates")


def update(arguments: Namespace) -> None:
    if not _given(arguments, ("edges", *_NODE_FILES)):
        raise ValueError("give the newer --edges or --features to store in the run")
    predictor = _predictor(arguments)
    predictor.save()
    graph = predictor.graph
    print(
        f"{arguments.folder} now has {graph.num_snapshots:,} snapshots of {graph.num_nodes:,} nodes"
    )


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
    from .report import print_scores

    graph = load(arguments.dataset, arguments.data, arguments.seed).to(arguments.device)
    print_scores([fit(graph, arguments.model, arguments.first, arguments.seed, arguments.epochs)])


def reproduce(arguments: Namespace) -> None:
    from ..reproduce import cells

    out, patterns = Path(arguments.out), arguments.only or ["*"]
    if not arguments.report:
        cells.run(out, Path(arguments.data), patterns, arguments.seeds, arguments.device)
    print(cells.report(out, patterns, arguments.seeds))

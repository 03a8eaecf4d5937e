"""What each `sild` command does with its arguments."""

import dataclasses
import json
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .. import files
from ..datasets import catalogue
from ..files.write import check_output
from ..settings import PAPER, Settings

_NODE_FILES = ("features", "source_features", "target_features", "node_times")
_FILE_FLAGS = (
    *_NODE_FILES,
    "labels",
    "label_time",
    "unlabelled",
    "val_snapshots",
    "test_snapshots",
)


def _given(arguments: Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _refuse(arguments: Namespace, names: Iterable[str], reason: str) -> None:
    for name, value in _given(arguments, names).items():
        if value is not False:
            raise ValueError(f"--{name.replace('_', '-')} {reason}")


def _tell(notes: list[str]) -> None:
    for note in notes:
        print(f"note: {note}", file=sys.stderr)


def _print_scores(metrics: dict[str, Any]) -> None:
    rows = {"validation": metrics["val"], "test": metrics["test"]}
    rows |= {f"  untrained: {name}": score for name, score in metrics["untrained"].items()}
    if "unshifted" in metrics:
        rows["test without the shift"] = metrics["unshifted"]["test"]
    if (new := metrics.get("new_links")) and new["test"] is not None:
        rows["test, links never seen before"] = new["test"]
        rows["  best untrained"] = max(new["untrained"].values())
    width = max(map(len, rows))
    print(f"{'':{width}}  {metrics['metric']}")
    for name, score in rows.items():
        print(f"{name:{width}}  {score:.4f}")
    if (links := metrics.get("test_links")) and links["scored"] < links["all"]:
        print(
            f"{links['all'] - links['scored']:,} of {links['all']:,} test links are not scored: "
            "they are loops, or involve a node with no earlier link"
        )


def _load(arguments: Namespace, history: int) -> Any:
    from ..files.load import from_files
    from ..graphs.dynamic import LinkData

    options = dataclasses.asdict(files.EdgeOptions.from_arguments(arguments))
    if arguments.edges is not None:
        _refuse(arguments, ("data", "shift"), "goes with --dataset, not with --edges")
        data = from_files(
            arguments.edges, history=history, **_given(arguments, _FILE_FLAGS), **options
        )
    else:
        _refuse(arguments, (*_FILE_FLAGS, *options), "needs --edges")
        if arguments.dataset is None:
            _refuse(arguments, ["data"], "needs --dataset")
        name = arguments.dataset or "node-synthetic-small"
        if name not in catalogue.SHIFTED:
            _refuse(arguments, ["shift"], "is only for the synthetic data sets")
        data = catalogue.load(name, arguments.data, history=history, **_given(arguments, ["shift"]))
    if not isinstance(data, LinkData) or data.published:
        _refuse(arguments, ["negatives"], "is for link prediction with no published pairs")
    return dataclasses.replace(data, **_given(arguments, ["negatives"]))


def train(arguments: Namespace) -> None:
    from ..graphs.shards import rank_and_world
    from ..training import loop as training
    from ..training import runs
    from ..training.ranks import process_group

    chosen = _given(arguments, (field.name for field in dataclasses.fields(Settings)))
    with process_group(arguments.device) as device:
        data, speaks = _load(arguments, Settings(**chosen).window - 1), rank_and_world()[0] == 0
        settings = Settings(**data.source.defaults | (PAPER if arguments.paper else {}) | chosen)
        _tell(data.source.notes if speaks else [])
        out = arguments.out or runs.default_folder(data, settings)
        flags = {"overwrite": arguments.overwrite, "cuda_graph": not arguments.no_cuda_graph}
        metrics = training.train(data, settings, out, device=device, **flags)
    if speaks:
        _print_scores(metrics)
        print(f"saved in {out}")


def predict(arguments: Namespace) -> None:
    from ..predict import Predictor
    from ..training.ranks import process_group
    from ..training.runs import RUN_FILES

    newer = _given(arguments, ("edges", *_NODE_FILES))
    if arguments.out is not None:
        given = (arguments.pairs, *newer.values())
        paths = [p for each in given if each for p in (each if isinstance(each, list) else [each])]
        check_output(arguments.out, paths + [Path(arguments.folder, name) for name in RUN_FILES])
    if arguments.edges is None:
        _refuse(arguments, ("allow_gap", "date_format"), "goes with --edges")
    with process_group(arguments.device) as device:
        newer |= _given(arguments, ("allow_gap", "date_format"))
        predictor = Predictor(arguments.folder, device=device, **newer)
    _tell(predictor.source.notes)
    with warnings.catch_warnings(record=True) as unknown:
        warnings.simplefilter("always", UserWarning)
        if predictor.task == "nodes":
            _refuse(arguments, ("pairs", "top", "nodes"), "is for a run that predicts links")
            table = predictor.classes()
        elif arguments.pairs is not None:
            _refuse(arguments, ["nodes"], "goes with --top, not with --pairs")
            *ends, _, notes = files.read_pairs(arguments.pairs, None, predictor.source.columns)
            _tell(notes)
            table = predictor.scores(*ends)
        else:
            table = predictor.top(10 if arguments.top is None else arguments.top, arguments.nodes)
    _tell([str(warning.message) for warning in unknown])
    files.write_table(table, arguments.out)


def inspect(arguments: Namespace) -> None:
    events = files.scan_events(arguments.edges, files.EdgeOptions.from_arguments(arguments))
    print(json.dumps(events.summary()) if arguments.json else events.describe())


def diagnose(arguments: Namespace) -> None:
    from ..files.load import timed_from_files
    from ..stamp import load
    from ..stamp.diagnose import diagnose

    _refuse(arguments, ("every", "snapshots"), "does not apply here: use --bin-width")
    if arguments.dataset is not None:
        graph = load(arguments.dataset, arguments.data)
    elif arguments.edges is None or arguments.node_times is None:
        raise ValueError("give --dataset, or --edges and --node-times")
    else:
        paths = arguments.edges, arguments.node_times, arguments.features, arguments.labels
        graph, notes = timed_from_files(*paths, files.EdgeOptions.from_arguments(arguments))
        _tell(notes)
    report = diagnose(graph, Path(arguments.out), arguments.bin_width)
    verdict = report.pop("verdict")
    for name, value in report.items():
        print(f"{name:10} {f'{value:.3f}' if isinstance(value, float) else value}")
    print(verdict)


def stamp(arguments: Namespace) -> None:
    from ..stamp import fit, load
    from ..training.ranks import process_group

    with process_group(arguments.device) as device:
        graph = load(arguments.dataset, arguments.data, arguments.seed).to(device)
        _print_scores(
            fit(graph, arguments.model, arguments.first, arguments.seed, arguments.epochs)
        )


def reproduce(arguments: Namespace) -> None:
    from ..reproduce import cells as reproduce
    from ..training.ranks import process_group

    out, patterns = Path(arguments.out), arguments.only or ["*"]
    if not arguments.report:
        with process_group(arguments.device) as device:
            reproduce.run(out, Path(arguments.data), patterns, arguments.seeds, device)
    print(reproduce.report(out, patterns, arguments.seeds))

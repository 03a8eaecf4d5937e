"""The `sild` command's arguments."""

import argparse
import dataclasses
import functools
from typing import Any

from ..datasets.catalogue import DATASETS, TIMED
from ..settings import EdgeOptions, Settings
from . import commands


class _Once(argparse.Action):
    """A second file would otherwise replace the first in silence."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: Any = None) -> None:
        if getattr(namespace, self.dest) is not None:
            parser.error(f"{flag} takes one file: join the two")
        setattr(namespace, self.dest, value)


def _add_fields(parser: argparse.ArgumentParser, options: type, title: str) -> None:
    """A flag for each field. One that is not given is None."""
    group = parser.add_argument_group(title)
    for field in dataclasses.fields(options):
        kind: dict[str, Any] = {"type": str if field.default is None else field.type}
        if field.type in (bool, bool | None):
            kind = {"action": argparse.BooleanOptionalAction}
        meaning = field.metadata["help"].replace("%", "%%")
        meaning += "" if field.default is None else f" (default: {field.default})"
        group.add_argument(
            f"--{field.name.replace('_', '-')}", help=meaning, **kind | field.metadata["flag"]
        )


def _add_node_files(parser: argparse.ArgumentParser, sides: bool = True) -> None:
    add = functools.partial(parser.add_argument, metavar="FILE")
    add("--features", action="append", help="an id, then numbers or categories; may be repeated")
    for side in ("source", "target") if sides else ():
        add(f"--{side}-features", action="append", help=f"of a bipartite graph's {side}s")
    add("--node-times", action=_Once, help="id and time, for a citation graph")


def _add_graph(parser: argparse.ArgumentParser, datasets: list[str], sides: bool) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--dataset", choices=datasets)
    add("--edges", action=_Once, metavar="FILE", help="source, target and time; or a folder")
    parser.add_argument("--data", metavar="PATH", help="where your copy of the data set is")
    parser.add_argument("--labels", action=_Once, metavar="FILE", help="id, class and maybe time")
    _add_node_files(parser, sides)
    _add_fields(parser, EdgeOptions, "reading the edge file")


def _add_run(parser: argparse.ArgumentParser, needs_edges: bool = False) -> None:
    """A finished run, and the newer files that continue it."""
    add, meaning = parser.add_argument, "newer rows, or the whole history"
    add("folder", metavar="DIR")
    add("--edges", action=_Once, metavar="FILE", required=needs_edges, help=meaning)
    add("--allow-gap", action="store_true", default=None, help="nothing happened in a gap")
    add("--date-format", metavar="FORMAT", help="if it is not the run's")
    _add_node_files(parser)


def build_parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser("sild", description="Learning on graphs that change over time.")
    subparsers = root.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, meaning: str) -> tuple[argparse.ArgumentParser, Any]:
        parser = subparsers.add_parser(name, help=meaning, description=meaning, allow_abbrev=False)
        parser.set_defaults(run=getattr(commands, name), imports=[])
        add = parser.add_argument
        if name not in ("inspect", "diagnose"):
            add("--device", help="cpu or cuda (default: a GPU if there is one)")
        if name in ("train", "predict", "evaluate", "update"):
            meaning = "run this Python file first, to register your own backbone or objective"
            add("--import", dest="imports", action="append", metavar="FILE", help=meaning)
        return parser, add

    parser, add = command("train", "train a model; with no arguments, on a small generated graph")
    _add_graph(parser, list(DATASETS), sides=True)
    add("--label-time", metavar="COLUMN", help="the column of the labels' times, or none")
    add("--unlabelled", action="append", metavar="VALUE", help="a label that means no class")
    add("--shift", type=float, help="of a synthetic data set (default: its own, most often 0.8)")
    add("--negatives", choices=("known", "active", "all"), help="whom negative links join")
    add("--val-snapshots", type=int, metavar="COUNT", help="default: a tenth")
    add("--test-snapshots", type=int, metavar="COUNT", help="default: the last fifth")
    add("--seeds", type=int, default=1, metavar="COUNT", help="for a mean and its deviation")
    add("--out", metavar="DIR", help="the run folder (default: a new one under runs/)")
    add("--overwrite", action="store_true", help="replace another run in that folder")
    add("--no-cuda-graph", action="store_true", help="launch each step's kernels one by one")
    add("--paper", action="store_true", help="start from the paper's configuration")
    _add_fields(parser, Settings, "model and training (a named data set has its own defaults)")

    parser, add = command("predict", "classes, link scores or top links from a finished run")
    _add_run(parser)
    either = parser.add_mutually_exclusive_group().add_argument
    either("--pairs", action=_Once, metavar="FILE", help="score these sources and targets")
    either("--top", "--top-k", type=int, metavar="K", help="links per node (default: 10)")
    either("--embeddings", action="store_true", default=None, help="each node's, in a link run")
    add("--new", action="store_true", default=None, help="leave out each node's known partners")
    add("--nodes", nargs="+", action="extend", metavar="ID", help="only these nodes' top links")
    add("--out", metavar="FILE", help="CSV, TSV or Parquet (default: print CSV)")

    parser, add = command("evaluate", "score a run's lists on later links")
    _add_run(parser, needs_edges=True)
    add("--json", action="store_true")

    parser, add = command("update", "store newer events in a run; its weights stay as they are")
    _add_run(parser)

    parser, add = command("inspect", "show what is read from an edge file")
    add("--edges", action=_Once, metavar="FILE", required=True)
    add("--json", action="store_true")
    _add_fields(parser, EdgeOptions, "reading the edge file")

    parser, add = command("diagnose", "check whether STAMP or STAMP-mag fits a graph")
    _add_graph(parser, TIMED, sides=False)
    add("--bin-width", type=float, metavar="W", help="group times into bins")
    add("--out", metavar="DIR", default="runs/diagnose", help="for the plots")

    _, add = command("stamp", "train one of the STAMP paper's models")
    add("--dataset", choices=TIMED, default="aggregation-skew")
    add("--data", metavar="PATH", help="where your copy of the data set is")
    add("--model", default="sage", help="sgc, gcn, sage or revgat")
    add("--first", default="stamp", help="the first propagation: plain, stamp or mag")
    add("--seed", type=int, default=0)
    add("--epochs", type=int)

    _, add = command("reproduce", "run both papers' tables; an interrupted run resumes")
    add("--data", metavar="DIR", default="data", help="holds collab/ and pubmed/")
    add("--out", metavar="DIR", default="runs/reproduce")
    add("--only", nargs="+", metavar="PATTERN", help="cells such as 'collab/*' or '*/SILD'")
    add("--seeds", type=int, metavar="COUNT", help="default: each table's, 3 or 5")
    add("--report", action="store_true", help="print the tables so far, and run nothing")
    return root

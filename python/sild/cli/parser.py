"""The `sild` command's arguments. Each command imports what it needs only when it runs."""

import argparse
import dataclasses
import functools
from typing import Any

from ..datasets.catalogue import DEFAULTS
from ..files import add_edge_arguments
from ..settings import Settings
from . import commands


def _add_settings(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model and training (a named data set has its own defaults)")
    group.add_argument("--paper", action="store_true", help="start from the paper's configuration")
    for field in dataclasses.fields(Settings):
        kind: dict[str, Any] = {"type": field.type, "choices": field.metadata["choices"] or None}
        if field.type is bool:
            kind = {"action": argparse.BooleanOptionalAction}
        meaning = f"{field.metadata['help']} (default: {field.default})"
        group.add_argument(f"--{field.name.replace('_', '-')}", help=meaning, **kind)


def _add_node_files(parser: argparse.ArgumentParser, sides: bool = True) -> None:
    add = functools.partial(parser.add_argument, metavar="FILE")
    add("--features", action="append", help="an id, then numbers or categories; may be repeated")
    for side in ("source", "target") if sides else ():
        add(f"--{side}-features", action="append", help=f"of a bipartite graph's {side}s")
    add("--node-times", help="id and time, for a citation graph")


def _add_graph(parser: argparse.ArgumentParser, **dataset: Any) -> None:
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--dataset", **dataset)
    either.add_argument(
        "--edges", metavar="FILE", help="your table of source, target and time, or a folder of them"
    )
    parser.add_argument("--data", metavar="PATH", help="where your copy of the data set is")
    add_edge_arguments(parser)


def build_parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="sild", description="Learning on graphs that change over time."
    )
    subparsers = root.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, meaning: str, device: bool = True) -> argparse.ArgumentParser:
        parser = subparsers.add_parser(name, help=meaning, description=meaning, allow_abbrev=False)
        parser.set_defaults(run=getattr(commands, name))
        if device:
            parser.add_argument("--device", help="cpu or cuda (default: a GPU if there is one)")
        return parser

    parser = command("train", "train a model; with no arguments, on a small generated graph")
    _add_graph(parser, choices=DEFAULTS)
    _add_node_files(parser)
    add = parser.add_argument
    add("--labels", metavar="FILE", help="id, class and maybe time")
    add("--label-time", metavar="COLUMN", help="the column of the labels' times, or none")
    add("--unlabelled", action="append", metavar="VALUE", help="a label that means no class")
    add("--shift", type=float, help="of a synthetic data set (default: 0.8)")
    add("--negatives", choices=("known", "active", "all"), help="whom negative links join")
    add("--val-snapshots", type=int, metavar="COUNT", help="default: a tenth")
    add("--test-snapshots", type=int, metavar="COUNT", help="default: the last fifth")
    add("--out", metavar="DIR", help="the run folder (default: a new one under runs/)")
    add("--overwrite", action="store_true", help="replace another run in that folder")
    add("--no-cuda-graph", action="store_true", help="launch each step's kernels one by one")
    _add_settings(parser)

    parser = command("predict", "classes, link scores or top links from a finished run")
    parser.add_argument("folder", metavar="DIR")
    parser.add_argument("--edges", metavar="FILE", help="newer rows, or the whole history")
    parser.add_argument("--allow-gap", action="store_true", help="nothing happened in a gap")
    parser.add_argument("--date-format", metavar="FORMAT", help="if it is not the run's")
    _add_node_files(parser)
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--pairs", metavar="FILE", help="score these sources and targets")
    either.add_argument(
        "--top", "--top-k", type=int, metavar="K", help="links per node (default: 10)"
    )
    parser.add_argument("--nodes", nargs="+", metavar="ID", help="only these nodes' top links")
    parser.add_argument("--out", metavar="FILE", help="CSV, TSV or Parquet (default: print CSV)")

    parser = command("inspect", "show what is read from an edge file", device=False)
    parser.add_argument("--edges", metavar="FILE", required=True)
    parser.add_argument("--json", action="store_true")
    add_edge_arguments(parser)

    parser = command("diagnose", "check whether STAMP or STAMP-mag fits a graph", device=False)
    _add_graph(parser, metavar="NAME", help="a data set of `sild stamp`")
    _add_node_files(parser, sides=False)
    parser.add_argument("--labels", metavar="FILE", help="so that no label counts as a feature")
    parser.add_argument("--bin-width", type=float, metavar="W", help="group times into bins")
    parser.add_argument("--out", metavar="DIR", default="runs/diagnose", help="for the plots")

    parser = command("stamp", "train one of the STAMP paper's models")
    add = parser.add_argument
    add("--dataset", metavar="NAME", default="aggregation-skew", help="see docs/stamp.md")
    add("--data", metavar="PATH", help="where your copy of the data set is")
    add("--model", default="sage", help="sgc, gcn, sage or revgat")
    add("--first", default="stamp", help="the first propagation: plain, stamp or mag")
    add("--seed", type=int, default=0)
    add("--epochs", type=int)

    parser = command("reproduce", "run both papers' tables; an interrupted run resumes")
    add = parser.add_argument
    add("--data", metavar="DIR", default="data", help="holds collab/ and pubmed/")
    add("--out", metavar="DIR", default="runs/reproduce")
    add("--only", nargs="+", metavar="PATTERN", help="cells such as 'collab/*' or '*/SILD'")
    add("--seeds", type=int, default=3, metavar="COUNT")
    add("--report", action="store_true", help="print the tables so far, and run nothing")
    return root

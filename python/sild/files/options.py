"""How to read an edge file, as settings and as command-line flags."""

import argparse
import dataclasses

PERIODS = ("year", "month", "week", "day", "hour")


@dataclasses.dataclass(frozen=True)
class EdgeOptions:
    """Columns go by name, in any case, or by number from 1. None means the usual names."""

    source: str | int | None = None
    target: str | int | None = None
    time: str | int | None = None
    weight: str | int | None = None
    weighted: bool = False
    directed: bool = False
    every: str | None = None
    snapshots: int | None = None
    date_format: str | None = None
    bipartite: bool | None = None

    def __post_init__(self) -> None:
        if self.every is not None and self.snapshots is not None:
            raise ValueError("give --every or --snapshots, not both")
        if self.every not in (None, *PERIODS):
            raise ValueError(f"--every must be one of {', '.join(PERIODS)}, got {self.every!r}")
        if self.snapshots is not None and self.snapshots < 1:
            raise ValueError(f"--snapshots must be at least 1, got {self.snapshots}")

    @classmethod
    def from_arguments(cls, namespace: argparse.Namespace) -> "EdgeOptions":
        return cls(**{f.name: getattr(namespace, f.name) for f in dataclasses.fields(cls)})


def add_edge_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds a flag for each field of `EdgeOptions`."""
    add = parser.add_argument_group("reading the edge file").add_argument
    for role in ("source", "target", "time", "weight"):
        add(f"--{role}", metavar="COLUMN", help=f"the {role} column's name, or its number from 1")
    add("--weighted", action="store_true", help="use the weight column (--weight implies it)")
    add("--directed", action="store_true", help="A to B is not B to A")
    add(
        "--bipartite",
        action=argparse.BooleanOptionalAction,
        help="sources and targets are two sets of nodes (default: if the file says so)",
    )
    add("--every", choices=PERIODS, help="one snapshot per calendar period, in UTC")
    add("--snapshots", type=int, metavar="T", help="cut the time span into T equal parts")
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y, or %%s for Unix seconds")

"""Which column plays which part: by a flag, as in an earlier run, by its name, or by its data."""

import polars as pl

from ..settings import EdgeOptions
from .guess import guess_ends, guess_time
from .names import is_usual, plain
from .read import FILE_TIME
from .table import Table
from .times import time_kind

Columns = dict[str, tuple[int, str]]  # The number and name of each role's column.
ENDS = ("source", "target")
_CALENDAR = ("year", "month", "week", "day")
_CLOCK_PERIODS = ("hour", "minute", "second")


def time_column(table: Table, free: list[int]) -> int | None:
    """The column with a time's name. Of several, the dates, or a year, month and day together."""
    named = [number for number in free if is_usual(table.columns[number].name, "time")]
    dates = [number for number in named if time_kind(table.columns[number]) == "dates"]
    parts = {plain(table.columns[number].name): number for number in named}
    if dates or len(parts) < 2 or not set(parts) <= set(_CALENDAR):
        return table.usual("time", dates or named)
    if not {"year", "month"} <= set(parts):
        raise ValueError(
            f"{table.name}: the columns {table.listing(named)} are each part of a time: join them "
            "into dates like 2024-01-31, or pass --time COLUMN"
        )
    used = [parts[part] for part in ("year", "month", "day") if part in parts]
    year, month, *day = (table.full(number).cast(pl.String) for number in used)
    number = table.add(year + "-" + month + "-" + (day[0] if day else "1"))
    table.columns[number] = table.columns[number].alias(table.listing(used).replace(", ", "-"))
    for part in used:
        del table.columns[part]
    return number


def _as_before(table: Table, earlier: Columns) -> dict[str, int]:
    """An earlier run's columns: by name under a header, and otherwise by number."""
    if not table.has_header:
        found = {role: number for role, (number, _) in earlier.items()}
        # A list of pairs is laid out like the run's edges only if those had no header either.
        alike = "time" in earlier or all(name.isdecimal() for _, name in earlier.values())
        return found if alike and set(found.values()) <= set(table.columns) else {}
    numbers = {column.name.casefold(): number for number, column in table.columns.items()}
    found = {r: n for r, (_, name) in earlier.items() if (n := numbers.get(name.casefold()))}
    return found if all(end in found for end in ENDS if end in earlier) else {}


def _by_position(
    table: Table, found: dict[str, int], free: list[int], timed: bool, bipartite: bool
) -> dict[str, int]:
    """The roles that a table with no header still lacks."""
    ends = [end for end in ENDS if end not in found]
    guessing = timed and "time" not in found
    both_open = guessing and len(ends) == 2 and not table.konect
    taken = dict(zip(ends, guess_ends(table, free, bipartite) if both_open else free, strict=False))
    if len(taken) < len(ends):
        return {}
    rest = [number for number in free if number not in taken.values()]
    if guessing and table.konect:  # Its third column is the weight, and its fourth the time.
        taken |= {"time": 4} if 4 in rest else {}
    elif guessing and (time := guess_time(table, rest, [(found | taken)[end] for end in ENDS])):
        taken["time"] = time
    rest = [number for number in free if number not in taken.values()]
    return taken | ({"weight": rest[0]} if len(rest) == 1 and "weight" not in found else {})


def find_columns(
    table: Table, options: EdgeOptions, needed: list[str], earlier: Columns
) -> dict[str, int]:
    """The column for each needed role, and the weight's if there is one."""
    found = _as_before(table, {role: earlier[role] for role in needed if role in earlier})
    given = {role: getattr(options, role) for role in needed if role not in found}
    found |= {role: table.named(role, name) for role, name in given.items() if name is not None}
    if len(set(found.values())) < len(found):
        raise ValueError(f"{table.name}: two flags name the same column: {given}")
    file_time = next((n for n, column in table.columns.items() if column.name == FILE_TIME), None)

    def free() -> list[int]:
        spoken_for = {*found.values(), file_time, 1 if table.has_index else None}
        return [number for number in table.columns if number not in spoken_for]

    for role in (*ENDS, "weight"):
        if role not in found and (number := table.usual(role, free())):
            found[role] = number
    timed = "time" in needed
    if timed and "time" not in found and (number := time_column(table, free()) or file_time):
        found["time"] = number
        clock = table.usual("time", free()) if options.every in _CLOCK_PERIODS else None
        if clock and plain(table.columns[clock].name) == "time":
            raise ValueError(
                f"{table.name}: --every {options.every} needs the date and the clock time in one "
                f"column: join {table.listing([number, clock])}, or pass --time COLUMN"
            )
    lacking = [role for role in needed if role not in found]
    assumed: dict[str, int] = {}
    if not table.has_header and lacking:
        assumed = _by_position(table, found, free(), timed, bool(options.bipartite))
    elif set(lacking) <= set(ENDS) and len(lacking) == len(free()):
        assumed = dict(zip(lacking, free(), strict=True))
    found |= assumed
    if lacking := [role for role in lacking if role not in found]:
        reason = "; in KONECT's files the third is a weight" if table.konect else ""
        flags = " ".join(f"--{role} COLUMN" for role in lacking)
        remedy = f"give it a header that names {', '.join(needed)}" if earlier else f"pass {flags}"
        raise ValueError(
            f"{table.name}: cannot tell the {' or '.join(lacking)} among the columns "
            f"{table.listing()}{reason}; {remedy}"
        )
    if assumed:
        roles = ", ".join(f"{table.columns[n].name} as {role}" for role, n in assumed.items())
        table.notes.append(f"{'' if table.has_header else 'no header: '}took column {roles}")
    if unused := free():
        table.notes.append(f"columns not used: {table.listing(unused)}")
    return found

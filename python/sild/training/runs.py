"""Writes a run folder, by the rules for resuming, overwriting and running twice."""

import contextlib
import dataclasses
import hashlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import torch
from torch import Tensor, nn

from ..atomic import replace, write_bytes, write_json
from ..graphs.dynamic import DynamicGraph, LinkData, NodeData, Source
from ..graphs.shards import rank_and_world
from ..settings import Settings
from ..tasks import settled
from . import stored
from .plots import PICTURES, draw_run, pictures_of
from .stored import GRAPH, METRICS, MODEL, NEXT, PROGRESS, SETTINGS, SOURCE

RUN_FILES = SETTINGS, SOURCE, GRAPH, MODEL, *PICTURES, METRICS
SEEDS = "seeds.json"
_LOCK = ".sild-lock"
_UPDATE = "update"  # In `NEXT`: what waits there is the same run, with a newer graph.


def _digest(value: Any, state: Any, unread: tuple[str, ...]) -> None:
    if isinstance(value, Tensor):
        state.update(repr(value.shape).encode())
        state.update(value.contiguous().numpy())
    elif isinstance(value, DynamicGraph | LinkData | NodeData):
        _digest([part for name, part in vars(value).items() if name not in unread], state, unread)
    elif isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            _digest(part, state, unread)
    else:
        state.update(repr(value).encode())


def describe(data: LinkData | NodeData, settings: Settings) -> dict[str, Any]:
    """The content of settings.json. Two runs with the same one give the same result."""
    state, settings = hashlib.sha256(), settled(data, settings)
    for_rank_only = () if settings.train_for == "rank" else ("repeats", "latest")
    _digest(data, state, ("source", *for_rank_only))
    task = "links" if isinstance(data, LinkData) else "nodes"
    values = dataclasses.asdict(settings)
    return {"format": stored.FORMAT, "task": task, "settings": values, "data": state.hexdigest()}


def _together() -> None:
    if rank_and_world()[1] > 1:
        torch.distributed.barrier()


def _holds(folder: Path, data: LinkData | NodeData, description: dict[str, Any]) -> bool:
    path = folder / SETTINGS
    return stored.upgraded_description(path, stored.read_json(path), data.graph) == description


def obstacle(folder: Path, data: LinkData | NodeData, description: dict[str, Any]) -> str | None:
    """Why this run cannot start or resume in the folder."""
    if (folder / METRICS).exists():
        return f"{folder} holds a finished run"
    if not (folder / SETTINGS).exists():
        strays = [n for n in (*RUN_FILES, PROGRESS) if (folder / n).exists()]
        return f"{folder} holds a {strays[0]} that belongs to no run" if strays else None
    try:
        same = _holds(folder, data, description)
    except ValueError as error:
        return str(error)
    return None if same else f"{folder} holds an unfinished run with other settings or data"


def finished(folder: Path, data: LinkData | NodeData, settings: Settings) -> dict[str, Any] | None:
    """The metrics, if the folder holds this very run."""
    if not (folder / METRICS).exists() or not _holds(folder, data, describe(data, settings)):
        return None
    return stored.read_json(folder / METRICS)


def default_folder(data: LinkData | NodeData, settings: Settings) -> Path:
    """The first of runs/NAME, runs/NAME-2, ... that is free or holds this run unfinished."""
    description, folder, number = describe(data, settings), Path("runs", data.source.name), 1
    while obstacle(folder, data, description):
        number += 1
        folder = Path("runs", f"{data.source.name}-{number}")
    return folder


def _move_in(folder: Path) -> None:
    """Puts a whole run that waits in `NEXT` in the old one's place. It can resume if stopped."""
    if not (folder / NEXT / METRICS).exists():
        return
    if not (folder / NEXT / _UPDATE).exists():
        unused = set(PICTURES) - set(pictures_of(stored.read_json(folder / NEXT / METRICS)))
        for name in (PROGRESS, SEEDS, *unused):
            (folder / name).unlink(missing_ok=True)
    for name in RUN_FILES:
        if (folder / NEXT / name).exists():
            replace(folder / NEXT / name, folder / name)
    shutil.rmtree(folder / NEXT)


@dataclasses.dataclass
class Run:
    """Every rank reads the folder, and only the first writes to it."""

    folder: Path
    id: str | None  # None on the ranks that do not write

    def read_progress(self) -> dict[str, Tensor]:
        path = self.folder / PROGRESS
        tensors = stored.read_tensors(path)[0] if path.exists() else {}
        _together()  # The first rank must not move the file on before the others have read it.
        return tensors

    def write_progress(self, tensors: dict[str, Tensor]) -> None:
        if self.id:
            stored.write_tensors(self.folder / PROGRESS, tensors)

    def finish(self, model: nn.Module, shape: dict[str, Any], metrics: dict[str, Any]) -> None:
        if self.id:
            stored.write_tensors(self.folder / MODEL, model.state_dict(), run=self.id, **shape)
            draw_run(metrics, self.folder)
            write_json(self.folder / METRICS, metrics)
            (self.folder / PROGRESS).unlink(missing_ok=True)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(folder / _LOCK, timeout=0))
        except filelock.Timeout:
            raise FileExistsError(
                f"another run is writing to {folder}: wait for it, or choose another folder"
            ) from None
        _move_in(folder)
        yield


def update(folder: Path, run: stored.StoredRun, graph: DynamicGraph, source: Source) -> None:
    """Gives the finished `run` a newer graph, whole or not at all. Its scores stay as they are."""
    _digest([run.description["data"], graph], state := hashlib.sha256(), ())
    description, waiting = run.description | {"data": state.hexdigest()}, folder / NEXT
    with _locked(folder):
        if stored.read_run(folder).description != run.description:
            raise ValueError(f"{folder} has changed since it was read: load it again")
        shutil.rmtree(waiting, ignore_errors=True)  # What another attempt left.
        waiting.mkdir()
        (waiting / _UPDATE).touch()
        run_id = stored.write_data(waiting, description, graph, source)
        stored.write_tensors(waiting / MODEL, run.weights, run=run_id, **run.shape)
        write_bytes(waiting / METRICS, (folder / METRICS).read_bytes())
        _move_in(folder)
    run.description = description


@contextlib.contextmanager
def open_run(
    folder: Path, data: LinkData | NodeData, settings: Settings, overwrite: bool
) -> Iterator[Run]:
    """Locks the folder. A run that is in the way stays there until this one has finished."""
    description, writes = describe(data, settings), rank_and_world()[0] == 0
    with contextlib.ExitStack() as stack:
        if writes:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(_locked(folder))
        _together()
        if (in_the_way := obstacle(folder, data, description)) and not overwrite:
            raise FileExistsError(f"{in_the_way}: choose another --out, or pass --overwrite")
        run = Run(folder / NEXT if in_the_way else folder, None)
        _together()
        if writes:
            is_update = (folder / NEXT / _UPDATE).exists()
            if in_the_way and (is_update or obstacle(folder / NEXT, data, description)):
                shutil.rmtree(folder / NEXT)  # What another attempt left.
            run.folder.mkdir(exist_ok=True)
            for leftover in run.folder.glob(".*.sild-tmp"):
                leftover.unlink()
            run.id = stored.write_data(run.folder, description, data.graph, data.source)
        _together()
        try:
            yield run
        except Exception:  # With nothing to resume from, it would only be in the next one's way.
            for name in RUN_FILES if writes and not (run.folder / PROGRESS).exists() else ():
                (run.folder / name).unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                (folder / NEXT).rmdir()
            raise
        if writes:
            _move_in(folder)
        _together()

"""A run folder: its files, their format, and the rules for resuming and overwriting."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from .atomic import write_bytes, write_json
from .data.graphs import DynamicGraph, LinkData, NodeData, Source
from .plots import PICTURES, draw_run
from .settings import Settings
from .shards import rank_and_world

FORMAT = 1
SETTINGS, SOURCE, GRAPH = "settings.json", "source.json", "graph.safetensors"
PROGRESS, MODEL = "progress.safetensors", "model.safetensors"
METRICS = "metrics.json"  # Written last: a run is finished once this exists.


def _digest(value: Any, state: Any) -> None:
    if isinstance(value, Tensor):
        state.update(repr(value.shape).encode())
        state.update(value.contiguous().numpy())
    elif isinstance(value, DynamicGraph | LinkData | NodeData):
        _digest([part for part in vars(value).values() if not isinstance(part, Source)], state)
    elif isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            _digest(part, state)
    else:
        state.update(repr(value).encode())


def describe(data: LinkData | NodeData, settings: Settings) -> dict[str, Any]:
    """The content of settings.json. Two runs with the same one give the same result."""
    state = hashlib.sha256()
    _digest(data, state)
    task = "links" if isinstance(data, LinkData) else "nodes"
    values = dataclasses.asdict(settings)
    return {"format": FORMAT, "task": task, "settings": values, "data": state.hexdigest()}


def _together() -> None:
    if rank_and_world()[1] > 1:
        torch.distributed.barrier()


class Run:
    """Every rank reads the folder, and only the first writes to it."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.writes = folder, rank_and_world()[0] == 0

    def obstacle(self, description: dict[str, Any]) -> str | None:
        """Why this run cannot start or resume in the folder."""
        if (self.folder / METRICS).exists():
            return "holds a finished run"
        if not (self.folder / SETTINGS).exists():
            for name in (SOURCE, GRAPH, PROGRESS, MODEL, *PICTURES):
                if (self.folder / name).exists():
                    return f"holds a {name} that belongs to no run"
        elif self.read_json(SETTINGS) != description:
            return "holds an unfinished run with other settings or data"
        return None

    @classmethod
    def start(
        cls, folder: Path, data: LinkData | NodeData, settings: Settings, overwrite: bool
    ) -> "Run":
        run, description = cls(folder), describe(data, settings)
        obstacle = run.obstacle(description)
        if obstacle and not overwrite:
            raise FileExistsError(f"{folder} {obstacle}: choose another --out, or pass --overwrite")
        _together()
        if run.writes:
            folder.mkdir(parents=True, exist_ok=True)
            for name in (METRICS, MODEL, PROGRESS, *PICTURES) if obstacle else ():
                (folder / name).unlink(missing_ok=True)
            for leftover in folder.glob(".*.sild-tmp"):
                leftover.unlink()
            write_json(folder / SETTINGS, description)
            graph = vars(data.graph)
            tensors = {k: v for k, v in graph.items() if isinstance(v, Tensor)}
            run._write_tensors(GRAPH, tensors, {k: graph[k] for k in ("directed", "one_way")})
            write_json(folder / SOURCE, vars(data.source))
        _together()
        return run

    def read_json(self, name: str) -> Any:
        return json.loads((self.folder / name).read_text(encoding="utf-8"))

    def _write_tensors(self, name: str, tensors: dict[str, Tensor], about: dict[str, Any]) -> None:
        plain = {key: value.detach().cpu().contiguous() for key, value in tensors.items()}
        metadata = {"sild": json.dumps({"format": FORMAT, **about})}
        write_bytes(self.folder / name, safetensors.torch.save(plain, metadata))

    def read_tensors(self, name: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
        path = self.folder / name
        try:
            with safetensors.safe_open(path, "pt") as file:
                about = json.loads(file.metadata()["sild"])
                tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        except (safetensors.SafetensorError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is damaged, or was not written by sild: {error}") from error
        if (version := about.pop("format")) > FORMAT:
            raise ValueError(f"{path} has format {version}: upgrade sild-kernels to read it")
        return tensors, about

    def read_progress(self) -> dict[str, Tensor]:
        tensors = self.read_tensors(PROGRESS)[0] if (self.folder / PROGRESS).exists() else {}
        _together()  # The first rank must not move the file on before the others have read it.
        return tensors

    def write_progress(self, tensors: dict[str, Tensor]) -> None:
        if self.writes:
            self._write_tensors(PROGRESS, tensors, {})

    def finish(self, model: nn.Module, shape: dict[str, Any], metrics: dict[str, Any]) -> None:
        if self.writes:
            self._write_tensors(MODEL, model.state_dict(), shape)
            draw_run(metrics, self.folder)
            write_json(self.folder / METRICS, metrics)
            (self.folder / PROGRESS).unlink(missing_ok=True)
        _together()


def default_folder(data: LinkData | NodeData, settings: Settings) -> Path:
    """The first of runs/NAME, runs/NAME-2, ... that is free or holds this run unfinished."""
    description, folder, number = describe(data, settings), Path("runs", data.source.name), 1
    while Run(folder).obstacle(description):
        number += 1
        folder = Path("runs", f"{data.source.name}-{number}")
    return folder

"""A run folder's files: their format, and reading every earlier one."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from ..atomic import to_json, write_bytes, write_json
from ..graphs.dynamic import DynamicGraph, Source
from ..settings import EARLIER, Settings

FORMAT = 3
SETTINGS, SOURCE, GRAPH = "settings.json", "source.json", "graph.safetensors"
PROGRESS, MODEL = "progress.safetensors", "model.safetensors"
METRICS = "metrics.json"  # Written last: a run is finished once this exists.
NEXT = ".sild-next"  # The subfolder in which a run waits until it is whole and can replace another.
_ROWS = "rows/"  # marks `Source.rows` among the graph's tensors


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text(encoding="utf-8-sig")))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def _check_format(path: Path, version: int) -> None:
    if version > FORMAT:
        raise ValueError(f"{path} has format {version}: upgrade sild-kernels to read it")


def write_tensors(path: Path, tensors: dict[str, Tensor], **about: Any) -> None:
    plain = {key: value.detach().cpu().contiguous() for key, value in tensors.items()}
    write_bytes(path, safetensors.torch.save(plain, {"sild": to_json({"format": FORMAT} | about)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            about = json.loads(file.metadata()["sild"])
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged, or was not written by sild: {error}") from error
    _check_format(path, about.pop("format"))
    return tensors, about


def _run_id(description: dict[str, Any], source: dict[str, Any]) -> str:
    """The graph and the model carry this digest of the two JSON files, which ties all four."""
    return hashlib.sha256(to_json([description, source], sort_keys=True).encode()).hexdigest()


def write_data(
    folder: Path, description: dict[str, Any], graph: DynamicGraph, source: Source
) -> str:
    """Writes all that is known before training, and returns the run's id."""
    written = dict(vars(source))
    tensors = {_ROWS + name: rows.clone() for name, rows in (written.pop("rows") or {}).items()}
    tensors |= {name: value for name, value in vars(graph).items() if isinstance(value, Tensor)}
    run = _run_id(description, written)
    write_json(folder / SETTINGS, description)
    write_tensors(folder / GRAPH, tensors, directed=graph.directed, one_way=graph.one_way, run=run)
    write_json(folder / SOURCE, written)
    return run


def upgraded_description(path: Path, description: dict[str, Any], graph: DynamicGraph) -> dict:
    """The content of a settings.json of any format, in today's."""
    if not {"format", "task", "settings", "data"} <= set(description):
        raise ValueError(f"{path} is damaged, or was not written by sild")
    _check_format(path, description["format"])
    settings = EARLIER | description["settings"]
    if description["format"] == 1:  # Both directions of a link shared their layers.
        settings = settings | {"directions": graph.one_way or not graph.directed}
    if description["format"] < 3:
        train_for = "auc" if description["task"] == "links" else "auto"
        settings = settings | {"train_for": train_for, "refit": False}
    return description | {"format": FORMAT, "settings": settings}


def _source_from_format_1(source: dict[str, Any], graph: DynamicGraph, window: int) -> dict:
    names, options = source.pop("feature_names"), source["options"] or {}
    ends = {end: str(options[end]) for end in ("source", "target") if options.get(end)}
    return source | {
        "features": names and [{"name": name} for name in names],
        "columns": {
            end: (int(name) if name.isdecimal() else 0, name) for end, name in ends.items()
        },
        "virtual_past": window - 1 if graph.one_way and graph.node_time is not None else None,
    }


@dataclasses.dataclass
class StoredRun:
    task: str
    settings: Settings
    source: Source
    graph: DynamicGraph
    weights: dict[str, Tensor]
    shape: dict[str, Any]  # the model's arguments beside the settings
    description: dict[str, Any]  # the content of settings.json


def read_run(folder: Path) -> StoredRun:
    """A finished run, also one that was stopped while it moved out of `NEXT`."""

    def path(name: str) -> Path:
        moving = (folder / NEXT / METRICS).exists() and (folder / NEXT / name).exists()
        return folder / NEXT / name if moving else folder / name

    if not path(METRICS).exists() or not path(MODEL).exists():
        raise FileNotFoundError(f"{folder} holds no finished run: run `sild train` first")
    (weights, shape), (tensors, kind) = read_tensors(path(MODEL)), read_tensors(path(GRAPH))
    written, source = read_json(path(SETTINGS)), read_json(path(SOURCE))
    rows = {n.removeprefix(_ROWS): tensors.pop(n) for n in list(tensors) if n.startswith(_ROWS)}
    ids = {shape.pop("run", None), kind.pop("run", None)}
    graph = DynamicGraph(**{**kind, **tensors})
    description = upgraded_description(path(SETTINGS), written, graph)
    is_first_format = written["format"] == 1  # It has no ids, so only the sizes can disagree.
    if (
        ids != {None if is_first_format else _run_id(written, source)}
        or shape["num_features"] != graph.x.shape[-1]
        or len(source.get("ids") or range(graph.num_nodes)) != graph.num_nodes
    ):
        raise ValueError(f"{folder} mixes the files of different runs, or one was edited")
    settings = Settings(**description["settings"])
    (source["timeline"] or {}).pop("format", None)  # It had a version of its own in some runs.
    source = _source_from_format_1(source, graph, settings.window) if is_first_format else source
    known = dataclasses.replace(Source(**source), notes=[], rows=rows or None)
    return StoredRun(description["task"], settings, known, graph, weights, shape, description)

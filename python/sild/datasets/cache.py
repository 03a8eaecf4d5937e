"""Keeps derived features on disk, under a digest of what they were derived from."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
from torch import Tensor

from ..atomic import write_bytes


def cached(name: str, inputs: bytes, compute: Callable[[], Tensor]) -> Tensor:
    """`compute()`, or what it returned before for the same `name` and `inputs`."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = home / "sild" / f"{name}-{hashlib.sha256(inputs).hexdigest()[:16]}.safetensors"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(path, safetensors.torch.save({"value": compute().contiguous()}))
    return safetensors.torch.load_file(path)["value"]

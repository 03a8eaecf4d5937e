"""Writes that leave either the old file or the whole new one."""

import json
import os
import shutil
from pathlib import Path
from typing import Any


def replace(new: Path, path: Path) -> None:
    """Moves `new` to `path`, which keeps its permissions."""
    if path.exists():
        shutil.copymode(path, new)
    os.replace(new, path)


def write_bytes(path: Path, content: bytes) -> None:
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"{path} is read-only")
    temporary = path.with_name(f".{path.name}.{os.getpid()}.sild-tmp")
    try:
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def to_json(value: Any, **options: Any) -> str:
    """NumPy's and torch's numbers are written as plain ones."""
    return json.dumps(value, default=lambda number: number.tolist(), **options)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (to_json(value, indent=1) + "\n").encode())

"""Argument checks. Each error names the argument and the offending value."""

import numbers
from typing import Any

import torch
from torch import Tensor

FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
INDICES = (torch.int32, torch.int64)
MAX_INDEX = 2**31 - 1  # Prepared graphs hold 32-bit row and edge numbers.


def tensor(name: str, value: Any, dtypes: tuple[torch.dtype, ...] = FLOATS) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
    if value.layout != torch.strided:
        raise TypeError(f"{name} must be a dense tensor, got {value.layout}")
    if value.dtype not in dtypes:
        allowed = ", ".join(str(dtype).removeprefix("torch.") for dtype in dtypes)
        raise TypeError(f"{name} must have one of the dtypes {allowed}, got {value.dtype}")


def plain(value: Any) -> Any:
    """PyG's `EdgeIndex` and `Index` have no memory of their own: gives the tensor inside."""
    return value.as_tensor() if hasattr(value, "as_tensor") else value


def shape(name: str, value: Tensor, *expected: int | str) -> None:
    """Checks the shape; an axis given by a letter may have any size."""
    sizes = value.shape
    if len(sizes) == len(expected):
        for axis, wanted in enumerate(expected):
            if type(wanted) is not str and sizes[axis] != wanted:
                break
        else:
            return
    axes = ", ".join(map(str, expected))
    raise ValueError(f"{name} must have shape [{axes}], got {list(sizes)}")


def device(name: str, value: Tensor, other_name: str, other: torch.device) -> None:
    if value.device != other:
        raise ValueError(f"{name} is on {value.device} but {other_name} is on {other}")


def companion(name: str, value: Any, main_name: str, main: Tensor) -> None:
    """Checks a float tensor used with `main`. Only float64 does not mix with other dtypes."""
    tensor(name, value)
    device(name, value, main_name, main.device)
    if (value.dtype == torch.float64) != (main.dtype == torch.float64):
        raise TypeError(f"{name} has dtype {value.dtype} but {main_name} has {main.dtype}")


def count(name: str, value: Any, least: int = 0) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if not least <= value <= MAX_INDEX:
        raise ValueError(f"{name} must be from {least} to {MAX_INDEX}, got {value}")
    return int(value)


def positive(name: str, value: Any) -> None:
    if not isinstance(value, (int, float, numbers.Real)) or not 0 < float(value) < float("inf"):
        raise ValueError(f"{name} must be a positive number, got {value!r}")


def variant(value: str) -> None:
    if value not in ("stamp", "mag"):
        raise ValueError(f"variant must be 'stamp' or 'mag', got {value!r}")


def index_pairs(name: str, value: Any, length: str = "E") -> None:
    tensor(name, value, INDICES)
    shape(name, value, 2, length)
    count(f"the length of {name}", value.shape[1])


def ids(name: str, value: Tensor, size: int, what: str = "node id") -> int:
    """Checks that every id is in [0, size), and returns the largest plus one. Synchronises."""
    if value.numel() == 0:
        return 0
    low, high = torch.stack(torch.aminmax(value)).tolist()
    if low < 0 or high >= size:
        raise ValueError(f"{name} holds the {what} {low if low < 0 else high}, outside [0, {size})")
    return high + 1


def finite(name: str, value: Tensor) -> None:
    if value.is_floating_point() and not (good := value.isfinite()).all():
        index = int((~good).nonzero()[0, 0])
        raise ValueError(f"{name} must be finite, got {value[index].item()} at index {index}")


def edge_weights(name: str, value: Any, edge_index: Tensor) -> None:
    """Checks the fixed weights of a graph that is being prepared."""
    tensor(name, value, FLOATS + INDICES)
    shape(name, value, edge_index.shape[1])
    device(name, value, "edge_index", edge_index.device)
    finite(name, value)

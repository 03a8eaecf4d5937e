"""What launch code needs to know about sizes and the device."""

import functools

import torch

WARP = 32
# Pipelined loads would spend the shared memory that lets a second program share a multiprocessor.
OPTIONS = {"num_stages": 1, "enable_fp_fusion": True}
# The interpreter runs programs one after another, so it counts as a single multiprocessor.
_INTERPRETER_MULTIPROCESSORS = 1


def ceil_div(a: int, b: int) -> int:
    """Return a / b rounded up."""
    return -(-a // b)


def padded(size: int, least: int = 1) -> int:
    """Return the first of least, 2 least, 4 least, ... to reach size. Dynamo can trace this."""
    while least < size:
        least *= 2
    return least


@functools.cache
def multiprocessors(device: torch.device) -> int:
    """Return how many multiprocessors the device has."""
    if device.type == "cpu":
        return _INTERPRETER_MULTIPROCESSORS
    return int(torch.get_device_module(device).get_device_properties(device).multi_processor_count)


@functools.cache
def has_tf32(device: torch.device) -> bool:
    """Return whether the device's tensor cores read TF32, as those since Ampere do."""
    return device.type != "cuda" or torch.cuda.get_device_capability(device) >= (8, 0)


def dot_precision(dtype: torch.dtype, device: torch.device) -> str:
    """Return the PRECISION of `products`. Three TF32 products match one float32 product."""
    if dtype == torch.float64 or not has_tf32(device):
        return "ieee"
    return "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "tf32x3"

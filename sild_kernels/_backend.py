"""Which kernels serve a device, and the one call into the compiled extension."""

import functools
import importlib
import importlib.util
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# The extension is a top-level module, so that the source folder of a clone finds the installed
# one. It is loaded after torch in order to share torch's OpenMP runtime.
if importlib.util.find_spec("_sild_kernels") is None:
    raise ImportError("sild_kernels is not compiled: run `pip install .` in the clone")
native: Any = importlib.import_module("_sild_kernels")

_DTYPE_TAGS = {torch.float32: 0, torch.float64: 1, torch.float16: 2, torch.bfloat16: 3}


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which values of `dtype` are summed."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def _constant[F: Callable[..., Any]](function: F) -> F:
    """`torch.compiler.assume_constant_result`, without the second it takes to import Dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@functools.cache
def _obstacle(path: str, device: torch.device) -> str:
    """Why `path` cannot serve a device other than the CPU, and the remedy; empty if it can."""
    if device.type != "cuda" or torch.version.hip:
        return "there are kernels only for the CPU and NVIDIA GPUs; move the tensors to one"
    if path == "triton":
        return "" if importlib.util.find_spec("triton") else "run `pip install triton`"
    if not hasattr(native, "cuda"):
        return "nvcc was not found at build time; put it on PATH and reinstall sild-kernels"
    with on_device(device):
        error = native.cuda.probe()
    return error and (
        f"the CUDA kernels do not load ({error}); update the driver, or reinstall sild-kernels "
        "with an nvcc that it supports and TORCH_CUDA_ARCH_LIST set for this GPU"
    )


def _choose(path: str, device: torch.device) -> str:
    if device.type in ("cpu", "meta"):
        return "cpu"
    return "reference" if _obstacle(path, device) else path


@functools.cache
def _warn_once(reason: str) -> None:
    warnings.warn(f"sild_kernels is running its slow PyTorch reference: {reason}", stacklevel=2)


@functools.cache
def _path(path: str, device: torch.device) -> str:
    chosen = _choose(path, device)
    if chosen == "reference":
        _warn_once(_obstacle(path, device))
    return chosen


@_constant
def sparse_path(device: torch.device) -> str:
    """What runs the gathers on `device`: "cpu", "cuda" or "reference"."""
    return _path("cuda", device)


@_constant
def dense_path(device: torch.device) -> str:
    """What runs the filter and the loss on `device`: "cpu", "triton" or "reference"."""
    return _path("triton", device)


@_constant
def shared_bytes(device: torch.device) -> int:
    """The most shared memory that one block may use on a GPU."""
    properties: Any = torch.get_device_module(device).get_device_properties(device)
    return properties.shared_memory_per_block_optin


def on_device(device: torch.device) -> torch.cuda.device:
    """A context in which `device` is the current GPU; it does nothing for other devices."""
    return torch.cuda.device(device if device.type == "cuda" else -1)


def runs_cuda(like: Tensor) -> bool:
    """Whether the CUDA kernels serve the tensor."""
    return sparse_path(like.device) == "cuda"


def launch(name: str, like: Tensor, /, **arguments: Any) -> None:
    """Runs a C++ or CUDA kernel for the device and dtype of `like`. Tensors go as pointers."""
    device, tag = like.device, _DTYPE_TAGS.get(like.dtype, 0)
    if sparse_path(device) == "cuda":
        stream = torch.cuda.current_stream(device).cuda_stream if like.is_cuda else 0
        with on_device(device):
            getattr(native.cuda, name)(arguments, tag, stream)
    elif like.is_cpu:
        getattr(native.cpu, name)(arguments, tag, torch.get_num_threads())
    else:
        raise RuntimeError(f"no kernel can run {name} on {device}")


def _is_lazy(tensor: Tensor) -> bool:
    """Torch keeps a negation, or autograd's zeros, as a flag that a kernel would not see."""
    return tensor.is_neg() or tensor.data_ptr() == tensor.storage_offset() * tensor.itemsize


def dense(tensor: Tensor) -> Tensor:
    """`tensor` as a kernel reads it: contiguous, and with its values in memory."""
    return (tensor.clone() if _is_lazy(tensor) else tensor).contiguous()


def all_dense(*tensors: Tensor | None) -> list:
    """`dense` of each that is given."""
    return [None if each is None else dense(each) for each in tensors]


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """`tensor.to(dtype)`, without the microsecond that it takes to do nothing."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def strided(tensor: Tensor, batched: bool = True) -> tuple[Tensor, int, int]:
    """A `[T, N, ...]` or `[N, ...]` operand with its strides. Copies only if its rows have gaps."""
    if _is_lazy(tensor):
        tensor = tensor.clone()
    if not tensor.is_contiguous() and not (tensor[0, 0] if batched else tensor[0]).is_contiguous():
        tensor = tensor.contiguous()
    strides = tensor.stride()
    return (tensor, strides[0], strides[1]) if batched else (tensor, 0, strides[0])


def build_info(device: torch.device | str | None = None) -> dict[str, Any]:
    """Says which paths are compiled, and which of them each device (or just `device`) will use.

    Args:
        device: By default the CPU and every visible GPU.

    Examples:
        >>> build_info("cpu")["devices"]
        {'cpu': {'sparse': 'cpu', 'dense': 'cpu'}}
    """
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    devices = {}
    for each in map(torch.device, ["cpu", *gpus] if device is None else [device]):
        paths = {"sparse": "cuda", "dense": "triton"}
        entry = {kind: _choose(path, each) for kind, path in paths.items()}
        reasons = {_obstacle(paths[kind], each) for kind in paths if entry[kind] == "reference"}
        devices[str(each)] = entry | ({"reason": "; ".join(sorted(reasons))} if reasons else {})
    cuda = getattr(native, "cuda", None)
    return {
        "cpu": {"simd": native.cpu.simd(), "levels": native.cpu.levels, "openmp": native.openmp},
        "cuda": cuda and {"version": cuda.version, "architectures": cuda.architectures},
        "triton": importlib.util.find_spec("triton") is not None,
        "devices": devices,
    }

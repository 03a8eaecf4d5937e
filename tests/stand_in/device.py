"""Registers the device with torch, and sends the product's GPU kernels to their stand-ins."""

import contextlib
import importlib
import os
import types

import torch
from torch.utils._pytree import tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from sild_kernels import _backend
from support import H100_SHARED_BYTES

from . import queue
from .tensor import NAME, DeviceTensor, host_tensors, unwrap

_LIBRARY = torch.library.Library("aten", "IMPL")


class Stream:
    def __init__(self, device):
        assert torch.device(device).type == NAME

    def wait_stream(self, other):
        assert isinstance(other, Stream)


def _capture(graph, pool=None, stream=None):
    assert isinstance(stream, Stream), "torch's own stream for captures may be on another device"
    return queue.capture(graph)


def _module():
    """What the product and the benchmarks use of `torch.cuda`. It draws the CPU's numbers."""
    properties = types.SimpleNamespace(
        shared_memory_per_block_optin=H100_SHARED_BYTES, multi_processor_count=1
    )
    return types.SimpleNamespace(
        is_available=lambda: True,
        is_initialized=lambda: True,
        _is_in_bad_fork=lambda: False,
        device_count=lambda: 1,
        current_device=lambda: 0,
        get_device_name=lambda device: "stand-in",
        get_device_properties=lambda device: properties,
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
        manual_seed_all=lambda seed: None,
        get_rng_state=lambda device: torch.get_rng_state(),
        set_rng_state=lambda state, device: torch.set_rng_state(state),
        Stream=Stream,
        current_stream=Stream,
        stream=contextlib.nullcontext,
        synchronize=lambda device: queue.synchronised("synchronize"),
        CUDAGraph=queue.Graph,
        graph=_capture,
        graph_pool_handle=object,
        is_current_stream_capturing=lambda: queue.State.capturing is not None,
        empty_cache=lambda: None,
        reset_peak_memory_stats=lambda device: None,
        memory_allocated=lambda device: 0,
        max_memory_allocated=lambda device: 0,
    )


def _register_factories():
    def empty(size, dtype=None, memory_format=None, **_):
        return DeviceTensor(torch.empty(size, dtype=dtype, memory_format=memory_format))

    def empty_strided(size, stride, dtype=None, **_):
        return DeviceTensor(torch.empty_strided(size, stride, dtype=dtype))

    def copy_from(source, target, non_blocking=False):  # `torch.tensor` skips Python's dispatch.
        queue.synchronised("a copy from the host")
        unwrap(target).copy_(unwrap(source))
        return target

    _LIBRARY.impl("empty.memory_format", empty, "PrivateUse1")
    _LIBRARY.impl("empty_strided", empty_strided, "PrivateUse1")
    _LIBRARY.impl("_copy_from", copy_from, "PrivateUse1")


def _gru_cell(from_input, from_state, state, input_bias, state_bias):
    """Torch sends a GPU's GRU to a fused kernel that the CPU lacks."""
    inputs, states = (from_input + input_bias).chunk(3, 1), (from_state + state_bias).chunk(3, 1)
    reset, keep = ((inputs[gate] + states[gate]).sigmoid() for gate in (0, 1))
    return keep * state + (1 - keep) * (inputs[2] + reset * states[2]).tanh(), state.new_empty(0)


def _on_device(name, arguments):
    assert not host_tensors(arguments), f"{name} was given a pointer to the host's memory"
    return tree_map(unwrap, arguments)


class _EmulatedCuda:
    def __init__(self):
        self.emulator = importlib.import_module(os.environ["SILD_EMULATOR"]).cuda
        self.version, self.architectures = "emulated", ""

    def __getattr__(self, name):
        def launch(*arguments):
            kernel, held = getattr(self.emulator, name), _on_device(name, arguments)
            before = self.emulator.launches()
            kernel(*held)
            for number in range(self.emulator.launches() - before):
                queue.launched(name, None if number else lambda: kernel(*held))

        return launch


def _interpret_triton():
    from triton.runtime.interpreter import InterpretedFunction

    run = InterpretedFunction.run

    def launch(kernel, *args, **kwargs):
        name = kernel.fn.__name__
        args, kwargs = _on_device(name, (args, kwargs))
        run(kernel, *args, **kwargs)
        queue.launched(name, lambda: run(kernel, *args, **kwargs))

    InterpretedFunction.run = launch


def install():
    _setup_privateuseone_for_python_backend(NAME, _module())
    _register_factories()
    _LIBRARY.impl("_thnn_fused_gru_cell", _gru_cell, "AutogradPrivateUse1")
    torch.autograd.set_multithreading_enabled(False)
    _backend.native.cuda = _EmulatedCuda()
    obstacle = _backend._obstacle
    _backend._obstacle = lambda path, on: "" if on.type == NAME else obstacle(path, on)
    _interpret_triton()

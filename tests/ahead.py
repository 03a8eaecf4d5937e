"""Compiles the Triton kernels for a GPU that is not there, and reads the code.

Run as a script, this file stands in for the CUDA driver and calls the real launch code, so each
kernel is compiled with the constants, options and specialisations that a launch would choose.
"""

import importlib
import json
import re
import subprocess
import sys
import tempfile

import torch
import triton

from support import environment


def launch_filter(
    dtype, T, D, hidden, N=3, window=0, split=False, gradients="both", gate=False, indexed=False
):
    from sild_kernels._mlp import Mlp
    from sild_kernels._triton import spectral

    acc = torch.promote_types(dtype, torch.float32)
    h = torch.empty(T, N, D, dtype=dtype)
    shapes = [(hidden, 2 * D), (hidden,), (1, hidden), (1,)]
    factors = torch.empty((window or T) // 2 + 1, dtype=acc) if gate else None
    mlp = Mlp(*(torch.empty(shape, dtype=acc) for shape in shapes), factors)
    out = torch.empty(T // 2 + 1, N, D, 2, dtype=acc) if split else h
    grads = {"both": (out, out), "invariant": (out, None), "variant": (None, out)}[gradients]
    if indexed:
        inputs = (h.flatten(0, 1), torch.empty(window, N, dtype=torch.int64), mlp, 0.7)
        spectral.indexed_forward(*inputs, out, out)
        spectral.indexed_backward(*inputs, *grads, h.to(acc))
    else:
        inputs = (h, mlp, 0.7, window, split)
        spectral.filter_forward(*inputs, out, out)
        spectral.filter_backward(*inputs, *grads, h)


def launch_mask(dtype, T, D):
    from sild_kernels._triton import spectral

    h = torch.empty(T, 3, D, dtype=dtype)
    mask = torch.empty(T // 2 + 1, 3, D, dtype=torch.promote_types(dtype, torch.float32))
    spectral.mask_forward(h, mask, h)
    spectral.mask_gradient(h, h, mask)
    spectral.mask_gradient(h, h, mask[..., :1].contiguous())


def launch_loss(dtype, P, S, C=None):
    from sild_kernels import _loss_state
    from sild_kernels._triton import invariance

    acc = torch.promote_types(dtype, torch.float32)
    classes = () if C is None else (C,)
    logits = torch.empty(P, *classes, dtype=dtype)
    variant_logits = torch.empty(S, *classes, dtype=torch.float64)
    target = torch.empty(P, dtype=acc if C is None else torch.int64)
    loss = torch.empty((), dtype=acc)
    state = _loss_state.blank(variant_logits)
    invariance.forward(logits, variant_logits, target, loss, state)
    invariance.backward(loss, logits, target, state, logits)


def launch_project(dtype, D, first, second=0, relu=False):
    from sild_kernels._triton import projection

    x, one, two = (torch.empty(3, size, dtype=dtype) for size in (D, first, second))
    weight, own = torch.empty(first + second, D), one if relu else None
    projection.project(x, weight, None if relu else torch.empty(first), own, relu, one, two)
    projection.project_backward(x, weight, one, two, own, x, own)


def compile_launches(capability, op, dtype, **sizes):
    """Return the kernels that a forward and a backward call would run on this architecture."""
    from triton.backends.compiler import GPUTarget

    class Driver:
        def get_current_target(self):
            return GPUTarget("cuda", capability, 32)

        def get_current_device(self):
            return capability  # Triton keeps a target and a cache per device

        def get_current_stream(self, device):
            return 0

    kernels = []

    def compile_only(kernel, grid):
        return lambda *args, **kwargs: kernels.append(kernel.warmup(*args, grid=grid, **kwargs))

    importlib.import_module("sild_kernels._triton.launch").has_tf32 = lambda _: capability >= 80
    triton.runtime.driver.set_active(Driver())
    triton.JITFunction.__getitem__ = compile_only
    globals()[f"launch_{op}"](getattr(torch, dtype), **sizes)
    return kernels


def case(op, dtype="float32", **sizes):
    return {"op": op, "dtype": dtype, **sizes}


def compile_elsewhere(capability, cases):
    """Compile in a process without the interpreter. Returns each case's list of kernels."""
    command = [sys.executable, __file__, str(capability), json.dumps(cases)]
    env = environment(TRITON_INTERPRET="0")
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def cuobjdump(*arguments):
    command = [triton.knobs.nvidia.cuobjdump.path, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def resources(binary, *options):
    """Each kernel's mangled name, its registers and its bytes of stack, which holds the spills."""
    listing = cuobjdump("--dump-resource-usage", *options, binary)
    found = re.findall(r"Function (\S+):\s+REG:(\d+) STACK:(\d+)", listing)
    return [(name, int(registers), int(stack)) for name, registers, stack in found]


def loop_lengths(binary):
    """The instructions in each loop, from a branch back to its target; inner loops come first."""
    size = 16  # bytes in an instruction
    branches = re.findall(r"/\*(\w+)\*/.*\bBRA\b.*?0x(\w+) ?;", cuobjdump("--dump-sass", binary))
    lengths = [(int(at, 16) - int(target, 16)) // size + 1 for at, target in branches]
    return [length for length in lengths if length > 1]


def describe(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as binary:
        binary.write(kernel.asm["cubin"])
        binary.flush()
        [(_, registers, stack)] = resources(binary.name)
        loops = loop_lengths(binary.name) if kernel.name == "window_backward_kernel" else None
    return {
        "name": kernel.name,
        "hash": kernel.hash,
        "shared": kernel.metadata.shared,
        "warps": kernel.metadata.num_warps,
        "registers": registers,
        "stack": stack,
        "loops": loops,
        "atomics": bool(re.search(r"\b(atom|red)\.", kernel.asm["ptx"])),
    }


if __name__ == "__main__":
    capability, cases = int(sys.argv[1]), json.loads(sys.argv[2])
    print(json.dumps([[*map(describe, compile_launches(capability, **each))] for each in cases]))

"""The compiled GPU kernels keep to their budgets of registers, stack and instructions.

`stand_in/test_launches.py` has the budgets of launches and synchronisations.
"""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.importorskip("triton")

from ahead import case, compile_elsewhere, resources
from bench.workloads import GENERATED, REAL, SNAPSHOTS
from sild_kernels import _backend

# Registers, on sm_90 and with no stack. At 64, half of a multiprocessor's threads can be resident.
CUDA = {
    r"gather_kernel<float, (4, 1|2, 2|1, .)>": 64,
    r"gather_kernel<float, 2, 1>": 72,
    r"edge_dot_kernel<float": 40,
    r"merge_kernel<.*<float>": 64,
    r"attention_kernel<float": 80,
    r"vote_kernel": 48,
    r"(keys|arrange|pad|hubs|survey|count|weigh)_kernel": 32,
}
# Registers and bytes of stack, on sm_80 and sm_90. At 255, 8 warps can be resident.
TRITON = {
    "window_forward": (208, 0),
    "window_backward": (255, 128),
    "indexed_forward": (208, 0),
    "indexed_backward": (255, 128),
    "filter_forward": (255, 0),
    "filter_backward": (255, 96),
    "mask": (255, 0),
    "project": (255, 0),
    "binary": (96, 40),  # The stack is for a double's cosine.
    "class": (192, 0),
}
# The causal backward pass has no register to spare, so a gate's factors and sums spill too.
GATE_STACK = {"window_backward_kernel": 64}
# An H100 SXM: its 132 multiprocessors each issue 4 instructions a cycle, and it reads 3.35 TB/s.
INSTRUCTIONS_PER_BYTE = 132 * 4 * 1.755e9 / 3.35e12
WORKLOADS = [each for each in (*GENERATED, *REAL) if SNAPSHOTS in each.families]


def workload_cases():
    """What the ops and a training step launch. The step needs no gradient of the variant part."""
    for width, first, second in [(32, 16, 0), (16, 16, 2), (32, 32, 0), (64, 16, 0), (16, 32, 32)]:
        yield case("project", D=width, first=first, second=second, relu=not second)
    for w in WORKLOADS:
        sizes = {"T": w.steps, "D": w.width}
        trained = {"split": True} if w.classes else {"window": w.window, "indexed": True}
        for form in (
            {},
            {"split": True},
            {"window": w.window},
            trained | {"gradients": "invariant"},
            trained | {"gradients": "invariant", "gate": True},
            trained | {"gradients": "invariant", "gate": True, "indexed": False},
        ):
            yield case("filter", hidden=w.width, **sizes, **form)
        yield case("mask", **sizes)
        yield case("loss", P=w.nodes, S=w.samples, C=w.classes or None)


@pytest.fixture(scope="module")
def compiled():
    """For each architecture, the pairs of a case and one of its kernels."""
    cases, architectures = list(workload_cases()), (80, 90)
    with ThreadPoolExecutor() as pool:
        results = pool.map(lambda each: compile_elsewhere(each, cases), architectures)
    return {
        architecture: [
            (each, kernel)
            for each, kernels in zip(cases, result, strict=True)
            for kernel in kernels
        ]
        for architecture, result in zip(architectures, results, strict=True)
    }


@pytest.mark.parametrize("architecture", [80, 90])
def test_triton_registers_and_stack(compiled, architecture):
    over = []
    for each, kernel in compiled[architecture]:
        [(registers, stack)] = (v for k, v in TRITON.items() if kernel["name"].startswith(k))
        stack += GATE_STACK.get(kernel["name"], 0) if each.get("gate") else 0
        if kernel["registers"] > registers or kernel["stack"] > stack:
            over.append((each, kernel["name"], kernel["registers"], kernel["stack"]))
    assert not over


def test_the_windows_backward_pass_issues_within_twice_its_memory_floor(compiled):
    """For link training's D = 16. It reads h and two gradients, and writes one."""
    from sild_kernels._triton import tiles

    tile = tiles.choose(T=16, D=16, hidden=16, window=6, itemsize=4, backward=True)
    floor = 4 * tile.BN * 16 * 4 * INSTRUCTIONS_PER_BYTE
    kernels = [kernel for each, kernel in compiled[90] if kernel["loops"] and each["D"] == 16]
    assert kernels
    for kernel in kernels:
        one_snapshot, _over_nodes = kernel["loops"]
        assert one_snapshot * kernel["warps"] <= 2 * floor


def test_cuda_registers_and_stack():
    built = getattr(_backend.native, "cuda", None)
    if built is None or "90" not in built.architectures:
        pytest.skip("the extension has no code for sm_90")
    kernels = resources(_backend.native.__file__, "--gpu-architecture", "sm_90")
    names = subprocess.check_output(["c++filt", *(each[0] for each in kernels)], text=True)
    used, over = set(), []
    for name, (_, registers, stack) in zip(names.splitlines(), kernels, strict=True):
        if not re.search("half|bfloat16|double|nothing", name):  # The benchmarks are in float32.
            [pattern] = (each for each in CUDA if re.search(each, name))
            used.add(pattern)
            if registers > CUDA[pattern] or stack:
                over.append((name, registers, stack))
    assert not over
    assert used == CUDA.keys()

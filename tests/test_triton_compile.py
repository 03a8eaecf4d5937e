"""Every Triton kernel compiles for real GPUs, within the shared memory that `fits` allows."""

import re

import pytest

pytest.importorskip("triton")

from ahead import case, compile_elsewhere
from support import ROOT

SHARED_BYTES = {75: 64 * 1024, 80: 163 * 1024, 86: 99 * 1024, 90: 227 * 1024}
WORKLOADS = [(16, 16), (24, 16), (17, 32), (100, 16)]  # T and D


def fits(shared_bytes, dtype, T=0, D=0, hidden=0, window=0, **_):
    from sild_kernels._triton import spectral

    itemsize = 8 if dtype == "float64" else 4
    return spectral.fits(T, D, hidden, window, itemsize, shared_bytes)


def largest(shared_bytes, start, axis):
    """The case that doubles one size of `start` for as long as it fits."""
    while fits(shared_bytes, **(larger := start | {axis: 2 * start[axis]})):
        start = larger
    return start


def check_shared_memory(capability, cases):
    """Each kernel fits the device, and `fits` refuses any device with a byte less than it uses."""
    compiled = compile_elsewhere(capability, cases)
    for each, kernels in zip(cases, compiled, strict=True):
        for kernel in kernels:
            assert kernel["shared"] <= SHARED_BYTES[capability], (each, kernel)
            if each["op"] not in ("loss", "project"):
                assert not fits(kernel["shared"] - 1, **each), (each, kernel)
            assert not kernel["atomics"], (each, kernel)
    return compiled


@pytest.mark.parametrize(("T", "D"), WORKLOADS)
def test_the_benchmark_workloads_fit_an_h100(T, D):
    for hidden, window in [(0, 0), (D, 0), (2 * D, 0), (D, 6), (2 * D, 6)]:
        assert fits(SHARED_BYTES[90], **case("filter", T=T, D=D, hidden=hidden, window=window))


@pytest.mark.parametrize("capability", SHARED_BYTES)
def test_windows_to_32_fit_at_any_length(capability):
    each = case("filter", T=100_000, D=16, hidden=32, window=32)
    assert fits(SHARED_BYTES[capability], **each)


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles(capability):
    cases = [
        case("filter", T=16, D=16, hidden=32),
        case("filter", T=17, D=32, hidden=64, split=True, gate=True),
        case("filter", T=17, D=32, hidden=64, window=6),
        case("filter", "bfloat16", T=23, D=5, hidden=7, gradients="variant"),
        case("filter", "float16", T=1, D=1, hidden=1, window=1, gradients="invariant"),
        case("filter", "float64", T=1, D=3, hidden=5),
        case("filter", "float64", T=9, D=3, hidden=5, window=3, gate=True),
        case("filter", T=17, D=32, hidden=64, window=6, indexed=True, gate=True),
        case("filter", "bfloat16", T=1, D=1, hidden=1, window=1, indexed=True, gradients="variant"),
        case("mask", T=24, D=16),
        case("project", D=13, first=17, second=6),
        case("loss", P=1000, S=1000),
        case("loss", "float64", P=1, S=2),
        case("loss", P=1000, S=100, C=23),
        case("loss", "bfloat16", P=1, S=2, C=1),
    ]
    compiled = check_shared_memory(capability, cases)
    sources = (ROOT / "sild_kernels" / "_triton").glob("*.py")
    defined = {
        name for path in sources for name in re.findall(r"def (\w+_kernel)\(", path.read_text())
    }
    assert {kernel["name"] for kernels in compiled for kernel in kernels} == defined


@pytest.mark.parametrize("capability", SHARED_BYTES)
def test_the_largest_inputs_that_fit_compile_within_shared_memory(capability):
    small = case("filter", T=15, D=16, hidden=32)
    cases = [
        largest(SHARED_BYTES[capability], small | {"dtype": "float16"}, "T"),
        largest(SHARED_BYTES[capability], small, "D"),
        largest(SHARED_BYTES[capability], small | {"window": 2}, "hidden"),
        largest(SHARED_BYTES[capability], case("mask", T=15, D=16), "T"),
        case("project", D=64, first=16, relu=True),
    ]
    check_shared_memory(capability, cases)


def test_new_lengths_and_node_counts_reuse_the_kernels():
    filters = [case("filter", T=T, N=N, D=16, hidden=32) for T, N in [(16, 3), (1, 16), (31, 1)]]
    windows = [each | {"window": 1} for each in filters]
    losses = [case("loss", P=P, S=S) for P, S in [(1, 2), (16, 16), (5000, 999)]]
    compiled = compile_elsewhere(90, filters + windows + losses)
    for first in (0, 3, 6):
        assert compiled[first] == compiled[first + 1] == compiled[first + 2]

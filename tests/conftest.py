"""Device fixtures. Without a GPU, its kernels run on CPU tensors through the real launch code."""

import importlib
import os

import pytest
import torch

# For the workers of `pytest -n`, whose idle threads would otherwise spin on each other's cores.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# Triton reads this when a kernel is defined, so it must be set before any is imported.
if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")

from sild_kernels import _backend
from support import H100_SHARED_BYTES

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
CUDA = pytest.param("cuda", marks=needs_gpu)
# test_cuda_emulation.py builds the emulator, and starts pytest again with this set.
EMULATED = ["emulated"] if os.environ.get("SILD_EMULATOR") else []
# test_stand_in.py runs these, in a process of their own.
collect_ignore = ["stand_in"]


def pytest_addoption(parser):
    levels = _backend.native.cpu.levels
    parser.addoption("--simd", choices=levels, default=levels[-1], help="the CPU kernels' level")
    parser.addoption("--seed", type=int, default=0, help="draws other inputs, as a GPU would")


def pytest_configure(config):
    _backend.native.cpu.use_level(_backend.native.cpu.levels.index(config.getoption("simd")))


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def seed(request):
    torch.manual_seed(request.config.getoption("seed"))


@pytest.fixture(params=["cpu", CUDA])
def device(request):
    return torch.empty(0, device=request.param).device


@pytest.fixture(params=["cpu", *EMULATED, CUDA])
def sparse_device(request, monkeypatch):
    if request.param != "emulated":
        return torch.empty(0, device=request.param).device
    emulator = importlib.import_module(os.environ["SILD_EMULATOR"])
    monkeypatch.setattr(_backend.native, "cuda", emulator.cuda, raising=False)
    monkeypatch.setattr(_backend, "sparse_path", _backend._constant(lambda device: "cuda"))
    return torch.device("cpu")


@pytest.fixture(params=["cpu", "interpreter", CUDA])
def dense_device(request, monkeypatch):
    if request.param != "interpreter":
        return torch.empty(0, device=request.param).device
    if os.environ.get("TRITON_INTERPRET") != "1":
        pytest.skip("the Triton kernels run on the GPU")
    pytest.importorskip("triton")
    monkeypatch.setattr(_backend, "dense_path", _backend._constant(lambda device: "triton"))
    monkeypatch.setattr(_backend, "shared_bytes", _backend._constant(lambda _: H100_SHARED_BYTES))
    return torch.device("cpu")

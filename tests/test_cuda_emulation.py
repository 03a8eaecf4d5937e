"""Runs the sparse ops' tests again on the CUDA source, compiled as host C++ under sanitizers."""

from emulation import needs_emulator, run_pytest


@needs_emulator
def test_cuda_kernels_on_fibers(tmp_path_factory):
    names = "stamp", "snapshot", "attention", "edge_dot", "batches", "communities"
    modules = [f"tests/test_{name}.py" for name in names]
    run_pytest(tmp_path_factory.getbasetemp(), "-k", "emulated", *modules)

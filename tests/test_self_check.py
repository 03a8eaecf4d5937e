"""`python -m sild_kernels`."""

import subprocess
import sys

import pytest

import sild_kernels as sk
from sild_kernels.__main__ import main
from support import environment

OPS = [
    *("stamp_aggregate", "snapshot_spmm", "snapshot_attention", "edge_dot", "spectral_filter"),
    *("spectral_split", "spectral_mask", "invariance_loss"),
]


def test_it_prints_the_build_and_checks_every_op(tmp_path):
    command = [sys.executable, "-m", "sild_kernels"]
    run = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    for word in (*OPS, sk.build_info()["cpu"]["simd"], "PyTorch, ms"):
        assert word in run.stdout


def slightly_wrong_gradient(op):
    return lambda x, *rest, **options: op(x + 1e-3 * (x - x.detach()), *rest, **options)


def raising(op):
    def run(*_, **__):
        raise RuntimeError("no kernel image is available")

    return run


@pytest.mark.parametrize("spoil", [slightly_wrong_gradient, raising])
@pytest.mark.parametrize("name", OPS)
def test_a_faulty_op_fails_it_and_the_others_still_run(monkeypatch, capsys, name, spoil):
    monkeypatch.setattr(sk, name, spoil(getattr(sk, name)))
    assert main(["--device", "cpu", "--nodes", "30"]) == 1
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith(tuple(OPS))]
    assert {line.split()[0].rstrip(",") for line in lines} == set(OPS)
    assert all(line.startswith(name) == ("FAILED" in line) for line in lines)

"""The benchmarks' GPU code. The times mean nothing here."""

import os

import pytest

from bench import ops, sweeps
from bench.__main__ import main
from bench.results import TODAY, Results

TINY = "--compile none --seconds 0.001 --shape nodes=12,edges=40,width=4,steps=3,window=2,samples=4"
# Loaded into the workers as a pytest plugin.
FAULT = """
from dataclasses import replace

from bench.ops import OPS
from bench.spec import Candidate
from stand_in import queue


def spoil(message):
    def build(case):
        queue.State.sticky_error = message
        raise RuntimeError(message)

    return Candidate(message, build)


dot = OPS["edge_dot"]
faulty = [spoil("an illegal memory access"), spoil("operation not supported")]
OPS["edge_dot"] = replace(dot, peers=[*faulty, dot.peers[-1]])
"""


def run(gpu, out, *flags):
    assert main([*TINY.split(), f"--device={gpu}", f"--out={out}", *flags]) == 0
    return Results.load(out)


def test_every_op_is_checked_and_timed(gpu, tmp_path, capsys):
    results = run(gpu, tmp_path / "run.json")
    assert results.machines[str(gpu)]["gpu"] == "stand-in"
    rows = {(row.op, row.candidate): row for row in results.rows}
    for op in ops.OPS.values():
        assert rows[op.name, "ours"].seconds > 0
        assert rows[op.name, TODAY].status == "ok", rows[op.name, TODAY]
        for peer in op.peers:
            if "CSR" not in peer.name:  # The stand-in has no sparse layouts.
                row = rows[op.name, peer.name]
                assert row.status in ("ok", "not run", "not installed"), row
    assert f"step on {gpu}" in capsys.readouterr().out


def test_a_sticky_error_spoils_no_other_row(gpu, tmp_path, monkeypatch):
    (tmp_path / "fault.py").write_text(FAULT)
    monkeypatch.setenv("PYTEST_PLUGINS", "fault", prepend=",")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    rows = run(gpu, tmp_path / "run.json", "--op", "edge_dot", "spectral_mask").rows
    statuses = [row.status for row in rows if row.status != "not run"]
    assert statuses == ["ok", "ok", "failed", "unsupported", *["ok"] * 5]


def test_the_sweep_changes_the_kernels_and_names_the_best(gpu, monkeypatch, capsys):
    from sild_kernels._triton import spectral

    def seconds(run, device):
        return 1.0 if spectral.choose_tile(16, 16, 0, 0, 4, False).BN == 8 else 2.0

    monkeypatch.setattr(sweeps, "_median_seconds", seconds)
    assert main(["tune", "--constant", "MASK_VALUES", f"--device={gpu}", "--scale=0.0002"]) == 0
    assert capsys.readouterr().out.split()[-3:] == ["MASK_VALUES", "16", "0.500"]
    with pytest.raises(SystemExit):
        main(["tune", "--constant", "threads", f"--device={gpu}"])
    assert "needs --build" in capsys.readouterr().err

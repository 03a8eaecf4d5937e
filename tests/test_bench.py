"""The benchmark command, on tiny shapes. Nothing here depends on speed."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

pytest.importorskip("pytest_benchmark")

from bench import files, ops, scores, workloads
from bench.__main__ import main
from bench.results import Results, Row
from bench.settings import ROOT, Settings

TINY = "--device cpu --compile none --seconds 0.001 --shape nodes=40,edges=300,width=8,steps=5"

# Loaded into the workers as a pytest plugin.
FAULTS = """
import os
from dataclasses import replace

import torch

from bench.ops import OPS
from bench.spec import Candidate

dot, mask = OPS["edge_dot"], OPS["spectral_mask"]
good = dot.peers[-1]
OPS["edge_dot"] = replace(dot, peers=[
    Candidate("missing", lambda case: __import__("no_such_peer")),
    Candidate("greedy", lambda case: torch.empty(2**31, dtype=torch.uint8)),
    Candidate("dying", lambda case: os._exit(9)),
    Candidate("sloppy", lambda case: lambda a, b: 2 * good.build(case)(a, b)),
    good,
])
# The right values with a gradient that is a thousandth too large.
OPS["spectral_mask"] = replace(
    mask, ours=lambda case: lambda h, m: mask.ours(case)(h + 1e-3 * (h - h.detach()), m)
)
"""


def bench(arguments, out, **environment):
    command = [sys.executable, "-m", "bench", *arguments.split(), "--out", out]
    environment = {**os.environ, **environment}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert out.exists(), done.stderr
    return done


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("bench") / "run.json"
    done = bench(TINY, out)
    assert done.returncode == 0, done.stdout + done.stderr
    return out, done.stdout


def test_every_op_is_checked_and_timed_beside_every_peer(run):
    out, text = run
    rows = {(row.op, row.candidate): row for row in Results.load(out).rows}
    for op in ops.OPS.values():
        assert f"{op.name} on cpu" in text
        assert rows[op.name, "ours"].seconds > 0
        if op.exact:
            assert rows[op.name, "ours"].error < 1e-4
        for peer in op.peers:
            expected = ("not run",) if peer.compiled else ("ok", "not installed")
            assert rows[op.name, peer.name].status in expected, rows[op.name, peer.name]
    for word in ("ratio", "of floor", "E rows ms", "error", "Geometric mean"):
        assert word in text
    assert out.with_suffix(".png").read_bytes().startswith(b"\x89PNG")


def test_saved_run_names_hardware_and_no_paths(run):
    text = run[0].read_text()
    machine = json.loads(text)["machines"]["cpu"]
    assert machine["cpu"]
    assert machine["versions"]["torch"]
    assert str(ROOT) not in text
    assert str(run[0].parent) not in text


@pytest.mark.skipif(sys.platform != "linux", reason="the memory limit needs Linux")
def test_faulty_peers_are_listed_and_a_wrong_result_fails(tmp_path):
    (tmp_path / "faults.py").write_text(FAULTS)
    done = bench(
        f"{TINY} --op edge_dot spectral_mask --memory-gb 1",
        tmp_path / "run.json",
        PYTEST_PLUGINS="faults",
        PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]),
    )
    rows = Results.load(tmp_path / "run.json").rows
    assert {row.candidate: row.status for row in rows if row.op == "edge_dot"} == {
        "ours": "ok",
        "missing": "not installed",
        "greedy": "out of memory",
        "dying": "crashed",
        "sloppy": "inaccurate",
        "index_select": "ok",
    }
    assert done.returncode == 1
    for word in ("not installed", "out of memory", "gradient 0 is off by 1.0e-03", "FAILED"):
        assert word in done.stdout


def test_compare_and_merged_report(run, tmp_path, capsys):
    slower = Results.load(run[0])
    slower.rows = [
        replace(row, seconds=row.seconds and 2 * row.seconds, note="second run")
        for row in slower.rows
        if row.op == "edge_dot"
    ]
    slower.save(tmp_path / "slower.json")
    both = [str(run[0]), str(tmp_path / "slower.json")]

    assert main(["compare", *both]) == 0
    text = capsys.readouterr().out
    assert "Geometric mean of time B/A: 2.00x" in text
    assert "not run" in text

    assert main(["report", *both, "--markdown"]) == 0
    text = capsys.readouterr().out
    assert "## snapshot_spmm on cpu" in text
    assert text.count("second run |") == len(slower.rows)


@pytest.mark.parametrize(
    ("ours", "floor", "needed", "verdict"),
    [(2, 1, 4, "met"), (4, 1, 4, "missed"), (6, 5, 1.92, "met"), (7, 5, 1.92, "missed")],
)
def test_target_gives_way_to_the_floor(ours, floor, needed, verdict):
    target = {"cpu": 4, "gpu": 5, "memory": None, "memory_peer": None}
    row = Row("op", "w", 1, "cpu", "float32", True, False, "ours", target, bandwidth=1)
    rows = [
        replace(row, seconds=ours, floor_bytes=floor),
        replace(row, candidate="slow", seconds=50),
        replace(row, candidate="fast", seconds=12),
    ]
    (summary,) = scores.summarise(rows)
    assert (summary.ratio, summary.needed) == pytest.approx((12 / ours, needed))
    assert summary.verdict == verdict


def test_wide_shapes_follow_the_seed():
    first, again, other = (workloads.select(Settings(seed=seed)) for seed in (1, 1, 2))
    assert first == again
    assert [w.nodes for w in first] != [w.nodes for w in other]


def test_real_graphs_are_listed_when_absent():
    chosen = workloads.select(Settings(data=None, full=True))
    assert {w.name for w in chosen if w.skipped} == {w.name for w in workloads.REAL}


@pytest.mark.parametrize(
    "text",
    [
        "1 2 7\n3 4 8\n",
        "\ufeffsrc,dst,time\r\n1,2,7\r\n\r\n3,4,8",
        '# comment\n"Time";rating;Target;Source\n7;0.5;2;1\n8;1;4;3\n',
    ],
)
def test_graph_file_forms(tmp_path, text):
    pytest.importorskip("polars")
    (tmp_path / "edges.csv").write_bytes(text.encode())
    assert files.read_edge_list(tmp_path / "edges.csv").tolist() == [[1, 3], [2, 4], [7, 8]]


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        ("--op nothing", None, "no op matches 'nothing'"),
        ("--workload nothing", None, "arxiv-like"),
        ("--shape nodes=-3", None, "'nodes=-3'"),
        ("--device tpu", None, "no device 'tpu'"),
        ("--graph edges.csv", "1,2,10,7,3\n", "cannot tell the time"),
        ("--graph edges.csv", "1,2,7\n1,2,soon\n", "line 2, column 3"),
        ("--graph edges.csv", "a,b,c\n1,2,7\n", "cannot tell the source"),
        ("--graph edges.csv", "\n", "no rows"),
        ("report edges.csv", "{}", "as a saved run"),
    ],
)
def test_bad_input_is_named(arguments, text, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    if "--graph" in arguments:
        pytest.importorskip("polars")
    if text:
        Path("edges.csv").write_text(text)
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())
    assert message in capsys.readouterr().err

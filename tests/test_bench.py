"""The benchmark command, on tiny shapes. Nothing here depends on speed."""

import json
import os
import re
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import torch

pytest.importorskip("pytest_benchmark")

from bench import files, graphs, ops, scores, sweeps, workloads
from bench.__main__ import main
from bench.results import TODAY, Results, Row
from bench.settings import ROOT, Settings
from bench.spec import Target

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
    done = bench(TINY, out, PYTEST_ADDOPTS="-k nothing")  # which the workers must not inherit
    assert done.returncode == 0, done.stdout + done.stderr
    return out, done.stdout


def test_every_op_is_checked_and_timed_beside_every_peer(run):
    out, text = run
    rows = {(row.op, row.candidate): row for row in reversed(Results.load(out).rows)}
    for op in ops.OPS.values():
        assert f"{op.name} on cpu" in text
        assert rows[op.name, "ours"].seconds > 0
        if op.exact:
            assert rows[op.name, "ours"].error < 1e-4
        for peer in op.peers:
            expected = ("not run",) if peer.compiled else ("ok", "not installed")
            assert rows[op.name, peer.name].status in expected, rows[op.name, peer.name]
        assert rows[op.name, TODAY].status == "ok", rows[op.name, TODAY]
        assert not rows[op.name, TODAY].huge_pages
    for word in ("ratio", "over today", "of floor", "E rows ms", "error", "Geometric mean"):
        assert word in text
    assert out.with_suffix(".png").read_bytes().startswith(b"\x89PNG")


def test_workers_side_by_side_give_the_same_rows(run, tmp_path):
    chosen = "edge_dot", "snapshot_spmm", "spectral_mask"
    done = bench(f"{TINY} --jobs 2 --op {' '.join(chosen)}", tmp_path / "run.json")
    assert done.returncode == 0, done.stdout + done.stderr
    alone, together = (
        sorted((*row.key, row.status) for row in Results.load(path).rows if row.op in chosen)
        for path in (run[0], tmp_path / "run.json")
    )
    assert together == alone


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
        TODAY: "ok",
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
    assert text.count("second run |") == len({row.candidate for row in slower.rows})


def case_rows(workload, ours, peers, **target):
    target = asdict(Target(cpu=4, **target))
    row = Row("op", workload, 1, "cpu", "float32", True, True, "ours", target, bandwidth=1)
    return [
        replace(row, seconds=ours, floor_bytes=ours),  # At its floor, which lowers no target.
        replace(row, seconds=2 * ours, huge_pages=False),
        replace(row, candidate=TODAY, seconds=5 * ours, huge_pages=False),
        *(
            replace(row, candidate=str(i), seconds=seconds, status="ok" if seconds else "not run")
            for i, seconds in enumerate(peers)
        ),
    ]


@pytest.mark.parametrize(
    ("times", "least", "ratio", "verdict"),
    [
        ([(2, [50, 12])], 1, 6, "met"),
        ([(4, [50, 12])], 1, 3, "missed"),
        ([(1, [18]), (1, [2])], 1, 6, "met"),
        ([(1, [18]), (1, [2])], 3, 6, "missed"),
        ([(4, [12, 20]), (1, [100, None])], 1, 3, "missed"),
        ([(1, [100, None])], 1, None, "peers not run"),
    ],
)
def test_means_and_verdicts(times, least, ratio, verdict):
    rows = [r for i, each in enumerate(times) for r in case_rows(str(i), *each, cpu_least=least)]
    (summary,) = scores.summarise(rows)
    assert (summary.ratio, summary.over_today) == pytest.approx((ratio, 2.5))
    assert (summary.needed, summary.verdict) == (4, verdict)


def test_graphs_with_no_communities_have_their_own_target():
    target = ops.OPS["stamp_aggregate_prepared"].target
    lower = {w.name for w in workloads.GENERATED if target.on(w).cpu_unstructured}
    assert "mag-like" in lower
    assert "mag-like-communities" not in lower
    rows = case_rows("a", 1, [2]) + case_rows("b", 1, [2], cpu_unstructured=1.1)
    verdicts = {summary.name: summary.verdict for summary in scores.summarise(rows)}
    assert verdicts == {"op": "missed", "op, no communities": "met"}


def test_communities_close_triangles_and_keep_the_targets_degrees():
    """With no structure, a node's neighbours are hardly ever linked to each other."""
    closed, degrees = [], []
    for communities in (False, True):
        workload = workloads.Workload("w", nodes=6000, edges=90_000, communities=communities)
        source, target = graphs.load(workload, torch.device("cpu")).edge_index.long()
        linked = torch.zeros(6000, 6000, dtype=torch.bool)
        linked[source, target] = True
        closed.append((linked[source[:3000]] & linked[target[:3000]]).sum().item())
        degrees.append(target.bincount(minlength=6000).sort().values)
    assert closed[1] > 2 * closed[0]
    assert torch.equal(*degrees)


def test_the_thread_sweep(capsys):
    threads = torch.get_num_threads()
    assert main(["threads", "--op", "snapshot_spmm", "--scale", "0.001"]) == 0
    torch.set_num_threads(threads)
    assert "aminer-like" in capsys.readouterr().out


def test_every_tuning_constant_is_swept():
    tiles = pytest.importorskip("sild_kernels._triton.tiles")
    in_cuda = re.findall(r"int (\w+) = ", (ROOT / "csrc/cuda/tuning.h").read_text())
    in_triton = [name for name in vars(tiles) if re.fullmatch("[A-Z][A-Z_]+", name)]
    assert {each.name for each in sweeps.CONSTANTS} == {*in_cuda, *in_triton} - {
        "WARP",
        "WARP_ROWS",
    }


def test_wide_shapes_follow_the_seed():
    first, again, other = (workloads.select(Settings(seed=seed)) for seed in (1, 1, 2))
    assert first == again
    assert [w.nodes for w in first] != [w.nodes for w in other]


def test_absent_data_sets_take_one_line(tmp_path):
    arguments = "--device cpu --op stamp_* --workload enron pubmed --data"
    text = bench(f"{arguments} {tmp_path}", tmp_path / "run.json").stdout
    assert [line for line in text.splitlines() if "enron" in line or "pubmed" in line] == [
        "Absent: pubmed, enron (not under --data or $SILD_DATA)."
    ]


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

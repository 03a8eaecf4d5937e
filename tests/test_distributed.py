"""Several ranks on loopback, and aggregation in column panels."""

import json
import socket
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import psutil
import pytest
import torch

import sild_kernels as sk
from sild.cli import main
from support import ROOT, SAVE_AND_WAIT, assert_close, environment, random_edges
from toys import community_events, write_events

ENV = environment(GLOO_SOCKET_IFNAME="lo")


def torchrun(ranks, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    return [*launcher, "--master-addr=127.0.0.1", f"--master-port={port}", *map(str, arguments)]


def finish(command):
    run = subprocess.run(command, env=ENV, capture_output=True, text=True, timeout=240, check=False)
    assert run.returncode == 0, run.stderr[-6000:]


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_match_one_process(ranks):
    finish(torchrun(ranks, ROOT / "tests/ranks.py"))


def test_a_killed_rank_ends_the_job_and_another_count_resumes_it(tmp_path):
    pytest.importorskip("polars")
    edges = write_events(tmp_path / "e.csv", *community_events()[1:])
    flags = ["train", "--edges", edges, "--device", "cpu", "--epochs", 40]
    saver = tmp_path / "saver.py"  # It saves after one epoch, and then waits to be killed.
    saver.write_text(SAVE_AND_WAIT)
    out = tmp_path / "shared"
    command = torchrun(3, saver, *flags, "--out", out)
    with subprocess.Popen(command, env=ENV, stderr=subprocess.DEVNULL) as job:
        while job.poll() is None and not (out / "progress.safetensors").exists():
            time.sleep(0.02)
        psutil.Process(job.pid).children()[-1].kill()
        assert job.wait(timeout=60) != 0
    assert not (out / "metrics.json").exists()
    finish(torchrun(2, "-m", "sild", *flags, "--out", out))
    main([*map(str, flags), "--out", str(tmp_path / "alone")])
    shared, alone = (
        json.loads((each / "metrics.json").read_text()) for each in (out, tmp_path / "alone")
    )
    assert shared["curves"]["loss"] == pytest.approx(alone["curves"]["loss"], rel=1e-3)
    assert shared["test"] == pytest.approx(alone["test"], abs=2e-3)
    main(["predict", str(out), "--out", str(tmp_path / "top.csv")])
    assert (tmp_path / "top.csv").read_text().startswith("source,target,score,rank")


@pytest.mark.parametrize("by_columns", [False, True])
def test_a_mapped_matrix_is_aggregated_in_panels(tmp_path, device, by_columns):
    edges, time, x = (
        random_edges(3000, 3000, 9000),
        torch.randint(5, (3000,)),
        torch.randn(3000, 203),
    )
    np.save(tmp_path / "x.npy", np.asfortranarray(x.numpy()) if by_columns else x.numpy())
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    out = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", np.float32, mapped.shape)
    graph = sk.stamp_graph(edges, time).to(device)
    tracemalloc.start()
    sk.stamp_aggregate_panels(mapped, graph, out, memory=mapped.nbytes // 10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mapped.nbytes // 10
    expected = sk.reference.stamp_aggregate(x.double(), edges, time)
    assert_close(torch.tensor(np.load(tmp_path / "out.npy")), expected, "out")
    with pytest.raises(ValueError, match="at least 24000 bytes"):
        sk.stamp_aggregate_panels(mapped, graph, out, memory=100)

"""From files to a run folder to predictions, through the command line and through Python."""

import json
import os
import subprocess
import sys
import time

import pytest
import torch

pytest.importorskip("polars")

import polars as pl

import sild
from commands import command, metrics_of, predict
from sild import Predictor, Settings
from sild.datasets.node_synthetic import HIGH, LOW
from sild.training import runs, stored
from support import ROOT, SAVE_AND_WAIT, environment, real_data
from toys import community_events, link_data, write_events


def write_features(path, x, columns="abcd"):
    frame = pl.DataFrame(x.numpy(), schema=list("abcd")).select(list(columns))
    frame.insert_column(0, pl.Series("id", [f"n{i}" for i in range(len(x))])).write_csv(path)
    return path


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("links")
    write_events(folder / "edges.csv", *community_events()[1:])
    command("train", "--edges", folder / "edges.csv", "--epochs", 20, "--out", folder / "run")
    return folder


def test_a_run_folder(trained):
    metrics = metrics_of(trained / "run")
    assert metrics["metric"] == "auc"
    assert metrics["test"] > 0.8 > metrics["untrained"]["popularity"]
    assert metrics["new_links"]["untrained"]["linked before"] == 0.5
    assert [row["snapshot"] for row in metrics["by_snapshot"]] == [5, 6]
    names = {
        "settings.json",
        "source.json",
        "graph.safetensors",
        "model.safetensors",
        "metrics.json",
    }
    assert {path.name for path in (trained / "run").glob("[!.]*")} == names | {
        "curves.png",
        "snapshots.png",
        "masks.png",
        "ranking.png",
    }


def test_top_links_are_the_best_of_all_pairs(trained, monkeypatch):
    monkeypatch.setattr("sild.tasks.scorer.RankScorer.block", 7)
    predictor = Predictor(trained / "run")
    ids = predictor.ids.to_list()
    every = predictor.scores(*zip(*[(u, v) for u in ids for v in ids if u != v], strict=True))
    best = every.sort("score", descending=True).group_by("source").head(3).sort("source", "target")
    top = predictor.top(3).sort("source", "target")
    assert top["target"].to_list() == best["target"].to_list()
    assert top["score"].to_list() == pytest.approx(best["score"].to_list(), abs=1e-6)
    same = [int(u[1:]) % 4 == int(v[1:]) % 4 for u, v in top.select("source", "target").rows()]
    assert sum(same) > 0.9 * len(same)


def test_newer_snapshots_and_unseen_nodes(trained, tmp_path, capsys):
    (tmp_path / "pairs.csv").write_text("source,target\n=new,n0\nn0,=new\n=new,n1\n")
    with pytest.raises(SystemExit, match="no node '=new'"):
        predict(capsys, trained / "run", "--pairs", tmp_path / "pairs.csv")
    rows = "".join(f"=new,n{4 * i},7\n" for i in range(8))
    (tmp_path / "new.csv").write_text("src,dst,time\n" + rows)
    (tmp_path / "all.csv").write_text((trained / "edges.csv").read_text() + rows)
    only_new, whole = (
        predict(
            capsys, trained / "run", "--edges", tmp_path / name, "--pairs", tmp_path / "pairs.csv"
        )
        for name in ("new.csv", "all.csv")
    )
    assert only_new.equals(whole)
    assert whole["source"].to_list() == ["'=new", "n0", "'=new"]
    there, back, other = whole["score"].cast(float)
    assert there == back > other


def test_ids_come_back_unchanged_and_bipartite_links_cross_sides(tmp_path, capsys):
    _, edges, snapshot = community_events()
    names = [
        "007",
        "NA",
        str(2**60),
        *map("u{}".format, range(3, 61)),
        *map("i{}".format, range(61)),
    ]
    write_events(tmp_path / "e.csv", edges + torch.tensor([[0], [61]]), snapshot, names.__getitem__)
    command("train", "--edges", tmp_path / "e.csv", "--epochs", 3, "--out", tmp_path / "run")
    top = predict(capsys, tmp_path / "run", "--top", 2)
    assert {"007", "NA", str(2**60)} < set(top["source"])
    assert top["target"].str.starts_with("i").all()
    assert not top["source"].str.starts_with("i").any()


@pytest.mark.parametrize("times", ["none", "labels", "nodes"])
def test_classes(tmp_path, capsys, times):
    x, edges, snapshot = community_events()
    rows = [f"n{i},{'wxyz'[i % 4]}" for i in range(61)]
    if times == "labels":
        rows = [f"{row},{t}" for row in rows for t in range(7)]
    (tmp_path / "y.csv").write_text("\n".join(["id,label" + ",time" * (times == "labels"), *rows]))
    flags = ["--edges", write_events(tmp_path / "e.csv", edges, snapshot)]
    if times == "nodes":
        (tmp_path / "t.csv").write_text(
            "id,year\n" + "".join(f"n{i},{2000 + i // 8}\n" for i in range(61))
        )
        flags += ["--node-times", tmp_path / "t.csv"]
    files = ["--features", write_features(tmp_path / "x.csv", x), "--labels", tmp_path / "y.csv"]
    command("train", *flags, *files, "--epochs", 40, "--out", tmp_path / "run")
    table = predict(capsys, tmp_path / "run")
    assert table.columns == ["id", "class", "p_w", "p_x", "p_y", "p_z"]
    assert sum("wxyz"[int(i[1:]) % 4] == c for i, c in table.select("id", "class").rows()) > 45
    reordered = write_features(tmp_path / "x2.csv", x, "dcba")
    assert predict(capsys, tmp_path / "run", *flags, "--features", reordered).equals(table)


def test_newer_features_replace_only_the_rows_given(tmp_path):
    x, edges, snapshot = community_events()
    files = write_events(tmp_path / "e.csv", edges, snapshot), write_features(tmp_path / "x.csv", x)
    sild.train(sild.from_files(*files), Settings(epochs=1), tmp_path / "run")
    (tmp_path / "new.csv").write_text("src,dst,time\nnew,n0,7\n")
    with pytest.raises(ValueError, match="'new' needs a row"):
        Predictor(tmp_path / "run", tmp_path / "new.csv")
    (tmp_path / "x2.csv").write_text("id,d,c,b,a\nnew,4,3,2,1\nn1,0,0,0,0\n")
    predictor = Predictor(tmp_path / "run", tmp_path / "new.csv", tmp_path / "x2.csv")
    rows = dict(zip(predictor.ids, predictor.graph.x.tolist(), strict=True))
    assert (rows["new"], rows["n1"], rows["n2"]) == ([1, 2, 3, 4], [0] * 4, x[2].tolist())


def test_another_programs_model_is_not_overwritten(tmp_path):
    (tmp_path / runs.MODEL).write_text("theirs")
    with pytest.raises(FileExistsError, match="belongs to no run"):
        sild.train(link_data(), Settings(epochs=1), tmp_path)
    assert (tmp_path / runs.MODEL).read_text() == "theirs"


def test_a_finished_run_is_kept_unless_asked(tmp_path):
    first = sild.train(link_data(), Settings(epochs=2), tmp_path)
    (tmp_path / "mine.txt").write_text("kept")
    with pytest.raises(FileExistsError, match="holds a finished run"):
        sild.train(link_data(), Settings(epochs=2), tmp_path)
    empty = link_data()
    empty.graph.x = empty.graph.x[:, :0]
    with pytest.raises(ValueError, match="needs --activity"):
        sild.train(empty, Settings(activity=False), tmp_path, overwrite=True)
    assert metrics_of(tmp_path) == first
    second = sild.train(link_data(), Settings(epochs=3), tmp_path, overwrite=True)
    assert metrics_of(tmp_path) == second != first
    assert (tmp_path / "mine.txt").read_text() == "kept"


@pytest.mark.parametrize("writes", range(9))
def test_a_run_stopped_at_any_write_resumes_to_the_same_result(tmp_path, monkeypatch, writes):
    settings, replace, left = Settings(epochs=4, objective="groupdro"), os.replace, [writes]
    monkeypatch.setattr("sild.training.loop._SAVE_EVERY", -1)
    monkeypatch.setattr(runs, "draw_run", lambda *arguments: None)

    def failing(*arguments):
        left[0] -= 1
        if left[0] == -1:
            raise KeyboardInterrupt
        replace(*arguments)

    monkeypatch.setattr(os, "replace", failing)
    with pytest.raises(KeyboardInterrupt):
        sild.train(link_data(), settings, tmp_path)
    if writes > 0:
        with pytest.raises(FileExistsError, match="other settings or data"):
            sild.train(link_data(length=8), settings, tmp_path)
    assert sild.train(link_data(), settings, tmp_path) == sild.train(link_data(), settings)


def test_a_killed_process_resumes(trained, tmp_path):
    flags = ["train", "--edges", trained / "edges.csv", "--epochs", "300", "--patience", "300"]
    env = environment()
    killed = [sys.executable, "-c", SAVE_AND_WAIT, *flags, "--out", tmp_path / "killed"]
    with subprocess.Popen(killed, cwd=ROOT, env=env, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (tmp_path / "killed" / runs.PROGRESS).exists():
            time.sleep(0.02)
        assert process.poll() is None, "the run ended before it could be killed"
        process.kill()
    for name in ("killed", "whole"):
        assert not (tmp_path / name / runs.METRICS).exists()
        command(*flags, "--out", tmp_path / name)
    assert (tmp_path / "killed/metrics.json").read_bytes() == (
        tmp_path / "whole/metrics.json"
    ).read_bytes()


@pytest.mark.parametrize("version", range(1, stored.FORMAT + 1))
@pytest.mark.parametrize("task", ["links", "nodes"])
def test_runs_stored_in_every_format_still_predict(task, version):
    folder = ROOT / f"tests/stored/{task}-{version}"
    predictor, expected = Predictor(folder, device="cpu"), pl.read_csv(folder / "expected.csv")
    table = (
        predictor.classes()
        if task == "nodes"
        else predictor.scores(expected["source"], expected["target"])
    )
    assert table.columns == expected.columns
    assert table[:, -1].to_list() == pytest.approx(expected[:, -1].to_list(), abs=1e-5)


def test_a_damaged_or_newer_checkpoint_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "FORMAT", 99)
    sild.train(link_data(), Settings(epochs=1), tmp_path)
    monkeypatch.undo()
    with pytest.raises(ValueError, match="has format 99: upgrade"):
        Predictor(tmp_path)
    (tmp_path / runs.MODEL).write_bytes(b"cut short")
    with pytest.raises(ValueError, match="is damaged"):
        Predictor(tmp_path)


def test_no_arguments_train_a_generated_graph_into_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command("train")
    command("train", "--epochs", 1)
    metrics = metrics_of(tmp_path / "runs/node-synthetic-small")
    assert metrics["metric"] == "accuracy"
    assert metrics["test"] > 0.95
    mask = dict(zip(*metrics["mask"].values(), strict=True))
    assert min(mask[frequency] for frequency in HIGH) > max(mask[frequency] for frequency in LOW)
    assert len(metrics_of(tmp_path / "runs/node-synthetic-small-2")["curves"]["loss"]) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --dataset collab --data nowhere", "aminer.org"),
        ("train --dataset dida-yelp --data nowhere", "github.com"),
        ("train --every week", "--every needs --edges"),
        ("train --dataset pubmed --shift 0.4", "only for the synthetic"),
        ("train --epochs 0", "epochs must be at least 1"),
        ("train --device gpu", "--device must be"),
        ("predict nowhere", "no finished run"),
        ("diagnose", "give --dataset"),
        ("reproduce --only nothing", "no cell matches"),
    ],
)
def test_mistakes_get_a_message(arguments, message):
    with pytest.raises(SystemExit, match=message):
        command(*arguments.split())


def test_inspect_diagnose_and_stamp(trained, tmp_path, capsys):
    command("inspect", "--edges", trained / "edges.csv", "--json")
    report = json.loads(capsys.readouterr().out)
    assert (report["events"], report["snapshots"]) == (1200, 7)
    (tmp_path / "t.csv").write_text("id,year\n" + "".join(f"n{i},{i % 5}\n" for i in range(61)))
    command(
        "diagnose",
        "--edges",
        trained / "edges.csv",
        "--node-times",
        tmp_path / "t.csv",
        "--out",
        tmp_path,
    )
    assert "STAMP" in capsys.readouterr().out
    command("stamp", "--model", "sgc", "--epochs", 2)
    assert "majority class" in capsys.readouterr().out


def test_reproduce_resumes_and_reports(tmp_path, capsys):
    flags = (
        "reproduce",
        "--out",
        tmp_path,
        "--data",
        tmp_path,
        "--only",
        "boundary*/sgc",
        "collab/SILD",
    )
    command(*flags, "--seeds", 1)
    first = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    command(*flags, "--seeds", 2)
    assert all(path.stat().st_mtime_ns == when for path, when in first.items())
    assert len(list(tmp_path.iterdir())) == 2 * len(first) == 4
    printed = capsys.readouterr()
    assert "skipping collab" in printed.err
    assert all(
        text in printed.out for text in ("not run [84.1]", " ± ", "[93.6]", "untrained: majority")
    )


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("enron.csv", []),
        ("CollegeMsg.txt", ["--every", "week"]),
        ("soc-sign-bitcoinalpha.csv.gz", ["--every", "month"]),
    ],
)
def test_real_graphs_beat_every_untrained_predictor(tmp_path, name, flags):
    command("train", "--edges", real_data(name), *flags, "--out", tmp_path)
    metrics = metrics_of(tmp_path)
    assert metrics["test"] > max(metrics["untrained"].values())

"""No command destroys what it was not asked to, whenever it fails."""

import json
import os
import shutil

import pytest

pytest.importorskip("polars")

import sild
from commands import command, metrics_of
from sild import Predictor, Settings
from sild.training import runs, stored
from support import ROOT, fill_the_disk_after
from toys import community_events, link_data, write_events


def train(out, data=None, overwrite=False, **changes):
    settings = Settings(**{"epochs": 2, "pair_features": False} | changes)
    return sild.train(data or link_data(), settings, out, overwrite=overwrite, progress_bar=False)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture(autouse=True)
def plain_pictures(monkeypatch):
    def draw(metrics, folder):
        (folder / ("masks.png" if metrics["mask"] else "curves.png")).write_text("a picture")

    monkeypatch.setattr(runs, "draw_run", draw)


def test_the_old_run_outlives_a_divergence(tmp_path):
    with pytest.raises(ValueError, match="diverged"):
        train(tmp_path, lr=1e30)  # It leaves nothing in the next one's way.
    train(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="diverged"):
        train(tmp_path, overwrite=True, lr=1e30)
    assert contents(tmp_path) == before
    assert stored.NEXT not in os.listdir(tmp_path)
    assert train(tmp_path, overwrite=True, mask=False) == metrics_of(tmp_path)
    assert "masks.png" not in os.listdir(tmp_path)
    assert stored.NEXT not in os.listdir(tmp_path)


@pytest.mark.parametrize("writes", range(11))
def test_a_failed_overwrite_leaves_one_whole_run(tmp_path, monkeypatch, writes):
    old, new = tmp_path / "old", tmp_path / "new"
    train(old)
    expected = train(new, link_data(length=8), seed=1)
    either = [Predictor(folder).top(1) for folder in (old, new)]
    fill_the_disk_after(writes, monkeypatch)
    with pytest.raises(OSError, match="No space"):
        train(old, link_data(length=8), overwrite=True, seed=1)
    assert Predictor(old).top(1).equals(either[writes >= 5])  # The fifth write is the metrics.
    assert train(old, link_data(length=8), overwrite=True, seed=1) == expected == metrics_of(old)


def test_a_second_run_into_one_folder_is_refused(tmp_path):
    with runs.open_run(tmp_path, link_data(), Settings(), overwrite=False):
        with pytest.raises(FileExistsError, match="another run is writing"):
            train(tmp_path, overwrite=True)
        assert json.loads((tmp_path / stored.SETTINGS).read_text())["settings"]["epochs"] == 300


@pytest.mark.parametrize("name", [stored.GRAPH, stored.MODEL, stored.SETTINGS, stored.SOURCE])
def test_a_mixed_folder_is_noticed(tmp_path, name):
    other = link_data(length=8)
    other.source.name = "other"
    train(tmp_path / "a")
    train(tmp_path / "b", other)
    shutil.copy(tmp_path / "b" / name, tmp_path / "a")
    with pytest.raises(ValueError, match="mixes the files of different runs"):
        Predictor(tmp_path / "a")


@pytest.mark.parametrize("text", ["", "{}", "[1]"])
def test_damaged_settings_are_named_and_can_be_overwritten(tmp_path, text):
    (tmp_path / stored.SETTINGS).write_text(text)
    with pytest.raises(FileExistsError, match=r"settings\.json is damaged.*--overwrite"):
        train(tmp_path)
    assert train(tmp_path, overwrite=True) == metrics_of(tmp_path)
    (tmp_path / stored.SETTINGS).write_text(text)
    with pytest.raises(ValueError, match=r"settings\.json is damaged"):
        Predictor(tmp_path)


def test_an_unfinished_run_of_format_1_resumes(tmp_path):
    old = stored.read_json(ROOT / "tests/stored/nodes-1" / stored.SETTINGS)
    data, settings = link_data(), Settings(**old["settings"], price=0)
    written = runs.describe(data, settings) | {"format": 1, "settings": old["settings"]}
    (tmp_path / stored.SETTINGS).write_text(json.dumps(written))
    assert sild.train(data, settings, tmp_path) == metrics_of(tmp_path)


def test_predictions_replace_no_input_and_keep_a_files_mode(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    edges = write_events(tmp_path / "new.csv", *community_events()[1:])
    train("run", sild.from_files(edges))
    (tmp_path / "alias.csv").symlink_to("run/model.safetensors")
    before = contents(tmp_path), contents(tmp_path / "run")
    for out in ("./new.csv", "run/model.safetensors", "alias.csv", "x.xlsx", "x.json.gz"):
        with pytest.raises(SystemExit, match=r"inputs|cannot write"):
            command("predict", "run", "--edges", edges, "--out", out)
    assert (contents(tmp_path), contents(tmp_path / "run")) == before
    (private := tmp_path / "private.csv").touch(0o600)
    (link := tmp_path / "link.csv").symlink_to(private)
    command("predict", "run", "--out", link)
    assert link.is_symlink()
    assert (private.read_text()[:6], private.stat().st_mode & 0o777) == ("source", 0o600)

"""The weekly routine: lists of new links, refitting, later scores, and storing newer events."""

import json
import random
import shutil

import pytest
import torch

pl = pytest.importorskip("polars")

import sild  # noqa: E402
from commands import command, metrics_of, predict, write  # noqa: E402
from sild import DynamicGraph, LinkData, Predictor  # noqa: E402
from support import ROOT, fill_the_disk_after  # noqa: E402
from toys import node_data  # noqa: E402

HEAD, MONDAY, WEEK = "src,dst,time", 1_704_067_200, 604_800


def train(data, out=None, **changes):
    return sild.train(data, out=out, progress_bar=False, **{"epochs": 4} | changes)


@pytest.fixture(scope="module")
def rows():
    """Ten weeks in which 40 people mostly meet their neighbours."""
    rng = random.Random(0)
    times = sorted(rng.sample(range(MONDAY, MONDAY + 10 * WEEK), 900))
    first = [rng.randrange(40) for _ in times]
    other = [(u + rng.choice([1, 1, 2, rng.randrange(1, 40)])) % 40 for u in first]
    return [(f"n{u}", f"n{v}", t) for u, v, t in zip(first, other, times, strict=True)]


def weeks(path, rows, start, stop):
    return write(path, [row for row in rows if start <= (row[2] - MONDAY) / WEEK < stop], HEAD)


@pytest.fixture(scope="module")
def first_weeks(rows, tmp_path_factory):
    folder = tmp_path_factory.mktemp("routine")
    edges = weeks(folder / "first.csv", rows, 0, 7.5)
    command(
        "train",
        "--edges",
        edges,
        "--every=week",
        "--epochs=4",
        "--seeds=2",
        "--out",
        folder / "run",
    )
    return folder / "run"


@pytest.fixture
def run(first_weeks, tmp_path):
    return shutil.copytree(first_weeks, tmp_path / "run")


def test_known_partners_are_marked_or_left_out(run, rows, capsys):
    met = {frozenset(row[:2]) for row in rows if row[2] < MONDAY + 7.5 * WEEK}
    every, new = predict(capsys, run, "--top", 99), predict(capsys, run, "--top", 5, "--new")
    marks = [frozenset(pair) in met for pair in every.select("source", "target").rows()]
    assert (len(every), (every["linked_before"] == "true").to_list()) == (40 * 39, marks)
    expected = every.filter(~pl.Series(marks)).group_by("source", maintain_order=True).head(5)
    assert new.select("source", "target").equals(expected.select("source", "target"))
    assert new["rank"].to_list() == list("12345") * 40


def test_a_hub_gets_a_full_list_of_new_links(tmp_path):
    """Its partners fill the usual shortlist: the only others are the least popular."""
    others = torch.randint(1, 500, (2, 3000))
    hub = torch.stack([torch.zeros(499).long(), torch.arange(1, 500)])
    edges = torch.cat([hub, others, torch.arange(500, 512).view(2, 6)], 1)
    snapshot = torch.cat([torch.randint(6, (3499,)), torch.zeros(6).long()])
    graph = DynamicGraph.from_events(torch.zeros(512, 0), edges, snapshot, 6)
    train(LinkData(graph, 4, 5), tmp_path, epochs=1)
    top = Predictor(tmp_path).top(20, [0], new=True)
    assert sorted(map(int, top["target"])) == list(range(500, 512))


@pytest.mark.parametrize(
    ("version", "head", "row"),
    [(1, HEAD, ("n1", "n2", 6)), (2, "user,item,date,weight", (1, 2, "2024-01-20", 1))],
)
def test_an_older_run_lists_all_pairs_and_takes_newer_events(tmp_path, version, head, row):
    run = shutil.copytree(ROOT / f"tests/stored/links-{version}", tmp_path / "run")
    predictor = Predictor(run)
    top = predictor.top(len(predictor.ids))
    nodes, side = len(predictor.ids), predictor.graph.targets
    assert len(top) == (nodes * (nodes - 1) if side is None else side.sum() * (~side).sum())
    scores = predictor.scores(top["source"], top["target"])["score"]
    assert top["score"].to_list() == pytest.approx(scores.to_list(), abs=1e-6)
    newer = write(tmp_path / "new.csv", [row], head)
    expected = Predictor(run, newer).top(2)
    command("update", run, "--edges", newer)
    assert Predictor(run).top(2).equals(expected)


def test_evaluate_judges_the_lists_that_predict_gave(run, rows, tmp_path, capsys):
    command("update", run, "--edges", weeks(tmp_path / "rest.csv", rows, 7.5, 8))
    lists = Predictor(run).top(99).group_by("source").agg("target")
    lists, later = dict(lists.rows()), weeks(tmp_path / "later.csv", rows, 8, 9)
    links = {row[:2] for row in pl.read_csv(later).rows()}
    links |= {(v, u) for u, v in links}
    ranks = [1 + [w for w in lists[u] if w == v or (u, w) not in links].index(v) for u, v in links]
    capsys.readouterr()
    command("evaluate", run, "--edges", later, "--json")
    report = json.loads(capsys.readouterr().out)
    assert report["links"] == len(ranks)
    assert report["mrr"] == pytest.approx(sum(1 / rank for rank in ranks) / len(ranks))
    with pytest.raises(SystemExit, match="nothing to score"):
        command("evaluate", run, "--edges", tmp_path / "rest.csv")


def test_stored_events_give_the_graph_of_the_whole_history(run, rows, tmp_path):
    before = {path.name: path.read_bytes() for path in run.glob("*.*") if path.is_file()}
    whole = weeks(tmp_path / "all.csv", rows, 0, 10)
    expected = Predictor(run, whole).top(3)
    for start, stop in ((7.5, 8.2), (8, 9), (8, 9), (9, 10)):  # An overlap, and one file twice.
        command("update", run, "--edges", weeks(tmp_path / "new.csv", rows, start, stop))
    predictor, graph = Predictor(run), sild.from_files(whole, every="week").graph
    assert predictor.top(3).equals(expected)
    for field in ("links", "ptr", "repeats", "latest"):
        assert torch.equal(getattr(predictor.graph, field), getattr(graph, field)), field
    for name in ("metrics.json", "seeds.json", "ranking.png", "masks.png"):
        assert (run / name).read_bytes() == before[name]


@pytest.mark.parametrize("writes", range(10))
def test_a_failed_update_leaves_one_whole_run(run, rows, tmp_path, monkeypatch, writes):
    newer = weeks(tmp_path / "new.csv", rows, 7.5, 10)
    either = [Predictor(run, edges).top(1) for edges in (None, newer)]
    fill_the_disk_after(writes, monkeypatch)
    with pytest.raises(OSError, match="No space"):
        Predictor(run, newer).save()
    assert Predictor(run).top(1).equals(either[writes >= 5])  # The fifth write is the metrics.
    Predictor(run, newer).save()
    assert Predictor(run).top(1).equals(either[1])
    assert (run / "seeds.json").exists()


def test_a_weighted_run_with_no_rows_takes_no_update(rows, tmp_path):
    edges = write(tmp_path / "e.csv", [(*row, 2) for row in rows[:200]], HEAD + ",weight")
    data = sild.from_files(edges, snapshots=5, weighted=True)
    data.source.rows = None  # As in format 1.
    train(data, tmp_path / "run", epochs=1, pair_features=False)
    with pytest.raises(ValueError, match="kept no rows"):
        Predictor(tmp_path / "run", edges).save()


def test_an_update_does_not_undo_another(run, rows, tmp_path):
    slow = Predictor(run, weeks(tmp_path / "a.csv", rows, 7.5, 7.7))
    Predictor(run, weeks(tmp_path / "b.csv", rows, 7.7, 7.9)).save()
    with pytest.raises(ValueError, match="has changed since it was read"):
        slow.save()


@pytest.mark.parametrize("train_for", ["rank", "auc"])
def test_refit_learns_from_the_newest_snapshots_and_reports_the_held_out_scores(
    rows, tmp_path, monkeypatch, train_for
):
    monkeypatch.setattr("sild.training.runs.draw_run", lambda *arguments: None)

    def weights(rows, refit):
        data = sild.from_files(write(tmp_path / "e.csv", rows, HEAD), every="week")
        result = train(data, tmp_path / "run", refit=refit, train_for=train_for, overwrite=True)
        saved = torch.nn.utils.parameters_to_vector(Predictor(tmp_path / "run").model.parameters())
        assert torch.equal(saved, torch.nn.utils.parameters_to_vector(result.model.parameters()))
        return saved, metrics_of(tmp_path / "run")

    (plain, held_out), (refitted, reported) = (weights(rows, refit) for refit in (False, True))
    assert reported == held_out
    assert torch.equal(weights(rows[:-30], refit=False)[0], plain)
    assert not torch.equal(weights(rows[:-30], refit=True)[0], refitted)


def test_refit_learns_the_test_labels():
    data = node_data()
    data.label = torch.where(data.split == 2, 4, data.label)
    data.num_classes = 5
    bias = [train(data, refit=on, epochs=9).model.f_inv[-1].bias[4] for on in (False, True)]
    assert bias[1] > bias[0]


def test_embeddings_are_what_the_graph_model_scores(run, capsys):
    table, predictor = predict(capsys, run, "--embeddings"), Predictor(run)
    assert (table["id"].to_list(), table.width) == (predictor.ids.to_list(), 1 + 16)
    before = predictor.scores(table["id"][:1], table["id"][1:2])["score"].to_torch().logit()
    one, other = table.drop("id").cast(pl.Float64).to_torch()[:2]
    term = (
        predictor.model.graph_weight
        * predictor.model.scale
        * torch.cosine_similarity(one, other, 0)
    )
    predictor.model.scale.zero_()
    after = predictor.scores(table["id"][:1], table["id"][1:2])["score"].to_torch().logit()
    assert float(before - after) == pytest.approx(float(term), abs=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("predict --embeddings --new", "--new goes with --top"), ("update", "give the newer")],
)
def test_mistakes_get_a_message(run, arguments, message):
    with pytest.raises(SystemExit, match=message):
        command(*arguments.split(), run)

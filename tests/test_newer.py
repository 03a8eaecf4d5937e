"""`predict --edges`: a run and a newer file make the graph that the whole history makes."""

import datetime
import random
import shutil

import pytest

pytest.importorskip("polars")


import sild
from commands import command, predict, write
from sild import Predictor, Settings
from support import ROOT

START = datetime.date(2023, 12, 20)


def history(times, seed=0):
    rng = random.Random(seed)
    return [(*rng.sample(range(9), 2), t, rng.randint(1, 3)) for t in times for _ in range(4)]


def days(count, form="%Y-%m-%d", step=1):
    return [(START + datetime.timedelta(step * i)).strftime(form) for i in range(count)]


def links(graph, ids):
    (source, target), snapshot, weight = graph.between(range(graph.num_snapshots))
    pairs = ((ids[u], ids[v]) for u, v in zip(source.tolist(), target.tolist(), strict=True))
    weights = [None] * len(snapshot) if weight is None else weight.tolist()
    return dict(zip(zip(pairs, snapshot.tolist(), strict=True), weights, strict=True))


@pytest.fixture
def trained(tmp_path, monkeypatch):
    monkeypatch.setattr("sild.training.runs.draw_run", lambda *arguments: None)

    def trained(rows, head="src,dst,time,weight", **options):
        data = sild.from_files(write(tmp_path / "old", rows, head), **options)
        sild.train(
            data, Settings(epochs=1, pair_features=False), tmp_path / "run", progress_bar=False
        )
        return tmp_path / "run"

    return trained


CASES = {  # The times, how many rows the run has, and the options.
    "an unfinished week": (days(60), 4 * 50, {"every": "week", "weighted": True}),
    "an unfinished day": (days(60), 4 * 50 + 2, {"every": "week", "weighted": True}),
    "an unfinished snapshot": (range(9), 4 * 7 + 2, {"weighted": True, "directed": True}),
    "days first": (days(48, "%d/%m/%Y"), 4 * 44, {"every": "day"}),
    "months first": (days(48, "%m/%d/%Y"), 4 * 44, {"every": "day"}),
    "off a two-year grid": ([*range(2008, 2021, 2), 2021], 4 * 7, {}),
    "off a short grid": ([2012, 2014, 2016, 2018, 2019, 2020, 2021], 4 * 4, {"weighted": True}),
    "months as they are": ([f"2020-{month:02}" for month in range(1, 9)], 4 * 6, {}),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("overlap", [0, 9, 1000])
def test_newer_rows_continue_the_history(trained, tmp_path, case, overlap):
    times, known, options = CASES[case]
    rows, head = history(times), "src,dst,time,weight"
    run = trained(rows[:known], **options)
    newer = Predictor(run, write(tmp_path / "new", rows[max(known - overlap, 0) :], head))
    whole = sild.from_files(write(tmp_path / "all", rows, head), **options)
    assert links(newer.graph, newer.ids) == links(whole.graph, whole.source.ids)
    assert newer.graph.num_snapshots == whole.graph.num_snapshots


def test_a_corrected_weight_replaces_the_old_one(trained, tmp_path):
    rows = history(range(6))
    run, rows[5] = trained(rows, weighted=True), (*rows[5][:3], 70)
    path = write(tmp_path / "all", rows, "src,dst,time,weight")
    newer, whole = Predictor(run, path), sild.from_files(path, weighted=True)
    assert links(newer.graph, newer.ids) == links(whole.graph, whole.source.ids)


def test_a_newer_file_is_laid_out_as_the_runs_was(trained, tmp_path):
    run = trained([(100 + t, u, v) for u, v, t, _ in history(range(8))], head="")
    newer = Predictor(run, write(tmp_path / "new", [(108, 1, 77)]))
    assert (("1", "77"), 8) in links(newer.graph, newer.ids)


def test_one_more_file_continues_a_folder(tmp_path):
    rows = history(range(6))
    paths = [
        write(tmp_path / "e" / f"{t}.csv", [r[:2] for r in rows if r[2] == t]) for t in range(6)
    ]
    whole, last = sild.from_files(tmp_path / "e"), paths[-1].rename(tmp_path / "5.csv")
    sild.train(sild.from_files(tmp_path / "e"), Settings(epochs=1), tmp_path / "run")
    newer = Predictor(tmp_path / "run", last)
    assert links(newer.graph, newer.ids) == links(whole.graph, whole.source.ids)


@pytest.mark.parametrize(
    ("times", "options", "following", "late"),
    [
        (days(8, step=7), {"every": "week"}, "2024-02-14", "2024-02-21"),
        (days(8, step=7), {}, "2024-02-14", "2042-02-14"),
        (range(2010, 2018), {}, 2018, 2019),
        ([f"2020-{month:02}" for month in range(1, 7)], {}, "2020-07", "2020-08"),
        (
            [d for i, d in enumerate(days(31)) if i % 7 not in (3, 4)],
            {},
            "2024-01-22",
            "2024-01-29",
        ),
    ],
)
def test_a_gap_stops_unless_it_is_allowed(trained, tmp_path, times, options, following, late):
    run, head = trained(history(times), **options), "src,dst,time"
    assert Predictor(run, write(tmp_path / "new", [(1, 2, following)], head)).source.notes == []
    write(tmp_path / "new", [(1, 2, times[-1]), (1, 2, late)], head)
    with pytest.raises(SystemExit, match=f"line 3.*{late}.*gap after the run's.*--allow-gap"):
        command("predict", run, "--edges", tmp_path / "new")
    command("predict", run, "--edges", tmp_path / "new", "--allow-gap")
    with pytest.raises(ValueError, match="before the first snapshot"):
        Predictor(
            run, write(tmp_path / "new", [(1, 2, str(times[0]).replace("20", "19", 1))], head)
        )


def test_pairs_are_read_by_the_runs_columns(trained, tmp_path, capsys):
    options = {"source": "citing", "target": "cited", "directed": True}
    run = trained(history(range(6)), "cited,citing,time,weight", **options)
    expected = Predictor(run).scores([2], [1])["score"][0]
    for head, row in (("cited,citing", (1, 2)), ("source,target", (2, 1)), ("", (2, 1))):
        table = predict(capsys, run, "--pairs", write(tmp_path / "pairs", [row], head))
        assert (*table.row(0)[:2], float(table["score"][0])) == ("2", "1", expected)


def test_an_unknown_id_does_not_end_the_others(trained, tmp_path, capsys):
    run, pairs = trained(history(range(6))), write(tmp_path / "p", [(1, 2), (1, "typo"), (3, 4)])
    assert predict(capsys, run, "--pairs", pairs)["score"].is_null().to_list() == [
        False,
        True,
        False,
    ]
    command("predict", run, "--top", 1, "--nodes", 1, "typo", 3)
    printed = capsys.readouterr()
    assert [line[0] for line in printed.out.split()[1:]] == ["1", "3"]
    assert "no node 'typo'" in printed.err
    with pytest.raises(SystemExit, match="no node 'typo'"):
        command("predict", run, "--nodes", "typo")


def test_sides_and_encodings_carry_over(trained, tmp_path):
    rows, head = history(range(7)), "user,item,time,weight"
    items = [(i, "ab"[i % 2], "" if i == 3 else i) for i in range(9)]
    run = trained(rows[:24], head, features=write(tmp_path / "x", items, "item,kind,price"))
    edges = write(tmp_path / "new", [*rows[24:], (20, 20, 6, 1)], head)
    with pytest.raises(ValueError, match="'20' needs a row in --features, with its kind"):
        Predictor(run, edges)
    newer = Predictor(run, edges, write(tmp_path / "x", [("", 20, "b")], "price,item,kind"))
    assert newer.ids[-2:].to_list() == ["20", "20"]
    assert newer.graph.x[-2:].tolist() == [[0, 0, 0, 0], [0, 1, 33 / 8, 1]]
    top = newer.top(100, ["20"])
    assert sorted(top["target"]) == sorted({str(row[1]) for row in rows} | {"20"})
    assert newer.scores(top["source"], top["target"])["score"].equals(top["score"])


def test_a_run_of_format_1_takes_newer_files(tmp_path):
    run = shutil.copytree(ROOT / "tests/stored/links-1", tmp_path / "run")
    edges = write(tmp_path / "new", [("n1", "new", 6)], "src,dst,time")
    newer = Predictor(run, edges, write(tmp_path / "x", [("new", 2, 1)], "id,b,a"))
    old = Predictor(run)
    assert links(newer.graph, newer.ids) == links(old.graph, old.ids) | {(("n1", "new"), 6): None}
    assert newer.graph.x[-1].tolist() == [1, 2]


def test_weights_add_up_in_a_run_that_kept_no_rows(trained, tmp_path):
    rows, head, options = (
        history(days(60)),
        "src,dst,time,weight",
        {"every": "week", "weighted": True},
    )
    data = sild.from_files(write(tmp_path / "old", rows[:200], head), **options)
    data.source.rows = None  # As in format 1.
    sild.train(data, Settings(epochs=1), tmp_path / "run")
    whole = sild.from_files(write(tmp_path / "all", rows, head), **options)
    for path in (tmp_path / "all", write(tmp_path / "new", rows[200:], head)):
        newer = Predictor(tmp_path / "run", path)
        assert links(newer.graph, newer.ids) == links(whole.graph, whole.source.ids)


def test_a_further_event_of_the_last_time_is_no_repeat(trained, tmp_path):
    rows = [(u, u + 1, t, 1) for t in range(5) for u in range(4)]
    run, head = trained(rows, weighted=True), "src,dst,time,weight"
    for newer, weight in ((rows[-1:], 2), (rows[-4:], 1)):
        predictor = Predictor(run, write(tmp_path / "new", newer, head))
        assert links(predictor.graph, predictor.ids)[("3", "4"), 4] == weight


def test_an_accent_in_two_characters_names_the_runs_node(trained, tmp_path, capsys):
    run = trained([("Zoë", 1, 2020, 1), *history(range(2020, 2026))])
    newer = write(tmp_path / "new", [("Zoe\u0308", 2, 2026, 1)], "src,dst,time,weight")
    predictor = Predictor(run, edges=newer)
    assert len(predictor.ids) == len(Predictor(run).ids)
    assert predictor.top(2, ["Zoe\u0308"]).equals(predictor.top(2, ["Zoë"]))
    pairs = write(tmp_path / "pairs", [("Zoe\u0308", 2), ("Zoë", 2)], "src,dst")
    one, other = map(float, predict(capsys, run, "--pairs", pairs)["score"])
    assert one == pytest.approx(other)


def test_predict_asks_for_a_header_since_it_has_no_column_flags(trained, tmp_path):
    run = trained(history(range(2020, 2026)))
    newer = write(tmp_path / "new", [(1, 2026)], "src,time")
    with pytest.raises(ValueError, match="give it a header that names source, target, time"):
        Predictor(run, edges=newer)

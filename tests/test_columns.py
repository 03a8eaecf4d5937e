"""The layouts of this field's edge files: each is read rightly, or refused with its flags."""

import datetime
import random

import pytest

pytest.importorskip("polars")

import polars as pl

from commands import write
from sild import files
from sild.files import EdgeOptions
from support import real_data

UNIX, DAY = 1_600_041_600, 86_400  # a midnight


def contacts(seed=0, people=12, count=60):
    """Source, target and a step from 0 to 5, in order of time."""
    rng = random.Random(seed)
    return [(*rng.sample(range(1, people + 1), 2), 6 * i // count) for i in range(count)]


def day(step):
    return datetime.date(2020, 3, 1) + datetime.timedelta(step)


def read_back(source, **options):
    events = files.read_events(source, EdgeOptions(**options))
    ends = (events.ids.gather(end).cast(int) for end in events.edge_index)
    return list(zip(*ends, events.snapshot.tolist(), strict=True))


LAYOUTS = {
    "time first": ("", " ", lambda u, v, t: (1000 + 20 * t, u, v)),
    "small times first": ("", " ", lambda u, v, t: (t, u, v)),
    "time first, then classes": ("", "\t", lambda u, v, t: (UNIX + t, u, v, "1A", "2B")),
    "dates first": ("", ",", lambda u, v, t: (day(t), u, v)),
    "t i j": ("t i j", " ", lambda u, v, t: (t, u, v)),
    "time third of four": ("", ",", lambda u, v, t: (u, v, UNIX + t, u % 3)),
    "time last of five": ("", ",", lambda u, v, t: (u, v, 1, u % 3, UNIX + t)),
    "konect": ("% sym posweighted\n% 60 12 12", " ", lambda u, v, t: (u, v, 2, t)),
    "double colons": ("", "::", lambda u, v, t: (u, v, 4, UNIX + t)),
    "short header": ("src,dst,ts,list_of_features", ",", lambda u, v, t: (u, v, t, 0.5, 0.1)),
    "R": ('"src" "dst" "t"', " ", None),
    "date and clock": ("src,dst,date,time", ",", lambda u, v, t: (u, v, day(t), 100 * u)),
    "year month day": ("src,dst,year,month,day", ",", lambda u, v, t: (u, v, 2020, t + 1, 3)),
    "year and month": ("month,year,src,dst", ",", lambda u, v, t: (t % 3 + 1, 2020 + t // 3, u, v)),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts_read_alike(tmp_path, name, seed):
    (head, separator, lay_out), rows = LAYOUTS[name], contacts(seed)
    laid_out = [lay_out(*row) if lay_out else (i, *row) for i, row in enumerate(rows, 1)]
    assert read_back(write(tmp_path / "e", laid_out, head, separator)) == rows


@pytest.mark.parametrize("seed", range(20))
def test_snaps_order_stands_for_any_ordinary_graph(tmp_path, seed):
    rng = random.Random(seed)
    nodes, length = rng.choice([5, 30, 300]), rng.choice([3, 30])
    rows = [(rng.randrange(nodes), rng.randrange(nodes), t % length) for t in range(600)]
    rows = sorted(rows) if seed % 2 else rows
    assert read_back(write(tmp_path / "e", rows)) == rows


@pytest.mark.parametrize(
    ("head", "lay_out", "options", "message"),
    [
        ("% sym posweighted", lambda u, v, t: (u, v, t + 1), {}, "third is a weight; pass --time"),
        ("", lambda u, v, t: (u, v, u / 8), {}, "pass --time"),
        ("", lambda u, v, t: (u, v, t, u % 4), {}, "pass --time"),
        ("", lambda u, v, t: (u, v, UNIX + t, UNIX + 9), {}, "pass --time"),
        ("", lambda u, v, t: (500 + u * v, u, v), {}, "--source COLUMN --target COLUMN --time"),
        ("src,dst,year,week", lambda u, v, t: (u, v, 2020, t), {}, "year, week are each part"),
        ("src,dst,date,time", lambda u, v, t: (u, v, day(t), 900), {"every": "hour"}, "date, time"),
    ],
)
def test_a_doubtful_guess_is_refused(tmp_path, head, lay_out, options, message):
    with pytest.raises(ValueError, match=message):
        read_back(write(tmp_path / "e", [lay_out(*row) for row in contacts()], head), **options)


def test_double_colons_within_ids_separate_nothing(tmp_path):
    events = files.read_events(write(tmp_path / "e", [("a::b", "a::c", 1), ("a::c", "a::d", 2)]))
    assert events.ids.to_list() == ["a::b", "a::c", "a::d"]


def test_unused_columns_are_named(tmp_path):
    events = files.read_events(write(tmp_path / "e", [(1, 2, 3, 4, 5)], "src,kind,dst,t,room"))
    assert "columns not used: kind, room" in events.notes


RATINGS = [(user, (3 * user + t) % 7, 4, t) for t in range(4) for user in range(5)]


@pytest.mark.parametrize(
    ("head", "options", "nodes"),
    [
        ("userId,movieId,rating,timestamp", {}, 12),
        ("customer,product,rating,time", {}, 12),
        ("% bip unweighted", {}, 12),
        ("", {"bipartite": True}, 12),
        ("userId,movieId,rating,timestamp", {"bipartite": False}, 7),
        ("src,dst,rating,time", {}, 7),
    ],
)
def test_two_sets_of_nodes_stay_apart(tmp_path, head, options, nodes):
    path = write(tmp_path / "e", RATINGS, head)
    events = files.read_events(path, EdgeOptions(**options))
    assert (len(events.ids), events.summary()["loops"] == 0) == (nodes, nodes == 12)
    assert read_back(path, **options) == [(u, v, t) for u, v, _, t in RATINGS]


def test_two_sets_with_no_header_are_questioned(tmp_path):
    rng = random.Random(0)
    rows = [(rng.randrange(40), rng.randrange(90), i % 5) for i in range(2000)]
    with pytest.raises(ValueError, match=r"40 sources and 90 targets.*pass --bipartite"):
        files.read_events(write(tmp_path / "e", rows))
    assert read_back(tmp_path / "e", bipartite=False) == rows
    answered = [(v, u, t) for u, v, t in rows if v < 40]
    assert not any(
        "bipartite" in n for n in files.read_events(write(tmp_path / "e", rows + answered)).notes
    )
    assert "--bipartite" in files.read_events(write(tmp_path / "e", RATINGS)).notes[-1]


@pytest.mark.parametrize("name", ["2020-{:02}.csv", "v2_snapshot_{}.tsv", "g_2020_01_{:02}"])
@pytest.mark.parametrize("head", ["", "from,to,weight"])
def test_a_folder_holds_a_file_for_each_snapshot(tmp_path, name, head):
    rows = contacts()
    for t in range(6):
        write(tmp_path / name.format(t + 7), [(u, v, 2) for u, v, s in rows if s == t], head)
    (tmp_path / "README").write_text("About these files")
    assert sorted(read_back(tmp_path)) == sorted(rows)
    assert set(files.read_events(tmp_path, EdgeOptions(weighted=True)).weight) == {2}
    write(tmp_path / name.format(8), [(1, 2, 2), (1, "", 2)], head)
    with pytest.raises(ValueError, match=rf"{name.format(8)}, line {2 + bool(head)}"):
        files.read_events(tmp_path)


def test_frames_read_like_files():
    pandas, rows = pytest.importorskip("pandas"), contacts()
    frame = pandas.DataFrame([(str(u), float(v), day(t)) for u, v, t in rows])
    frame.columns = ["who", "whom", "date"]
    assert read_back(frame) == rows
    assert read_back(frame.assign(date=pandas.to_datetime(frame["date"], utc=True))) == rows
    assert read_back(frame.set_index("date")) == rows
    assert read_back(pl.DataFrame(rows, ["src", "dst", "t"], orient="row")) == rows
    frame.loc[3, "who"] = None
    with pytest.raises(ValueError, match="row 4, column who: an empty cell"):
        read_back(frame)


@pytest.mark.parametrize(
    ("name", "options", "links"),
    [("weight", {}, 1), ("rating", {"weighted": True}, 1), ("rating", {}, 2)],
)
def test_a_weight_of_0_is_no_link(tmp_path, name, options, links):
    path = write(tmp_path / "e", [(1, 2, 0, 3), (2, 3, 0, "0.0")], f"src,dst,t,{name}")
    events = files.read_events(path, EdgeOptions(**options))
    assert (events.edge_index.shape[1], events.summary()["events"]) == (links, 2)


def test_real_contacts_and_ratings():
    assert len(files.read_events(real_data("InVS13.dat"), EdgeOptions(snapshots=9)).ids) == 92
    ratings = real_data("movielens-ratings.csv.gz")
    with pytest.raises(ValueError, match="--bipartite"):
        files.read_events(ratings, EdgeOptions(every="year"))
    sides = files.read_events(ratings, EdgeOptions(every="year", bipartite=True)).nodes.targets
    assert ((~sides).sum(), sides.sum()) == (520, 7723)


def test_a_folders_files_may_differ_in_case_and_in_how_they_spell_an_accent(tmp_path):
    write(tmp_path / "1.csv", [("Zoë", "bo")], "source,target")
    write(tmp_path / "2.csv", [("Zoe\u0308", "bo")], "TARGET,SOURCE")
    events = files.read_events(tmp_path)
    assert events.ids.to_list() == ["bo", "Zoë"]
    assert events.edge_index.tolist() == [[1, 0], [0, 1]]

"""Features, labels and times of nodes, joined to the graph by id."""

import pytest

pytest.importorskip("polars")

import polars as pl

import sild
from commands import write

IDS = ["a", "b", "c", "d", "Zoë"]


@pytest.fixture
def load(tmp_path):
    """`from_files` on a ring of five nodes over 2020 to 2025. Text stands for a file of it."""
    ring = [(u, IDS[i - 1], year) for year in range(2020, 2026) for i, u in enumerate(IDS)]

    def save(name, content):
        if isinstance(content, list):
            return [save(f"{name}{i}", each) for i, each in enumerate(content)]
        is_file = isinstance(content, str) and "\n" in content
        return write(tmp_path / name, [], content) if is_file else content

    def load(edges=None, **given):
        edges = save("e", edges) if edges else write(tmp_path / "e", ring, "src,dst,year")
        return sild.from_files(edges, **{name: save(name, each) for name, each in given.items()})

    return load


def features(data):
    """The rows that are not all zeros, by id."""
    return {
        i: row for i, row in zip(data.source.ids, data.graph.x.tolist(), strict=True) if any(row)
    }


def labels(data):
    names = (data.source.classes[label] for label in data.label)
    return [(data.source.ids[node], name) for node, name in zip(data.node, names, strict=True)]


def noted(data, text):
    return any(text in note for note in data.source.notes)


@pytest.mark.parametrize("head", ["", "id,x,y\n", ",0,1\n", "People\nwho,x,y\n"])
def test_features(load, head):
    data = load(features=head + "z,1,2\nb,3,4.5\n")
    assert features(data) == {"b": [3, 4.5], "z": [1, 2]}
    assert noted(data, "zeros: 4")
    assert noted(data, "ids with no edges, such as 'z', added: 1")


@pytest.mark.parametrize(
    "text",
    [",id,x,y\n0,Zoë,1,2\n", "id,2019,2020\nZoë,1,2\n", "id;x;y\nZoe\u0308;1,0;2,0\n", "Zoë 1 2\n"],
)
def test_feature_rows_find_their_node(load, text):
    assert features(load(features=text)) == {"Zoë": [1, 2]}


def test_lookalike_ids_get_a_note(load):
    assert noted(load(features="id,x\nA,1\nb,2\n"), "'a' and 'A' are two nodes")


def test_features_in_frames(load):
    assert features(load(features=pl.DataFrame({"x": [[1.0, 2.0]], "node_id": ["c"]}))) == {
        "c": [1, 2]
    }
    frame = pytest.importorskip("pandas").DataFrame({"x": [1, None], "who": ["c", "a"]})
    assert features(load(features=frame.set_index("who"))) == {"a": [1, 1], "c": [1, 0]}
    assert features(load(features=frame[["who", "x"]])) == {"a": [1, 1], "c": [1, 0]}


@pytest.mark.parametrize("gap", ["", "NA", "nan", "?"])
def test_categories_and_missing_values(load, gap):
    data = load(features=f"id,age,class\na,20,1B\nb,{gap},1A\nc,40,\nd,30,1b\n")
    expected = {"a": [20, 0, 0, 1], "b": [30, 1, 1, 0], "c": [40, 0, 0, 0], "d": [30, 0, 0, 1]}
    assert features(data) == expected


def test_free_text_is_left_out_and_named(load):
    data = load(features="id,x,title\na,1,t\n" + "".join(f"n{i},2,t{i}\n" for i in range(30)))
    assert data.graph.x.shape[1] == 1
    assert noted(data, "not used as features: title")


def test_several_files_of_features_are_joined(load):
    data = load(features=["id,x\na,1\n", "id,y\na,2\nb,3\n", "id,x\nb,4\n"])
    assert features(data) == {"a": [1, 2], "b": [4, 3]}
    with pytest.raises(ValueError, match="'a' already has a column x in features0"):
        load(features=["id,x\na,1\n", "id,x\na,2\n"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,x\na,1\na,2\n", "line 3.*'a' already"),
        ("id,x\na,1\nb,2\nc,l2\n", "line 4, column x: 'l2'"),
        ("id,x\na,$5\nb,$7\n", "line 2.*no unit"),
        ("id,x\na,1\u202f000\nb,2\xa0000\n", "line 2.*thousands separator"),
        ("id,x\na,inf\n", "not a finite number"),
        ('id,x\na,"1,200"\n', "thousands separator"),
        ("id,x\nq,1\n", "no id is in the edges"),
    ],
)
def test_bad_features(load, content, message):
    with pytest.raises(ValueError, match=message):
        load(features=content)


RATINGS = "".join(f"{user},{(user + t) % 2 + 1},{t}\n" for t in range(5) for user in (1, 2))


@pytest.mark.parametrize(
    ("head", "given"),
    [
        ("userId,movieId,t\n", {"features": ["userId,age\n1,30\n", "movieId,year\n1,1999\n"]}),
        ("", {"source_features": "id,age\n1,30\n", "target_features": "id,year\n1,1999\n"}),
    ],
)
def test_each_side_has_its_own_features(load, head, given):
    data = load(head + RATINGS, bipartite=True, **given)
    rows = zip(data.source.ids, data.graph.targets.tolist(), data.graph.x.tolist(), strict=True)
    assert [row for row in rows if any(row[2])] == [("1", False, [30, 0]), ("1", True, [0, 1999])]
    with pytest.raises(ValueError, match="--source-features or --target-features"):
        load(head + RATINGS, bipartite=True, features="id,age\n1,30\n")


@pytest.mark.parametrize("head", ["", "id,topic\n", ",0\n"])
def test_labels(load, head):
    data = load(labels=head + "a,10\nb,9\nc,9.0\nd,10\nZoë,9\nz,\n")
    assert labels(data) == list(zip(IDS, ["10", "9", "9", "10", "9"], strict=True))
    assert (data.source.classes, data.snapshot) == (["9", "10"], None)


def test_labels_that_look_alike_are_one_class(load):
    names = ["New York", "New\xa0York", "New York\xa0", "\u200bNew  York", "NA"]
    frame = pl.DataFrame({"id": IDS, "label": names})
    assert load(labels=frame).source.classes == ["NA", "New York"]


def test_a_value_can_mean_unlabelled(load):
    text = "txId,class\nz,unknown\n" + "".join(f"{name},{i % 2}\n" for i, name in enumerate(IDS))
    data = load(labels=text)
    assert noted(data, "classes: 0 (3), 1 (2), unknown (1)")
    assert noted(data, "--unlabelled=unknown")
    assert load(labels=text, unlabelled="unknown").source.classes == ["0", "1"]


@pytest.mark.parametrize(
    ("name", "given"),
    [("year", {}), ("labelled_on", {}), ("labelledAt", {}), ("seen", {"label_time": "seen"})],
)
def test_labels_times_are_used(load, name, given):
    text = f"id,label,{name}\na,x,2020\na,x,2021\nb,y,2023\nb,,2024\nc,y,2040\n"
    data = load(labels=text, **given)
    assert (data.snapshot.tolist(), data.split.tolist()) == ([0, 2, 5], [0, 1, 2])
    assert noted(data, "before their time, left out: 1")


def test_what_cannot_apply_is_named(load):
    text = "id,label,seen\n" + "".join(f"{name},{i % 2},2022\n" for i, name in enumerate(IDS))
    assert noted(load(labels=text), "not used for the labels: seen; if one is their time")
    for given, message in (
        ({"labels": text, "test_snapshots": 2}, "need labels with times"),
        ({"labels": text, "negatives": "all"}, "only for link prediction"),
        ({"unlabelled": "?"}, "only for --labels"),
        ({"target_features": "id,x\na,1\n"}, "pass --bipartite"),
    ):
        with pytest.raises(ValueError, match=message):
            load(**given)


@pytest.mark.parametrize("form", ["{}", "{}-06-01"])
def test_node_times(load, form):
    rows = [f"{name},{form.format(1960 + i)}\n" for i, name in enumerate([*IDS, "zz"])]
    given = {"labels": "".join(f"{name},{i % 2}\n" for i, name in enumerate(IDS)), "every": "year"}
    data = load(node_times="id,born\n" + "".join(reversed(rows)), **given)
    times = dict(zip(data.source.ids, data.graph.node_time.tolist(), strict=True))
    assert times == {name: i for i, name in enumerate([*IDS, "zz"])}
    assert noted(data, "ids with no edges, such as 'zz', added: 1")
    with pytest.raises(ValueError, match="no time for the node 'a'"):
        load(node_times="id,born\n" + "".join(rows[1:]), **given)


@pytest.mark.parametrize(
    ("head", "rest", "flags"),
    [("id,published,remarks", "ok", {}), ("id,accepted,date", "2030-01-31", {"time": "accepted"})],
)
def test_node_times_are_the_only_dates_or_the_flags_column(load, head, rest, flags):
    data = load(
        "src,dst\nb,a\nc,b\nd,c\nZoë,d\nZoe\u0308,a\n",
        labels="id,label\n" + "".join(f"{name},{i % 2}\n" for i, name in enumerate(IDS)),
        node_times=head
        + "".join(f"\n{name},{2020 + i}-01-31,{rest}" for i, name in enumerate(IDS)),
        **flags,
    )
    times = dict(zip(data.source.ids, data.graph.node_time.tolist(), strict=True))
    assert times == {name: i for i, name in enumerate(IDS)}
    assert f"node_times: columns not used for the times: {head.split(',')[2]}" in data.source.notes

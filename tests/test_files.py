"""Users' tables, as they are really saved."""

import datetime
import gzip
import json
import os
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("polars")

import polars as pl

from sild import files
from sild.cli.parser import build_parser
from sild.files import EdgeOptions
from sild.files.cuts import Past
from sild.files.edges import read_pairs, scan_events
from sild.files.timeline import Timeline
from sild.files.write import write_table
from support import ROOT, real_data

ROWS = [("007", "NA", "2020"), ("7", "Zoë", "2021"), (str(2**60), "007", "2021")]
HEAD = "src,dst,time\n"
BODY = "".join(",".join(row) + "\n" for row in ROWS)
CLEAN = HEAD + BODY


@pytest.fixture
def save(tmp_path):
    def save(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def read(save):
    def read(content, past=None, **options):
        return files.read_events(save(content), EdgeOptions(**options), past)

    return read


def rows_of(events):
    labels = map(events.timeline.label, events.snapshot.tolist())
    return list(zip(*(events.ids.gather(ends) for ends in events.edge_index), labels, strict=True))


def at(*times):
    return "src;dst;time\n" + "".join(f"a;b;{time}\n" for time in times)


SAVED = {
    "clean": CLEAN,
    "headerless": BODY,
    "gzip": gzip.compress(CLEAN.encode()),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": " " + CLEAN.replace(",", " \t ").replace("\n", " \n "),
    "spreadsheet": "\ufeff" + f"Calls,,\n,,\n{CLEAN},,\n".replace(",", ";").replace("\n", "\r\n"),
    "titles": "sep=,\nExported:,2024-01-01\n\n" + CLEAN,
    "old mac": CLEAN.replace("\n", "\r").rstrip(),
    "comments": "# a, b\n% c\n" + BODY.replace("\n", "\n#a note\n", 1),
    "snap": "# A graph\n# Time\tFromNodeId\tToNodeId\n"
    + "".join(f"{t}\t{a}\t{b}\n" for a, b, t in ROWS),
    "names": "Year,Note,TO,From\n" + "".join(f'{t},"x,\ny",{b},{a}\n' for a, b, t in ROWS),
    "quoted": "".join('"' + '", "'.join(line.split(",")) + '"\n' for line in CLEAN.split()),
    "empty columns": "".join(f",{line},\n" for line in CLEAN.split()),
    "padded": CLEAN.replace(",", "\xa0, "),
    "float years": HEAD + BODY.replace("\n", ".0\n"),
    "other names": "who,whom,year\n" + BODY,
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_read_alike(read, form):
    assert rows_of(read(SAVED[form])) == ROWS


def test_parquet_keeps_large_ids_and_dates(tmp_path):
    days = [datetime.date(2024, 1, 31), datetime.date(2024, 2, 1)]
    pl.DataFrame({"u": [2**60, 1], "v": [2**60 + 1, 2], "t": days}).write_parquet(tmp_path / "e")
    events = files.read_events(tmp_path / "e", EdgeOptions(every="month"))
    assert rows_of(events) == [(str(2**60), str(2**60 + 1), "2024-01"), ("1", "2", "2024-02")]
    assert events.nodes.targets.tolist() == [False, True, False, True]


@pytest.mark.parametrize(
    "ids", [("#a", "#b"), ('5"x', '6"y'), ("1", "01"), ("1", "+1"), ("0", "-0")]
)
def test_odd_ids_are_kept(read, ids):
    a, b = ids
    assert rows_of(read(f"{HEAD}{a},{b},1\n{b},{a},2\n")) == [(a, b, "1"), (b, a, "2")]


def test_weights_only_when_asked(read):
    assert read("1,2,-3,10\n").weight is None
    assert read("1,2,-3,10\n", weighted=True).weight.tolist() == [-3]
    assert read("u;v;t;Cost\n1;2;3;0,5\n", weight="cost").weight.tolist() == [0.5]
    assert rows_of(read("9 1 2 0 0\n", time=1, source="2", target=3)) == [("1", "2", "9")]


@pytest.mark.parametrize(
    "time",
    [
        *("2024-01-31", "2024/1/31 9:30", "2024-02-01T00:30:00+01:00", "2024-01-31T09:30:00.5Z"),
        *("31.01.2024", "31/01/2024", "1/31/24", "1/31/2024 9:30 PM", "31-Jan-24", "Jan 31, 2024"),
        *("20240131", "1706693400", "1706693400.25", "1706693400123", "1706693400123456789"),
    ],
)
def test_dates(read, time):
    assert read(at(time), every="day").timeline.label(0) == "2024-01-31"


@pytest.mark.parametrize(
    ("times", "options", "snapshots", "newer", "continued"),
    [
        ([3, 0, 1, 2], {}, [3, 0, 1, 2], [5], [5]),
        ([2001, 2005, 2012], {}, [0, 1, 2], [2030, 2012, 2013], [4, 2, 3]),
        ([2001, 2005], {"every": "year"}, [0, 4], [2007], [6]),
        ([0, 5, 6, 10], {"snapshots": 2}, [0, 0, 1, 1], [10, 11, 21], [1, 2, 4]),
        (["2024-01-07", "2024-01-08 00:00"], {"every": "week"}, [0, 1], ["2024-01-22"], [3]),
        (["1969-12-31", "1970-02-01"], {"every": "month"}, [0, 2], ["1970-03-01"], [3]),
        (
            ["01/02/2024", "01/03/2024"],
            {"every": "day", "date_format": "%m/%d/%Y"},
            [0, 1],
            ["01/05/2024"],
            [3],
        ),
    ],
)
def test_cuts_continue_into_a_newer_file(read, times, options, snapshots, newer, continued):
    old = read(at(*times), **options)
    assert old.snapshot.tolist() == snapshots
    assert old.timeline.count == max(snapshots) + 1
    timeline = Timeline.from_json(json.loads(json.dumps(vars(old.timeline))))
    assert timeline == old.timeline
    past = Past(old.nodes, timeline, np.unique(old.snapshot), allow_gap=True)
    new = read(at(*newer).replace("a;", "A;"), past, **options)
    assert new.snapshot.tolist() == continued
    assert new.timeline.count == max(continued) + 1
    assert new.ids.to_list() == ["a", "b", "A"]
    assert new.edge_index[:, 0].tolist() == [2, 1]


def test_node_numbers_do_not_depend_on_later_rows(read):
    assert read("1,9,5\n10,9,2\n").ids.to_list() == ["9", "10", "1"]
    assert read("0,1,7\n10,9,2\n1,9,5\n").ids.to_list() == ["9", "10", "1", "0"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (HEAD + "\n# note\na,b,1\na,,2\n", {}, "line 5, column dst: an empty cell"),
        (CLEAN + "a,b\n", {}, "line 5, column time"),
        (CLEAN + "a,b,c,1\n", {}, "line 5: .* 4 cells"),
        (CLEAN + '"a,b,1\nc,d,2\n', {}, "line 5: check the quote"),
        (CLEAN + "a,b,soon\n", {}, "line 5, column time: 'soon'"),
        (CLEAN + "a,b,nan\n", {}, "line 5, column time: 'nan'"),
        ("a,b\n" + BODY, {}, "line 1, column 3"),
        (CLEAN.encode("latin-1"), {}, "line 3: not UTF-8"),
        (gzip.compress(CLEAN.encode())[:-9], {}, "cannot be read"),
        (HEAD, {}, "no rows"),
        ("", {}, "no rows"),
        ("p,q,r\n" + BODY, {}, "p, q, r; pass --source"),
        ("src,src,dst,t\na,b,c,1\n", {}, "two columns are named src"),
        ("1,2,3,4,5\n", {}, "--time COLUMN"),
        (CLEAN, {"time": "when"}, "--time when"),
        (CLEAN, {"weighted": True}, "--weight COLUMN"),
        (CLEAN, {"every": "day"}, "needs dates"),
        (
            CLEAN,
            {"snapshots": 10**8},
            "are too many, the most being 67,108,864: pass --snapshots 30",
        ),
        (at("01/02/2024"), {}, "line 2.*--date-format '%d/%m/%Y'"),
        (at("2024-01-01", "2024-02-30"), {}, "line 3, column time: '2024-02-30'"),
        (at("2.019", "2.020"), {}, "thousands separator"),
        (at("1.08204E+09"), {}, "rounded by a spreadsheet"),
    ],
)
def test_errors_name_the_place(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, **options)


def test_uncut_times_are_refused_but_inspected(save):
    path = save(at(*range(10**9, 10**9 + 300 * 50_000, 50_000)))
    with pytest.raises(ValueError, match=r"300 distinct times.*--every week \(26 snapshots\)"):
        files.read_events(path)
    events = scan_events(path)
    summary, text = events.summary(), events.describe()
    assert (summary["nodes"], summary["events"], summary["snapshots"]) == (2, 300, 300)
    assert "--every week" in text


def test_summary(read):
    text = "a,b,1\nb,a,1\na,a,2\na,b,4\n"
    summary = json.loads(json.dumps(read(text).summary()))
    assert (summary["loops"], summary["repeats"], summary["counts"]) == (1, 1, [2, 1, 0, 1])
    assert read(text, directed=True).summary()["repeats"] == 0
    assert "no header: took column 1 as source" in read(text).describe()


def test_flags(capsys):
    given = build_parser().parse_args(
        ["inspect", "--edges", "e", "--time", "2", "--snapshots", "5"]
    )
    assert (given.time, given.snapshots, given.directed) == ("2", 5, None)
    for flags, message in (
        (["--help"], "%d/%m/%Y"),
        (["--edges", "a", "--edges", "b"], "one file"),
    ):
        with pytest.raises(SystemExit):
            build_parser().parse_args(["inspect", *flags])
        assert message in "".join(capsys.readouterr())


def test_title_above_a_headerless_table(read):
    events = read("Messages\n\n1 2 5\n3 4 6\n")
    assert rows_of(events) == [("1", "2", "5"), ("3", "4", "6")]
    assert "line 1 is taken as a title" in events.notes[0]


@pytest.mark.parametrize("prefix", ["", "n"])
def test_a_file_of_many_chunks(read, prefix):
    ends = np.random.default_rng(0).integers(5000, size=(2, 100_000))
    lines = [f"{prefix}{a} {prefix}{b} {i % 7}\n" for i, (a, b) in enumerate(ends.T)]
    events = read("".join(lines))
    numbers = events.ids.str.strip_prefix("n").cast(int).to_numpy()
    assert np.array_equal(numbers[events.edge_index], ends)
    assert np.array_equal(events.snapshot, np.arange(100_000) % 7)
    with pytest.raises(ValueError, match="line 90002"):
        read("".join([*lines[:90_000], "\n1 2 3 4\n", *lines[90_000:]]))


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.csv.gz", "out.parquet", "o.pq.gz"])
def test_output_reads_back(tmp_path, name):
    ids = ["=1+1", "'=x", "-5", "'-5", "@me", "+a", "007", "NA", 'a,"b"', "#tag", "# 1", "'t"]
    write_table(pl.DataFrame({"source": ids, "target": ids[::-1]}), tmp_path / name)
    assert [side.to_list() for side in read_pairs(tmp_path / name)[:2]] == [ids, ids[::-1]]
    assert os.listdir(tmp_path) == [name]


def test_formulas_stay_text(capsys):
    write_table(pl.DataFrame({"id": ["=A1", "-5"], "=p": [-1.5, 2]}), None)
    assert capsys.readouterr().out == "id,'=p\n'=A1,-1.5\n-5,2.0\n"


def test_torch_is_not_imported():
    code = "import sys, sild.files, sild.cli; print('torch' in sys.modules)"
    out = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT / "python")
    assert out.strip() == b"False"


@pytest.mark.parametrize(
    ("name", "every", "expected"),
    [
        ("CollegeMsg.txt", "week", (1899, 59_835, 29)),
        ("soc-sign-bitcoinalpha.csv.gz", "month", (3783, 24_186, 63)),
        ("enron.csv", None, (143, 2392, 11)),  # 41 of its 184 people have no edge.
    ],
)
def test_real_files(name, every, expected):
    events = files.read_events(real_data(name), EdgeOptions(every=every))
    assert (len(events.ids), len(events.snapshot), events.timeline.count) == expected

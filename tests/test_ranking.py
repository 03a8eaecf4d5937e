"""Training for rank, and the report on the lists."""

import math
import statistics

import numpy as np
import pytest
import torch

import sild
from commands import command, metrics_of, write
from sild import DynamicGraph, LinkData, Settings
from sild.graphs.asked import asked_in
from sild.graphs.past import LIFETIMES, training_period
from sild.tasks import make_task, ranking, ranking_of
from sild.tasks.scorer import AucScorer
from support import random_edges, real_data
from toys import KINDS, community_events, timed_graph, write_events

CPU = torch.device("cpu")


def train(data, device="cpu", **changes):
    return sild.train(data, device=device, progress_bar=False, **changes)


def by_definition(graph, span, score, only_new):
    """Each link's rank by `score(u, v, t)`, in plain Python."""
    first, ranks = graph.first_seen().tolist(), []
    links, snapshot, _ = graph.between(range(graph.num_snapshots))
    links = set(zip(*links.tolist(), snapshot.tolist(), strict=True))
    links |= {(v, u, t) for u, v, t in links if graph.symmetric}
    for u, v, t in links:
        old = {b for a, b, s in links if a == u and s < t} if only_new else set()
        if t not in span or u == v or max(first[u], first[v]) >= t or v in old:
            continue
        rivals = [
            score(u, w, t)
            for w in range(graph.num_nodes)
            if first[w] < t and w != u and (u, w, t) not in links and w not in old
            if graph.targets is None or graph.targets[w]
        ]
        own = score(u, v, t)
        ranks.append(1 + sum((rival > own) + (rival == own) / 2 for rival in rivals))
    return {
        "mrr": statistics.mean(1 / rank for rank in ranks),
        "hits@10": statistics.mean(rank <= 10 for rank in ranks),
        "links": len(ranks),
    }


def table_of(scorer, span):
    nodes = torch.arange(scorer.graph.num_nodes)
    t, u, v = torch.cartesian_prod(torch.tensor(span), nodes, nodes).t()
    table = scorer.pair_logits(u, v, t).view(len(span), len(nodes), -1).tolist()
    return lambda u, v, t: table[t - span.start][u][v]


@pytest.mark.parametrize("train_for", ["rank", "auc"])
@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_the_report_follows_its_definition(kind, train_for):
    data = LinkData(graph := timed_graph(kind), 5, 6)
    with torch.enable_grad():
        task = make_task(data, Settings(train_for=train_for), CPU)
    report, span, period = ranking_of(task), data.span("test"), training_period(graph, 5)
    scorer = task.scorer if train_for == "rank" else AucScorer(task.model, task.snapshots, period)
    links, snapshot, _ = graph.between(range(8))
    time = (snapshot + graph.latest.clamp(max=0.999)).tolist()
    events = [each for each in zip(*links.tolist(), time, strict=True) if each[0] != each[1]]

    def popularity(scale):
        rate = 1 / (LIFETIMES[scale] * period)
        table = {
            (v, t): sum(math.exp(rate * (s - t)) for *ends, s in events if v in ends and s < t)
            for v in range(graph.num_nodes)
            for t in span
        }
        return lambda u, v, t: table[v, t]

    def latest_partner(u, v, t, popular=popularity("medium")):  # noqa: B008
        met = [s for *ends, s in events if {u, v} == set(ends) and s < t]
        return max(met, default=-1), popular(u, v, t)

    for only_new, part in ((False, report), (True, report["new_links"])):
        expected = by_definition(graph, span, table_of(scorer, span), only_new)
        assert {name: part[name] for name in expected} == pytest.approx(expected)
        for name, rules in (
            ("recent popularity", map(popularity, ("ever", "medium"))),
            ("recent partners", [latest_partner]),
        ):  # It reports the best of several time scales, these among them.
            best = max(by_definition(graph, span, rule, only_new)["mrr"] for rule in rules)
            assert best - 1e-9 <= part["untrained"][name]["mrr"] < best + 0.05


def test_ties_take_the_mean_rank():
    scores, counted = torch.tensor([[3, 5, 3, 3, 1, 9]]), torch.tensor([[0, 1, 1, 1, 1, 0]]).bool()
    assert ranking.rank_among(scores, torch.tensor([0]), counted).tolist() == [3.0]


def test_a_sample_of_the_links_lies_within_its_error(monkeypatch):
    graph = DynamicGraph.from_events(*community_events(80, 7, 3000), 7)
    task = make_task(LinkData(graph, 4, 5), Settings(train_for="rank", epochs=1), CPU)
    with torch.no_grad():
        whole = ranking_of(task)
        monkeypatch.setattr(ranking, "_MOST_LINKS", 200)
        part = ranking_of(task)
    assert (part["links"], part["sampled_from"]) == (200, whole["links"])
    assert 0 < abs(part["mrr"] - whole["mrr"]) < 3 * part["error"]


def test_the_error_is_the_spread_of_repeated_samples_whose_sources_differ():
    group = torch.arange(50).repeat_interleave(8)
    samples = [torch.randint(1, 9, (50,))[group] + torch.randint(2, (400,)) for _ in range(500)]
    spread = statistics.stdev(float(rank.double().reciprocal().mean()) for rank in samples)
    errors = [ranking._error(rank, group) for rank in samples]
    assert statistics.mean(errors) == pytest.approx(spread, rel=0.12)


def test_training_and_validation_ignore_the_test_snapshots():
    first, second = (LinkData(timed_graph("directed"), 5, 6) for _ in range(2))
    later = slice(int(second.graph.ptr[6]), None)
    second.graph.links[:, later] = random_edges(30, 30, second.graph.links[:, later].shape[1])
    first, second = (train(data, epochs=4) for data in (first, second))
    assert (first["chosen_by"], first["curves"]) == ("mrr", second["curves"])
    assert first["ranking"] != second["ranking"]


def test_random_links_are_ranked_no_better_than_chance():
    graph = DynamicGraph.from_events(
        torch.zeros(100, 0), random_edges(100, 100, 3000), torch.randint(10, (3000,)), 10
    )
    metrics = train(LinkData(graph, 7, 8), epochs=5, refit=True)
    report = metrics["ranking"]
    assert float(metrics.model.graph_weight) == pytest.approx(0.1) == metrics["graph_weight"]
    for scores in (report, *report["untrained"].values()):
        assert scores["hits@10"] == pytest.approx(10 / 94, abs=0.04)


def test_lists_follow_a_users_taste(device):
    user = torch.randint(300, (4000,))
    group = torch.where(torch.rand(4000) < 0.9, user, torch.randint(12, (4000,))) % 12
    edges = torch.stack([user, 300 + torch.randint(30, (4000,)) * 12 + group])
    graph = DynamicGraph.from_events(
        torch.zeros(660, 0), edges, torch.randint(10, (4000,)), 10, targets=torch.arange(660) >= 300
    )
    new = train(LinkData(graph, 7, 8), device, epochs=4)["ranking"]["new_links"]
    rules = {name: scores["hits@10"] for name, scores in new["untrained"].items()}
    assert rules["walks"] > 5 * rules["recent popularity"]
    assert new["hits@10"] > 0.9 * rules["walks"]


def test_the_graph_model_learns_what_history_cannot_tell(device):
    """A node links to any node of the kind after its own, which only the features show."""
    source = torch.randint(240, (1000,))
    edges = torch.stack([source, (source + 1) % 8 + 8 * torch.randint(30, (1000,))])
    x, snapshot = torch.eye(8).repeat(30, 1), torch.randint(7, (1000,))
    graph = DynamicGraph.from_events(x, edges, snapshot, 7, directed=True)
    metrics = train(LinkData(graph, 5, 6), device, epochs=60, lr=0.03)
    ranking = metrics["ranking"]
    assert metrics["graph_weight"] == 1
    assert ranking["hits@10"] > 1.5 * ranking["without_graph_model"]["hits@10"]


@pytest.mark.parametrize(
    "changes",
    [
        {"backbone": "gat", "mask": False},
        {"model": "gcrn", "objective": "irm"},
        {"model": "egcn", "objective": "vrex"},
        {"model": "dysat", "objective": "groupdro"},
        {"model": "dida", "refit": True},
    ],
    ids=str,
)
def test_each_model_and_objective_trains_for_rank(changes):
    data = LinkData(DynamicGraph.from_events(*community_events(), 7), 5, 6)
    metrics = train(data, epochs=4, **changes)
    assert (metrics["chosen_by"], len(set(metrics["curves"]["loss"]))) == ("mrr", 4)
    assert (
        metrics["ranking"]["mrr"] > 2 * metrics["ranking"]["untrained"]["recent popularity"]["mrr"]
    )


def test_the_lists_come_first_in_the_printout_and_a_handful_says_so(tmp_path, capsys):
    pytest.importorskip("polars")
    edges = write_events(tmp_path / "e.csv", *community_events(20, 7, 120)[1:])
    for flags, chosen_by in (([], "mrr"), (["--paper", "--activity"], "auc")):
        command("train", "--edges", edges, "--epochs", 2, "--out", tmp_path / chosen_by, *flags)
        metrics, printed = metrics_of(tmp_path / chosen_by), capsys.readouterr().out
        assert (metrics["metric"], metrics["chosen_by"]) == ("auc", chosen_by)
        assert printed.splitlines()[2].split()[:2] == ["model", f"{metrics['ranking']['mrr']:.4f}"]
        assert f"from only {metrics['ranking']['links']}: do not rely" in printed


@pytest.fixture
def edits(tmp_path):
    """A file laid out as tgbl-wiki is, whose last column holds several numbers."""
    user, second = (torch.rand(700) ** 2 * 60).long(), torch.randint(400, (700,)).sort().values
    page = (user + (torch.rand(700) ** 3 * 25).long()) % 25
    rows = zip(user.tolist(), page.tolist(), (second * 60.0).tolist(), strict=True)
    rows = [(*row, 0, 0.5, -0.5) for row in rows]
    head = "user_id,item_id,timestamp,state_label,comma_separated_list_of_features"
    return write(tmp_path / "tgbl-wiki_edgelist_v2.csv", rows, head), np.array(rows)[:, :3]


@pytest.mark.parametrize("every", ["second", "hour"])
def test_tgbl_wiki_is_scored_by_tgbs_protocol(edits, every):
    path, rows = edits
    data = sild.load("tgbl-wiki", path.parent, every=every)
    task = make_task(data, Settings(train_for="rank", epochs=1), CPU)
    ids, reciprocals = data.source.ids, []
    pages = torch.tensor([number for number, name in enumerate(ids) if "page" in name])
    test = rows[rows[:, 2] > np.quantile(rows[:, 2], 0.85)].astype(int)
    users = torch.tensor([ids.index(f"user {user}") for user in test[:, 0]])
    t = torch.tensor(test[:, 2]) // {"second": 1, "hour": 3600}[every]
    with torch.no_grad():
        grid = torch.broadcast_tensors(users[:, None], pages, t[:, None])
        scores = task.scorer.pair_logits(*(each.flatten() for each in grid)).view(len(test), -1)
        report = ranking_of(task)
    for (user, page, second), row in zip(test, scores.numpy(), strict=True):
        others = np.delete(row, test[(test[:, 0] == user) & (test[:, 2] == second), 1])
        reciprocals.append(2 / (2 + (others > row[page]).sum() + (others >= row[page]).sum()))
    assert (report["links"], report["mrr"]) == (len(test), pytest.approx(np.mean(reciprocals)))
    assert asked_in(data, "train").snapshot.max() < asked_in(data, "val").snapshot.min()


def test_tgbl_wiki_reads_the_same_from_a_spreadsheet(edits):
    path, rows = edits
    lines = [f"{time:.0f};{page:.0f};{user:.0f}" for user, page, time in rows]
    (resaved := path.with_name("resaved.csv")).write_text(
        "\r\n".join(["timestamp;item_id;user_id", *lines])
    )
    one, other = (sild.load("tgbl-wiki", each) for each in (path, resaved))
    assert torch.equal(one.graph.links, other.graph.links) and one.source.ids == other.source.ids


def test_tgbl_wiki_has_tgbs_split():
    data = sild.load("tgbl-wiki", real_data("wikipedia.csv.gz"))
    assert [len(asked_in(data, split)) for split in ("val", "test")] == [23_621, 23_621]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--dataset tgbl-wiki --data nowhere", "tgb.complexdatalab.com"),
        ("--dataset tgbl-wiki --every week", "is cut --every second"),
        ("--train-for rank", "only for link prediction"),
    ],
)
def test_mistakes_get_a_message(arguments, message):
    with pytest.raises(SystemExit, match=message):
        command("train", *arguments.split())

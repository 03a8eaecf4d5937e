"""StampConv, the transform and the converters against real PyG."""

import copy
import subprocess
import sys

import pytest
import torch

import sild_kernels as sk
from sild_kernels.nn import StampConv
from support import ROOT, assert_close, random_edges

pytest.importorskip("torch_geometric")
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData, TemporalData
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.loader import NeighborLoader, NodeLoader
from torch_geometric.nn import GraphConv, HeteroConv, SAGEConv, to_hetero, to_hetero_with_bases
from torch_geometric.sampler import BaseSampler, SamplerOutput
from torch_geometric.transforms import ToSparseTensor
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE

from sild_kernels.pyg import StampWeights, snapshot_graph_from, stamp_graph_from

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")

YEARS = torch.tensor([2019, 2018, 2018, 2017, 2016, 2016])
STAR = torch.tensor([[0, 2, 3, 4, 5], [1, 1, 1, 1, 1]])
EIGHTHS = {"stamp": [2, 2, 2, 1, 1], "mag": [1, 2, 1, 2, 2]}
SPAN = (2016, 2019)
variants = pytest.mark.parametrize("variant", EIGHTHS)


def papers(nodes=40):
    edges = random_edges(nodes, nodes, 8 * nodes).unique(dim=1)
    return Data(x=torch.randn(nodes, 5), edge_index=edges, year=torch.randint(2016, 2020, (nodes,)))


def adj_t(edges, sources, targets, values=None):
    values = torch.ones(edges.shape[1]) if values is None else values
    return torch.sparse_coo_tensor(edges.flip(0), values, (targets, sources))


class OneHop(BaseSampler):
    """At most `fan_out` edges into each seed, for when NeighborLoader has no backend."""

    def __init__(self, edges, fan_out):
        self.edges, self.fan_out = edges, fan_out

    def sample_from_nodes(self, index):
        seeds = index.node.tolist()
        edge = torch.cat([(self.edges[1] == v).nonzero()[: self.fan_out, 0] for v in seeds])
        node = torch.tensor(list(dict.fromkeys(seeds + self.edges[0, edge].tolist())))
        local = torch.zeros(self.edges.max() + 1, dtype=torch.long)
        local[node] = torch.arange(len(node))
        row, col = local[self.edges[:, edge]]
        return SamplerOutput(node, row, col, edge, metadata=(index.input_id, None))

    def sample_from_edges(self, index, neg_sampling=None):
        raise NotImplementedError


def loader(data, fan_out, **options):
    if WITH_PYG_LIB or WITH_TORCH_SPARSE:
        return NeighborLoader(data, [fan_out], batch_size=3, **options)
    return NodeLoader(data, OneHop(data.edge_index, fan_out), batch_size=3, **options)


def test_stamp_conv_runs_without_pyg():
    code = """import sys; sys.modules["torch_geometric"] = None
import copy, torch; from sild_kernels.nn import StampConv
conv = copy.deepcopy(StampConv(3, 4))
print(len(conv(torch.ones(2, 3), torch.tensor([[0], [1]]), torch.zeros(2))))"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT).strip() == b"2"


def test_pyg_stays_optional():
    code = "import sys, sild_kernels.nn; print('torch_geometric' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT).strip() == b"False"


@pytest.mark.parametrize(
    "options", [{}, {"normalize": True, "project": True}, {"root_weight": False, "bias": False}]
)
def test_is_sage_when_all_times_are_equal(options, device):
    data = papers().to(device)
    sage, conv = SAGEConv(5, 4, **options).to(device), StampConv(5, 4, **options).to(device)
    conv.load_state_dict(sage.state_dict())
    out, expected = conv(data.x, data.edge_index, data.year * 0), sage(data.x, data.edge_index)
    assert_close(out, expected, "out")
    ((out + expected) * torch.randn_like(out)).sum().backward()
    for name, parameter in sage.named_parameters():
        assert_close(conv.get_parameter(name).grad, parameter.grad, name)


@pytest.mark.parametrize("channels", [(5, 3), -1])
def test_bipartite_sources_without_times_are_sage(channels):
    x, edges = (torch.randn(9, 5), torch.randn(4, 3)), random_edges(9, 4, 20)
    sage, conv = SAGEConv((5, 3), 2), StampConv(channels, 2)
    conv.load_state_dict(sage.state_dict())
    assert_close(conv(x, edges, (None, None)), sage(x, edges), "out")
    rootless = (x[0], None)
    assert_close(
        conv(rootless, edges, torch.zeros(9), (9, 4)), sage(rootless, edges, (9, 4)), "rootless"
    )


@variants
def test_every_form_of_edges_gives_the_worked_example(variant):
    conv = StampConv(6, 6, variant, root_weight=False, bias=False, time_range=SPAN)
    conv.load_state_dict({"lin_l.weight": 8 * torch.eye(6)})
    sparse, x = adj_t(STAR, 6, 6), torch.eye(6)
    outs = [conv(x, e, YEARS) for e in (STAR, EdgeIndex(STAR), sparse, sparse.to_sparse_csr())]
    outs.append(conv(x, sk.stamp_graph(STAR, YEARS, variant)))
    outs.append(conv((x, x[:2]), STAR, (YEARS, YEARS[:2])))
    outs.append(conv(x, STAR, (None, YEARS), edge_time=YEARS[STAR[0]]))
    for out in outs:
        assert out[1, STAR[0]].tolist() == EIGHTHS[variant]


@variants
def test_batches_with_all_neighbours_match_the_whole_graph(variant):
    data, conv = papers(), StampConv(5, 4, variant, time_range=SPAN)
    parts = [conv(b.x, b.edge_index, b.year)[: b.batch_size] for b in loader(data, 100)]
    assert_close(torch.cat(parts), conv(data.x, data.edge_index, data.year), "out")


@variants
@pytest.mark.filterwarnings("ignore:a batch has as many edges as nodes")
def test_transform_weighs_each_sampled_batch(variant):
    conv, pyg = StampConv(5, 4, variant, time_range=SPAN), GraphConv(5, 4)
    pyg.lin_rel.load_state_dict(conv.lin_l.state_dict())
    pyg.lin_root.load_state_dict(conv.lin_r.state_dict())
    for b in loader(papers(), 3, transform=StampWeights("year", variant, time_range=SPAN)):
        sums = torch.zeros(b.num_nodes).index_add(0, b.edge_index[1], b.edge_weight)
        assert_close(sums[: b.batch_size], torch.ones(b.batch_size), "sums")
        expected = pyg(b.x, b.edge_index, b.edge_weight)
        assert_close(conv(b.x, b.edge_index, b.year), expected, "out")


@pytest.mark.parametrize("outputs", [2, 5, 7])
@pytest.mark.parametrize("learns", [False, True])
@pytest.mark.parametrize("fewest", [1, 2**62], ids=["kernel", "blas"])
def test_either_order_of_map_and_sum_is_the_definition(
    device, monkeypatch, outputs, learns, fewest
):
    monkeypatch.setattr("sild_kernels._projection._FEWEST_VALUES", fewest)
    data, conv = papers().to(device), StampConv(5, outputs).to(device)
    exact, x = copy.deepcopy(conv).double(), data.x.requires_grad_(learns)
    out = conv(x, data.edge_index, data.year)
    summed = sk.reference.stamp_aggregate(x.double(), data.edge_index, data.year)
    expected = exact.lin_l(summed) + exact.lin_r(x.double())
    assert_close(out, expected, "out")
    upstream = torch.randn_like(out)
    grads = [
        torch.autograd.grad((result * upstream).sum(), [*layer.parameters(), *[x] * learns])
        for result, layer in ((out, conv), (expected, exact))
    ]
    for number, pair in enumerate(zip(*grads, strict=True)):
        assert_close(*pair, f"gradient {number}")


def test_hooks_on_the_linear_maps_are_called():
    data, conv = papers(), StampConv(5, 2)
    conv.lin_l.register_forward_hook(lambda layer, inputs, out: out * 0)
    assert_close(conv(data.x, data.edge_index, data.year), conv.lin_r(data.x), "out")


def test_cache_serves_one_graph():
    data, conv = papers(), StampConv(5, 4, cached=True)
    with torch.inference_mode():
        first = conv(data.x, data.edge_index, data.year)
    again = conv(data.x.requires_grad_(), data.edge_index, data.year)
    again.sum().backward()
    assert torch.equal(first, again)
    with pytest.raises(ValueError, match="cached=False"):
        conv(data.x, data.edge_index[:, 1:], data.year)
    conv.reset_parameters()
    assert conv(data.x, data.edge_index[:, 1:], data.year).shape == (40, 4)


@variants
def test_heterogeneous_relations(variant):
    data = HeteroData(paper={"year": YEARS, "num_nodes": 6}, author={"num_nodes": 6})
    for relation in [("paper", "cites", "paper"), ("author", "writes", "paper")]:
        data[relation].edge_index = STAR
    data["paper", "by", "author"].edge_index = STAR
    data["author", "mails", "author"].update({"edge_index": STAR, "time": YEARS[STAR[0]]})
    out = StampWeights(variant=variant, time_range=SPAN)(data)
    assert (8 * out["cites"].edge_weight).tolist() == EIGHTHS[variant]
    assert_close(out["writes"].edge_weight, torch.full((5,), 0.2), "mean")
    for relation in ("by", "mails"):
        assert (8 * out[relation].edge_weight).tolist() == EIGHTHS["stamp"]
    assert "edge_weight" not in data["cites"]


def test_stamp_graph_from_every_container():
    data, edge_time = Data(edge_index=STAR, year=YEARS[:, None], num_nodes=6), YEARS[STAR[0]]
    graphs = [
        stamp_graph_from(data),
        stamp_graph_from(ToSparseTensor()(data)),
        stamp_graph_from(Data(edge_index=STAR, time=edge_time, num_nodes=6)),
        stamp_graph_from(TemporalData(src=STAR[0], dst=STAR[1], t=edge_time)),
        stamp_graph_from(EdgeIndex(STAR), YEARS),
        stamp_graph_from(adj_t(STAR, 6, 2).to_sparse_csc(), YEARS),
    ]
    assert [graph.num_targets for graph in graphs] == [6, 6, 6, 6, 6, 2]
    for graph in graphs:
        assert sk.stamp_aggregate(8 * torch.eye(6), graph)[1, STAR[0]].tolist() == EIGHTHS["stamp"]


def test_snapshot_graph_from_every_container():
    edges = [random_edges(7, 7, 20).unique(dim=1) for _ in range(3)]
    weights = [torch.rand(e.shape[1]) for e in edges]
    sparse = [adj_t(e, 7, 7, w) for e, w in zip(edges, weights, strict=True)]
    flat = torch.cat(edges, 1)
    time = torch.cat([torch.full((e.shape[1],), 100 + 10 * t) for t, e in enumerate(edges)])
    x, dense = torch.randn(3, 7, 2), torch.stack(sparse).to_dense()
    for graphs in (
        [
            Data(edge_index=e, edge_weight=w, num_nodes=7)
            for e, w in zip(edges, weights, strict=True)
        ],
        sparse,
        torch.stack(sparse),
        Data(edge_index=flat, edge_weight=torch.cat(weights), time=time, num_nodes=7),
    ):
        assert_close(sk.snapshot_spmm(x, snapshot_graph_from(graphs)), dense @ x, "weighted")
    events = TemporalData(src=flat[0], dst=flat[1], t=time + torch.randint(10, time.shape))
    for graph in (
        snapshot_graph_from([EdgeIndex(e.contiguous()) for e in edges]),
        snapshot_graph_from(sparse, weighted=False),
        snapshot_graph_from(events, bin_width=10),
    ):
        assert_close(sk.snapshot_spmm(x, graph), dense.sign() @ x, "unweighted")


@pytest.mark.parametrize("shape", [(2,), (2, 1), (2, 3)])
def test_one_number_in_edge_attr_is_a_weight(shape):
    attr = torch.tensor([5.0, 7.0]).view(2, 1).expand(2, shape[-1] if shape[1:] else 1)
    data = Data(edge_index=torch.tensor([[0, 1], [1, 2]]), edge_attr=attr.reshape(shape))
    data.num_nodes = 3
    out = sk.snapshot_spmm(torch.ones(3, 1), snapshot_graph_from([data]))
    assert out.flatten().tolist() == ([0, 1, 1] if shape == (2, 3) else [0, 5, 7])


def as_many_edges_as_nodes(name="time"):
    edges = torch.tensor([[1, 2, 3, 0], [0, 0, 0, 1]])
    return Data(edge_index=edges, num_nodes=4, **{name: torch.tensor([5, 5, 6, 7])})


@pytest.mark.parametrize(("per", "twelfths"), [("edge", [3, 3, 6, 12]), ("node", [4, 4, 4, 12])])
def test_whose_times_they_are_when_the_count_cannot_tell(per, twelfths):
    data, taught = as_many_edges_as_nodes(), StampWeights()
    taught(Data(edge_index=STAR, num_nodes=6, time=YEARS if per == "node" else YEARS[1:]))
    named = StampWeights()(as_many_edges_as_nodes(f"{per}_time"))
    for out in (StampWeights(per=per)(data), taught(data), named):
        assert (12 * out.edge_weight).tolist() == twelfths
    summed = sk.stamp_aggregate(12 * torch.eye(4), stamp_graph_from(data, per=per))
    assert summed[0, 1:].tolist() == twelfths[:3]


def test_a_first_batch_with_as_many_edges_as_nodes_only_warns():
    batch = as_many_edges_as_nodes("year").update({"n_id": torch.arange(4)})
    with pytest.warns(UserWarning, match="year was taken to be the nodes'"):
        assert (3 * StampWeights()(batch).edge_weight).tolist() == [1, 1, 1, 3]


def test_pygs_index_types_serve_as_plain_tensors():
    edges, x = EdgeIndex(STAR), torch.eye(6)
    assert (8 * sk.stamp_aggregate(x, edges, YEARS)[1, STAR[0]]).tolist() == EIGHTHS["stamp"]
    assert torch.equal(sk.edge_dot(x, x + 1, edges), sk.edge_dot(x, x + 1, STAR))
    graph = sk.snapshot_graph(edges, 6, snapshot=edges[1])
    assert sk.snapshot_spmm(x, graph)[1, 1].tolist() == [1, 0, 1, 1, 1, 1]
    loss = [sk.invariance_loss(x[1:], x, target) for target in (edges[0], STAR[0])]
    assert loss[0] == loss[1]


@pytest.mark.parametrize("batch", [(3,), (40,), (2, 3)])
@pytest.mark.parametrize("outputs", [2, 7])
@pytest.mark.parametrize("form", ["node_time", "edge_time", "cached", "prepared"])
def test_a_batch_of_features_is_as_in_sage(batch, outputs, form):
    data, sage = papers(), SAGEConv(5, outputs)
    conv, time = StampConv(5, outputs, cached=form == "cached"), torch.zeros(40)
    conv.load_state_dict(sage.state_dict())
    x, edges = torch.randn(*batch, 40, 5), data.edge_index
    if form == "edge_time":
        out = conv(x, edges, edge_time=time[edges[0]])
    else:
        out = conv(x, sk.stamp_graph(edges, time)) if form == "prepared" else conv(x, edges, time)
    assert_close(out, sage(x, edges), "out")
    assert out.is_contiguous()


class Net(torch.nn.Module):
    """With a `SAGEConv` as `first`, the model that a `StampConv` should equal at equal times."""

    def __init__(self, first):
        super().__init__()
        self.first, self.second = first, SAGEConv(4, 2)

    def forward(self, x, edge_index, time):
        times = [time] if isinstance(self.first, StampConv) else []
        return self.second(self.first(x, edge_index, *times).tanh(), edge_index)


def library():
    """Papers, all of one year, and authors, who have none."""
    data = HeteroData(paper={"x": torch.randn(9, 5), "time": torch.full((9,), 2018)})
    data["author"].x = torch.randn(7, 5)
    for source in data.node_types:
        for target in data.node_types:
            sizes = data[source].num_nodes, data[target].num_nodes
            data[source, "to", target].edge_index = random_edges(*sizes, 20)
    return data


@variants
@pytest.mark.filterwarnings("ignore:StampConv got no node_time")
def test_to_hetero_is_as_with_sage(variant):
    data, stamp = library(), StampConv((-1, -1), 4, variant, time_range=SPAN)
    ours, sage = (to_hetero(Net(first), data.metadata()) for first in (stamp, SAGEConv(5, 4)))
    ours.load_state_dict(sage.state_dict())
    out, expected = (m(data.x_dict, data.edge_index_dict, data.time_dict) for m in (ours, sage))
    assert list(out) == ["paper", "author"]
    for kind in out:
        assert_close(out[kind], expected[kind], kind)


def test_message_hooks_apply_as_to_hetero_with_bases_needs():
    data = library()
    for store in data.node_stores:  # It joins the types' attributes as columns.
        store.time = torch.full((store.num_nodes, 1), 2018)
    models = (Net(StampConv(5, 4)), Net(SAGEConv(5, 4)))
    ours, sage = (to_hetero_with_bases(model, data.metadata(), 2) for model in models)
    ours.load_state_dict(sage.state_dict())
    out, expected = (m(data.x_dict, data.edge_index_dict, data.time_dict) for m in (ours, sage))
    assert_close(out["paper"], expected["paper"], "out")


def test_hetero_conv_alone_and_among_other_layers():
    data = library()
    relations, inputs = data.edge_types, (data.x_dict, data.edge_index_dict)
    sage = HeteroConv({relation: SAGEConv(5, 4) for relation in relations})
    ours = HeteroConv({relation: StampConv(5, 4) for relation in relations})
    mixed = HeteroConv({r: (StampConv if r[0] == "paper" else SAGEConv)(5, 4) for r in relations})
    for model in (ours, mixed):
        model.load_state_dict(sage.state_dict())
    with pytest.warns(UserWarning, match="plain mean"):  # of the authors among themselves
        outs = [ours(*inputs, data.time_dict), ours(*inputs, node_time_dict=data.time_dict)]
    times = {relation: data["paper"].time for relation in relations if relation[0] == "paper"}
    for out in [*outs, mixed(*inputs, times), mixed(*inputs, node_time_dict=times)]:
        for kind, expected in sage(*inputs).items():
            assert_close(out[kind], expected, kind)


def explain(model, data, time):
    torch.manual_seed(1)
    how = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(model, GNNExplainer(epochs=5), "model", how, edge_mask_type="object")
    return explainer(data.x, data.edge_index, index=2, time=time).edge_mask


@pytest.mark.parametrize("cached", [False, True])
def test_the_explainer_scores_edges_as_with_sage(cached):
    data, ours, sage = papers(), Net(StampConv(5, 4, cached=cached)), Net(SAGEConv(5, 4))
    ours.load_state_dict(sage.state_dict())
    masks = [explain(model, data, data.year * 0) for model in (ours, sage)]
    assert_close(*masks, "edge mask")
    assert masks[0][data.edge_index[1] != 2].any()  # Only the first layer reads these.


def test_an_edge_mask_scales_stamps_weights():
    from torch_geometric.explain.algorithm.utils import set_masks

    conv, mask = StampConv(6, 6, root_weight=False, bias=False), torch.tensor([1, 0, 0.5, 1, 2])
    conv.load_state_dict({"lin_l.weight": 8 * torch.eye(6)})
    set_masks(conv, mask, STAR, apply_sigmoid=False)
    assert conv(torch.eye(6), STAR, YEARS)[1, STAR[0]].tolist() == [2, 0, 1, 1, 2]
    with pytest.raises(ValueError, match="need edge_index"):
        conv(torch.eye(6), sk.stamp_graph(STAR, YEARS))


STEPS = torch.arange(2000)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: StampConv(2, 2, "mag"), "time_range"),
        (lambda: StampWeights(variant="mag"), "time_range"),
        (
            lambda: StampConv(2, 2)(torch.ones(6, 2), 3 * adj_t(STAR, 6, 6), YEARS),
            "value 3.*pass edge_index",
        ),
        (lambda: stamp_graph_from(3 * adj_t(STAR, 6, 6), YEARS), "value 3.*pass edge_index"),
        (lambda: stamp_graph_from(adj_t(STAR, 6, 6), edge_time=YEARS[1:]), "CSR or coalesced"),
        (lambda: StampConv(2, 2)(torch.ones(6, 2), STAR, YEARS, (6, 2)), "6 rows for the targets"),
        (lambda: StampWeights()(as_many_edges_as_nodes()), "per='node' or per='edge'"),
        (lambda: stamp_graph_from(as_many_edges_as_nodes()), "per='node' or per='edge'"),
        (lambda: snapshot_graph_from(as_many_edges_as_nodes()), "set data.edge_time"),
        (lambda: StampConv(2, 2)(torch.ones(6, 2), sk.stamp_graph(STAR, YEARS, "mag")), "variant"),
        (lambda: StampWeights()(Data(edge_index=STAR, num_nodes=6)), "time_attr"),
        (lambda: StampWeights("yaer")(HeteroData(paper={"year": YEARS})), "yaer"),
        (lambda: snapshot_graph_from(Data(edge_index=STAR, time=YEARS, num_nodes=6)), "edge_time"),
        (lambda: snapshot_graph_from(TemporalData(src=STEPS, dst=STEPS, t=STEPS)), "bin_width"),
    ],
)
def test_errors_name_the_remedy(call, message):
    with pytest.raises(ValueError, match=message):
        call()

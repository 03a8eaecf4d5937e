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
from torch_geometric.loader import NeighborLoader, NodeLoader
from torch_geometric.nn import GraphConv, SAGEConv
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
    monkeypatch.setattr("sild_kernels.nn._project._FEWEST_VALUES", fewest)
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


STEPS = torch.arange(2000)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: StampConv(2, 2, "mag"), "time_range"),
        (lambda: StampWeights(variant="mag"), "time_range"),
        (lambda: StampConv(2, 2)(torch.ones(6, 2), STAR), "needs node_time"),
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

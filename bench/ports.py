"""The ports in docs/pyg-temporal.md beside PyG Temporal's own models.

python -m bench.ports [--device cuda] [--only TGCN ...] [--no-compile]

It needs `pip install --no-deps torch-geometric-temporal`. With torch-sparse there is one more peer.
"""

import argparse
import functools
import importlib
import importlib.util
import re
import statistics
import sys
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from tabulate import tabulate
from torch import Tensor, nn

import sild_kernels as sk
from bench.machine import timed
from bench.settings import ROOT

WIDTH, ORDER, BATCH = (
    32,
    3,
    32,
)  # of the state, of the Chebyshev polynomials, and of A3TGCN2's input
_ROUNDS = 9


class Size(NamedTuple):
    nodes: int
    edges: int
    features: int
    steps: int


SIZES = {
    "Chickenpox": Size(20, 102, 4, 52),
    "METR-LA": Size(207, 1722, 2, 12),
    "WikiMaths": Size(1068, 27_079, 8, 12),
}
_ORIGINALS = {"TGCN": "temporalgcn", "A3TGCN2": "attentiontemporalgcn", "GConvGRU": "gconv_gru"}


def library_module(name: str) -> types.ModuleType:
    """One file of PyG Temporal's models or signals. Its package would also import torch-sparse."""
    spec = importlib.util.find_spec("torch_geometric_temporal")
    if spec is None or spec.origin is None:
        raise ImportError("run `pip install --no-deps torch-geometric-temporal`")
    package = sys.modules.setdefault("pyg_temporal_files", types.ModuleType("pyg_temporal_files"))
    package.__path__ = [str(Path(spec.origin).parent / part) for part in ("nn/recurrent", "signal")]
    return importlib.import_module(f"{package.__name__}.{name}")


@functools.cache
def _page() -> dict[str, Any]:
    names: dict[str, Any] = {}
    text = (ROOT / "docs/pyg-temporal.md").read_text()
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)), names)
    return names


def graph_options(name: str) -> dict[str, Any]:
    return {"norm": "cheb"} if name == "GConvGRU" else {"norm": "gcn", "self_loops": True}


def pair(name: str, size: Size, **options: Any) -> tuple[nn.Module, nn.Module]:
    """The port and the original, with the same random weights and biases."""
    extra = {"TGCN": (), "A3TGCN2": (size.steps,), "GConvGRU": (ORDER,)}[name]
    port = _page()[name](size.features, WIDTH, *extra)
    options |= {"batch_size": BATCH} if name == "A3TGCN2" else {}
    make = getattr(library_module(_ORIGINALS[name]), name)
    original = make(size.features, WIDTH, *extra, **options).cpu()
    generator = torch.Generator().manual_seed(0)
    for parameter in original.parameters():
        nn.init.normal_(parameter, std=WIDTH**-0.5, generator=generator)
    port.load_state_dict(original.state_dict())
    return port, original


def features(name: str, size: Size) -> Tensor:
    if name == "A3TGCN2":
        return torch.randn(BATCH, size.nodes, size.features, size.steps)
    return torch.randn(size.steps, size.nodes, size.features)


def run_original(model: Callable[..., Tensor], x: Tensor, steps: list[tuple]) -> Tensor:
    """As its users call it. `steps` holds the edges and weights of each step, or of all."""
    if x.dim() == 4:
        return model(x, *steps[0])
    states: list[Any] = [None]
    for t, row in enumerate(x):
        states.append(model(row, *steps[t % len(steps)], states[-1]))
    return torch.stack(states[1:])


def results(model: nn.Module, forward: Callable[[], Tensor]) -> list[Tensor]:
    """The output, and the gradients of all parameters as one vector."""
    out, parameters = forward(), [each for _, each in sorted(model.named_parameters())]
    grads = torch.autograd.grad(out, parameters, out.detach(), materialize_grads=True)
    return [out.detach(), torch.cat([grad.flatten() for grad in grads])]


def _forms(
    name: str, size: Size, device: torch.device, compiled: bool
) -> Iterator[tuple[str, Callable[[], list[Tensor]]]]:
    from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor
    from torch_geometric.utils import coalesce

    flat = torch.randperm(size.nodes**2)[: size.edges]
    edges = coalesce(torch.stack([flat // size.nodes, flat % size.nodes]), sort_by_row=False)
    edges, weight = edges.to(device), torch.rand(size.edges, device=device) + 0.1
    x, shape = features(name, size).to(device), (size.nodes, size.nodes)
    graph = sk.snapshot_graph([edges], size.nodes, [weight], **graph_options(name))
    port = pair(name, size)[0].to(device)
    yield "port", lambda: results(port, lambda: port(x, graph))

    def peer(step: tuple, compiles: bool = False, **options: Any) -> Callable[[], list[Tensor]]:
        model = pair(name, size, **options)[1].to(device)
        if compiles:
            getattr(model, "_base_tgcn", model).compile(dynamic=False)
        return lambda: results(model, lambda: run_original(model, x, [step]))

    yield "as written", peer((edges, weight))
    cached = {} if name == "GConvGRU" else {"cached": True}
    if cached:
        yield "cached", peer((edges, weight), **cached)
        # On a matrix PyG would add a second loop to a node that has one, so these bring their own.
        adj_t = torch.sparse_coo_tensor(edges.flip(0), weight, shape).to_dense()
        adj_t.diagonal().masked_fill_(adj_t.diagonal() == 0, 1)
        matrices = {"torch-sparse": SparseTensor.from_dense(adj_t)} if WITH_TORCH_SPARSE else {}
        if name == "TGCN":  # Torch's product takes no batch.
            matrices["CSR"] = adj_t.to_sparse_csr()
        for form, matrix in matrices.items():
            yield f"cached, {form}", peer((matrix, None), add_self_loops=False, **cached)
    if compiled:
        yield "compiled", peer((edges, weight), compiles=True, **cached)


def _row(name: str, data: str, device: torch.device, compiled: bool) -> list[str]:
    torch.compiler.reset()
    forms = dict(_forms(name, SIZES[data], device, compiled))
    expected = forms["port"]()
    for form, run in forms.items():
        found = [run() for _ in range(3)][-1]  # Caches fill, and each call shape compiles.
        for one, other in zip(found, expected, strict=True):
            assert (one - other).norm() <= 1e-4 * other.norm(), f"{name}, {form} differs"
    rounds = [{form: timed(run, device)[1] for form, run in forms.items()} for _ in range(_ROUNDS)]
    seconds = {form: statistics.median(each[form] for each in rounds) for form in forms}
    ours, written = seconds.pop("port"), seconds["as written"]
    fastest = min(seconds, key=seconds.__getitem__)
    ratios = f"{written / ours:.1f}x", f"{seconds[fastest] / ours:.1f}x, {fastest}"
    return [name, data, f"{1e3 * ours:.1f}", *ratios]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--only", nargs="+", choices=_ORIGINALS, default=list(_ORIGINALS))
    parser.add_argument("--no-compile", action="store_true", help="leave out the compiled peer")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    rows = [
        _row(name, data, arguments.device, not arguments.no_compile)
        for name in arguments.only
        for data in SIZES
        if name != "A3TGCN2" or data == "METR-LA"  # the batched model's own example
    ]
    headers = "Port", "Sized like", "ms", "Against as written", "Against the fastest peer"
    print(tabulate(rows, headers, tablefmt="github", disable_numparse=True))


if __name__ == "__main__":
    main()

"""The installed package, used from outside the clone."""

import ast
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sild_kernels as sk
from sild_kernels import _backend
from support import ROOT

EXAMPLE = """
import json, sys, torch, sild, sild_kernels as sk
edges, years = torch.tensor([[0, 1], [1, 1]]), torch.tensor([1, 2])
out = sk.stamp_aggregate(torch.tensor([2.0, 4.0]), edges, years)
heavy = list({"triton", "torch._dynamo", "polars", "torch_geometric"} & set(sys.modules))
print(json.dumps([out.tolist(), heavy]))
"""


def test_it_works_outside_the_clone_and_imports_only_torch(tmp_path):
    printed = subprocess.check_output([sys.executable, "-c", EXAMPLE], cwd=tmp_path)
    assert json.loads(printed) == [[0, 3], []]
    usage = subprocess.check_output(
        [sys.executable, "-m", "sild", "--help"], cwd=tmp_path, text=True
    )
    assert "predict" in usage


@pytest.mark.skipif(shutil.which("ldd") is None, reason="there is no ldd")
def test_the_extension_links_neither_torch_nor_the_cuda_runtime():
    libraries = subprocess.check_output(["ldd", _backend.native.__file__], text=True)
    names = [line.split()[0] for line in libraries.splitlines()]
    assert any(name.startswith("libc.") for name in names)
    assert not [name for name in names if name.startswith(("libtorch", "libc10", "libcuda"))]


def test_build_info():
    info = json.loads(json.dumps(sk.build_info()))
    assert info["devices"]["cpu"] == {"sparse": "cpu", "dense": "cpu"}
    assert info["cpu"]["simd"] in info["cpu"]["levels"]
    assert (info["cuda"] is not None) == hasattr(_backend.native, "cuda")


def test_an_extension_from_another_version_is_refused():
    with pytest.raises(TypeError, match="pip install"):
        _backend.native.cpu.gather({"csr": None}, 0, 1)


def test_sild_uses_only_public_names():
    for path in Path(ROOT, "python/sild").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("sild_kernels"):
                assert node.module == "sild_kernels", path
                assert {alias.name for alias in node.names} <= set(sk.__all__), path
            if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "sk":
                assert node.attr in sk.__all__, path

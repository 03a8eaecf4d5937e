"""The Python examples in the README and the docs run as they stand."""

import dataclasses
import doctest
import inspect
import pkgutil
import re

import pytest
import torch

import sild
import sild_kernels as sk
from support import ROOT
from toys import community_events, node_data, write_events

BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PUBLIC = re.findall(r"^::: (\S+)", (ROOT / "docs/api/sild.md").read_text(), re.MULTILINE)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    pytest.importorskip("polars")
    monkeypatch.chdir(tmp_path)
    write_events(tmp_path / "meetings.csv", *community_events()[1:])
    names = {}
    for block in BLOCK.findall(page.read_text()):
        exec(compile(block, page.name, "exec"), names)
    assert len(names) > 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_the_reference_lists_every_public_name():
    pytest.importorskip("polars")
    modules = map(pkgutil.resolve_name, ("sild", "sild.files", "sild.stamp"))
    assert set(PUBLIC) == {f"{each.__name__}.{name}" for each in modules for name in each.__all__}


@pytest.fixture(scope="module")
def assumed(tmp_path_factory):
    """The folder and the names that the reference's examples assume."""
    folder, polars = tmp_path_factory.mktemp("reference"), pytest.importorskip("polars")
    data = sild.from_files(write_events(folder / "meetings.csv", *community_events()[1:]))
    sild.train(data, out=folder / "run", epochs=1)
    sild.train(node_data(), out=folder / "classes", epochs=1)
    return folder, {"torch": torch, "pl": polars, "sild": sild, "sk": sk, "data": data}


METHODS = ["DynamicGraph.from_events"] + [
    f"Predictor.{name}" for name in ("top", "scores", "classes", "embeddings", "evaluate", "save")
]


@pytest.mark.parametrize(
    "name", sorted({*PUBLIC, *map("sild.{}".format, METHODS)} - {"sild.DynamicGraph"})
)
def test_each_public_name_has_its_arguments_and_a_working_example(name, assumed, monkeypatch):
    monkeypatch.chdir(assumed[0])
    public = pkgutil.resolve_name(name)
    fields = dataclasses.fields(public) if dataclasses.is_dataclass(public) else ()
    described = {"self", *(field.name for field in fields if "help" in field.metadata)}
    described |= set(re.findall(r"^ +\**(\w+): ", public.__doc__, re.MULTILINE))
    assert set(inspect.signature(public).parameters) <= described
    test = doctest.DocTestParser().get_doctest(public.__doc__, dict(assumed[1]), name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted > failed == 0

"""Collab: co-authorship in five fields, 1990 to 2005 (Tang, Wu, Sun and Su, KDD 2012)."""

import functools
import itertools
import re
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ..graphs.dynamic import DynamicGraph, LinkData, Source
from .cache import cached

FIELDS = ("Data Mining", "Database", "Medical Informatics", "Theory", "Visualization")
SHIFTED_FIELD = "Data Mining"
YEARS = range(1990, 2006)
VAL_START, TEST_START = 10, 11
WIDTH = 32
# The files were converted from "#"-separated text. Where a title held a "#", it now holds a tab,
# and the abstract is missing or follows a "#".
_LINE = re.compile(
    r"[^\t]*\t(?P<title>.*?)\t(?P<authors>[^\t]*)\t *(?P<year>\d{4}) *(?:[\t#](?P<abstract>.*))?"
)


class Paper(NamedTuple):
    field: str
    authors: list[str]
    year: int
    abstract: str


def _parse(line: str, field: str, place: str) -> Paper:
    match = _LINE.fullmatch(line)
    if match is None or int(match["year"]) not in YEARS:
        raise ValueError(
            f"{place} must be venue, title, authors, year ({YEARS[0]} to {YEARS[-1]}) and abstract,"
            f" separated by tabs; got {line[:80]!r}"
        )
    names = (name.strip('" ') for name in match["authors"].split(","))
    authors, text = list(dict.fromkeys(filter(None, names))), match["abstract"] or match["title"]
    return Paper(field, authors, int(match["year"]), text)


def read_papers(folder: str | Path) -> list[Paper]:
    papers = []
    for field in FIELDS:
        path = Path(folder) / f"{field}.txt"
        if not path.is_file():
            raise FileNotFoundError(
                f"{path} is missing: download the Cross-Domain Collaboration data from "
                "https://www.aminer.org/collaboration and pass its folder as --data"
            )
        for number, line in enumerate(path.read_text("utf-8-sig").split("\n"), 1):
            if line.strip():
                papers.append(_parse(line, field, f"line {number} of {path}"))
        if not papers or papers[-1].field != field:
            raise ValueError(f"{path} holds no papers")
    return papers


def _embed(papers: list[Paper], last_year: int) -> Tensor:
    """`[papers, WIDTH]`: the mean word2vec vector of each abstract, learned up to `last_year`."""

    def compute() -> Tensor:
        try:
            from gensim.models import Word2Vec
        except ImportError:
            raise ModuleNotFoundError("Collab needs gensim: see docs/install.md") from None
        texts = [re.findall(r"\w+", paper.abstract.lower()) for paper in papers]
        corpus = [
            text for text, paper in zip(texts, papers, strict=True) if paper.year <= last_year
        ]
        # One worker, because several would make the vectors depend on their timing.
        words = Word2Vec(corpus, vector_size=WIDTH, min_count=1, workers=1, seed=0).wv
        known = [[words.key_to_index[w] for w in text if w in words.key_to_index] for text in texts]
        offsets = torch.tensor([0, *map(len, known[:-1])]).cumsum(0)
        flat = torch.tensor(list(itertools.chain.from_iterable(known)), dtype=torch.long)
        return torch.nn.functional.embedding_bag(flat, torch.tensor(words.vectors), offsets)

    source = "\n".join(f"{paper.year} {paper.abstract}" for paper in papers)
    return cached(f"word2vec-1-to-{last_year}", source.encode(), compute)


def _author_features(papers: list[Paper], number: dict[str, int], past_only: bool) -> Tensor:
    rows = [
        (p, number[name], paper.year) for p, paper in enumerate(papers) for name in paper.authors
    ]
    paper, author, year = torch.tensor(rows).t()
    # With `past_only`, the word vectors too come from the training years alone.
    vectors = _embed(papers, YEARS[VAL_START - 1] if past_only else YEARS[-1])
    if past_only:  # An author with no paper yet has zeros, so those must be the typical value.
        vectors = vectors - vectors[paper[year < YEARS[VAL_START]].unique()].mean(0)
    sums = torch.zeros(len(YEARS) if past_only else 1, len(number), WIDTH + 1)
    counted = torch.nn.functional.pad(vectors, (0, 1), value=1)[paper]
    row = (year - YEARS[0]) * len(number) * past_only + author
    sums.view(-1, WIDTH + 1).index_add_(0, row, counted)
    sums = sums.cumsum(0)
    return (sums[..., :-1] / sums[..., -1:].clamp(min=1)).squeeze(0)


def _graph(papers: list[Paper], number: dict[str, int], x: Tensor) -> DynamicGraph:
    rows = [
        (number[a], number[b], paper.year - YEARS[0])
        for paper in papers
        for a, b in itertools.combinations(paper.authors, 2)
    ]
    events = torch.tensor(rows, dtype=torch.long).view(-1, 3).t()
    return DynamicGraph.from_events(x, events[:2], events[2], len(YEARS))


def read(path: Path, past_only: bool = False, hold_out: bool = True) -> LinkData:
    """Trains on four fields and tests on Data Mining, or without `hold_out` uses all five.

    The paper's features average all of an author's papers, later ones too. With `past_only`, a
    snapshot's features average only the papers up to it.
    """
    papers = read_papers(path)
    names = dict.fromkeys(name for paper in papers for name in paper.authors)
    number = {name: i for i, name in enumerate(names)}
    x = _author_features(papers, number, past_only)
    rest = [paper for paper in papers if not hold_out or paper.field != SHIFTED_FIELD]
    held = [paper for paper in papers if paper.field == SHIFTED_FIELD]
    shifted = _graph(held, number, x) if hold_out else None
    graph, source = _graph(rest, number, x), Source(ids=list(names))
    return LinkData(graph, VAL_START, TEST_START, "active", shifted, source=source)


read_past = functools.partial(read, past_only=True)

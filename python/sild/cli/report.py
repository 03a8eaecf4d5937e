"""Prints scores. Several runs give each figure's mean and deviation."""

from typing import Any

from ..tasks.metrics import mean_and_deviation
from ..tasks.ranking import HITS, WITHOUT_GRAPH

_HANDFUL = 100  # links: an MRR from fewer can be off by 0.1


def _print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _contenders(part: dict[str, Any]) -> dict[str, dict[str, float]]:
    without = {"  without the graph model": part[WITHOUT_GRAPH]} if WITHOUT_GRAPH in part else {}
    rules = {f"  untrained: {name}": scores for name, scores in part["untrained"].items()}
    return {"model": part} | without | rules


def print_ranking(rankings: list[dict[str, Any]], title: str) -> None:
    parts = {"all links": rankings}
    if rankings[0]["new_links"] is not None:
        parts["new links"] = [ranking["new_links"] for ranking in rankings]
    columns = [[title, "", *_contenders(rankings[0]), "links ranked", "standard error"]]
    for kind, runs in parts.items():
        tables, error = [_contenders(run) for run in runs], runs[0]["error"]
        below = [f"{runs[0]['links']:,}", "unknown" if error is None else f"{error:.4f}"]
        for top, metric, foot in ([kind, "MRR"], "mrr", below), (["", HITS], HITS, ["", ""]):
            cells = [mean_and_deviation([t[row][metric] for t in tables], 4) for row in tables[0]]
            columns.append([*top, *cells, *foot])
    _print_table([list(row) for row in zip(*columns, strict=True)])
    if rankings[0]["links"] < (total := rankings[0]["sampled_from"]):
        print(f"the links are a random sample of {total:,}")
    for kind, (first, *_) in parts.items():
        if first["links"] < _HANDFUL:
            print(f"the figures for {kind} come from only {first['links']}: do not rely on them")


def _rows(metrics: dict[str, Any]) -> dict[str, float]:
    rows = {"validation": metrics["val"], "test": metrics["test"]}
    rows |= {f"  untrained: {name}": score for name, score in metrics["untrained"].items()}
    if "unshifted" in metrics:
        rows["test without the shift"] = metrics["unshifted"]["test"]
    if (new := metrics.get("new_links")) and new["test"] is not None:
        rows["test, links never seen before"] = new["test"]
        rows["  best untrained"] = max(new["untrained"].values())
    return rows


def print_scores(results: list[dict[str, Any]]) -> None:
    if all(metrics.get("ranking") for metrics in results):
        print_ranking([metrics["ranking"] for metrics in results], "test, among all candidates")
        print()
    rows = [_rows(metrics) for metrics in results]
    seeds = f", mean ± deviation of {len(results)} seeds" if len(results) > 1 else ""
    table = [[name, mean_and_deviation([each[name] for each in rows], 4)] for name in rows[0]]
    _print_table([["", f"{results[0]['metric']}{seeds}"], *table])
    if (links := results[0].get("test_links")) and links["scored"] < links["all"]:
        print(
            f"{links['all'] - links['scored']:,} of {links['all']:,} test links are not scored: "
            "they are loops, or involve a node with no earlier link"
        )

"""Runs the `sild` command in this process."""

import io
import json

import pytest

from sild.cli import main


def command(*arguments):
    main([str(each) for each in arguments])


def predict(capsys, *arguments):
    """The printed table, with every cell as text."""
    capsys.readouterr()
    command("predict", *arguments)
    out = io.StringIO(capsys.readouterr().out)
    return pytest.importorskip("polars").read_csv(out, infer_schema=False)


def metrics_of(folder):
    return json.loads((folder / "metrics.json").read_text())


def write(path, rows, head="", separator=","):
    """A text table. `head` is written as it is."""
    lines = [head] * bool(head) + [separator.join(map(str, row)) for row in rows]
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path

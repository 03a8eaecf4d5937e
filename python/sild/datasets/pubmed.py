"""The PubMed citation graph, split by each paper's year."""

from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch

from ..graphs.timed import TimedGraph, split_by_time
from .published import check_ids, check_rows, locate

TRAIN_TO, VAL_TO = 2003, 2006
KEYS = "x_data", "x_indices", "x_indptr", "x_shape", "edge_index", "y", "year"
SOURCE = (
    "Pack it from the graph and years at https://github.com/nelsonaloysio/pubmed-temporal "
    f"with numpy.savez, under the keys {', '.join(KEYS)} (the features as a CSR matrix)."
)


def read(path: Path) -> TimedGraph:
    path = path if path.is_file() else locate(path / "pubmed.npz", SOURCE)
    try:
        with np.load(path) as arrays:
            data, columns, ptr, shape, edges, y, year = (torch.tensor(arrays[k]) for k in KEYS)
    except (BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} must be an .npz file with the keys {', '.join(KEYS)}") from error
    x = torch.zeros(shape.tolist())
    x[torch.repeat_interleave(ptr.long().diff()), columns.long()] = data.float()
    year, y = (check_rows(path, each.flatten().long(), len(x)) for each in (year, y))
    return split_by_time(x, check_ids(path, edges, len(x)), year, y, TRAIN_TO, VAL_TO)

"""Which snapshots, or which labels, are for training, validation and testing."""

import math

import torch
from torch import Tensor

_VAL_SHARE, _TEST_SHARE = 0.1, 0.2  # of the snapshots
_RANDOM_STARTS = 0.6, 0.8  # where validation and testing start among labels with no times


def split_starts(times: Tensor, val: int | None, test: int | None, least: int) -> tuple[int, int]:
    """The first validation and test snapshots. Only snapshots that hold something count."""
    held = times.unique().tolist()
    test = math.ceil(_TEST_SHARE * len(held)) if test is None else test
    val = max(1, round(_VAL_SHARE * len(held))) if val is None else val
    if min(val, test) < 1 or len(held) - val - test < least:
        raise ValueError(
            f"{len(held)} snapshots with data are too few for {least} to train on, {val} to "
            f"validate and {test} to test (at least 1 each): cut the times more finely"
        )
    return held[-val - test], held[-test]


def split_labels(count: int, when: Tensor | None, val: int | None, test: int | None) -> Tensor:
    """`[count]` places in `SPLITS`: by time, or with no times at random."""
    if when is not None:
        return torch.bucketize(when, torch.tensor(split_starts(when, val, test, 1)), right=True)
    if val is not None or test is not None:
        raise ValueError(
            "--val-snapshots and --test-snapshots need labels with times: add a time column, or "
            "name it with --label-time"
        )
    place = torch.randperm(count, generator=torch.Generator().manual_seed(0))
    return torch.bucketize(place, torch.tensor(_RANDOM_STARTS) * count, right=True)

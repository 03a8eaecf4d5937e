"""Our own ops under other settings: the GPU kernels' constants, and the CPU's threads."""

import contextlib
import importlib
import math
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch
from tabulate import tabulate

from bench import machine, ops
from bench.settings import ROOT
from bench.spec import Context
from bench.trial import Run, Trial
from bench.workloads import GENERATED, matches
from sild.training.replay import Recorder, can_replay
from sild_kernels import _backend

_ROUNDS, _SECONDS = 25, 1.0  # The rounds stop at whichever comes first.
_NOISE = 0.02  # A value must gain more than this share of the time to be called better.

Pairs = list[tuple[str, str]]  # of an op and a workload
_WIDE: Pairs = [
    ("stamp_aggregate_prepared", w)
    for w in ("arxiv-like", "arxiv-like-communities", "mag-like-communities", "pokec-like")
]
_NARROW: Pairs = [("snapshot_spmm", w) for w in ("collab-like", "aminer-like", "node-synthetic")]
_ATTENTION: Pairs = [("snapshot_attention", w) for _, w in _NARROW]
_LAYERS: Pairs = [("nn.SnapshotGCNConv", w) for w in ("collab-like", "aminer-like")]
_SEQUENCES: Pairs = [("spectral_filter", "collab-like"), ("spectral_split", "node-synthetic")]
_LARGE_NETWORK: Pairs = [(op, "aminer-like") for op in ("spectral_filter", "spectral_split")]
_WINDOWS: Pairs = [("spectral_filter_window", w) for w in ("collab-like", "aminer-like")]


class Constant(NamedTuple):
    name: str  # in `csrc/cuda/tuning.h`, or in upper case in `sild_kernels/_triton/tiles.py`
    values: tuple[int, ...]  # to try beside the one that is built in
    pairs: Pairs

    @property
    def in_cuda(self) -> bool:
        return self.name.islower()


CONSTANTS = [
    Constant("threads", (64, 128, 512), _WIDE + _NARROW + _ATTENTION),
    Constant("gather_in_flight", (2, 8), _WIDE + _NARROW),
    Constant("panel_percent", (0, 25, 75), _WIDE),
    Constant("panel_reuse", (16,), _WIDE),
    Constant("narrow_packs", (1, 2), _WIDE[-1:]),
    Constant("attention_in_flight", (2, 8), _ATTENTION),
    Constant("merge_blocks", (512, 8192), _WIDE),
    Constant("UNROLLED_REGISTERS", (0, 256), _WINDOWS),
    Constant("LOOPED_REGISTERS", (64, 256), _WINDOWS),
    Constant("ROWS", (16, 32, 128), _SEQUENCES),
    Constant("LEAST_BACKWARD_WARPS", (2, 8), _LARGE_NETWORK),
    Constant("SMALL_NETWORK", (1024,), _LARGE_NETWORK),
    Constant("WARPS_PER_MULTIPROCESSOR", (8, 32), _SEQUENCES + _WINDOWS),
    Constant("PROJECTION_WARPS", (1, 2, 8), _LAYERS),
    Constant("PROJECTION_WARPS_PER_MULTIPROCESSOR", (8, 32), _LAYERS),
    Constant("MASK_VALUES", (4, 16), [("spectral_mask", w) for _, w in _SEQUENCES]),
]


def _trial(op: str, workload: str, device: torch.device, scale: float) -> Trial:
    [sizes] = (each for each in GENERATED if each.name == workload)
    return Trial(ops.OPS[op], Context(sizes.scaled(scale), device))


def _median_seconds(run: Run, device: torch.device) -> float:
    times: list[float] = []
    while len(times) < _ROUNDS and sum(times) < _SECONDS:
        times.append(machine.timed(run, device)[1])
    return statistics.median(times)


def _kernel_seconds(trial: Trial) -> float:
    """NaN if it fails or is wrong. A GPU replays it, since the host's time would hide a change."""
    device = trial.context.device
    try:
        run = trial.prepare(trial.op.ours)
        if complaint := trial.check(run(), ours=True)[1]:
            raise ValueError(complaint)
        if can_replay(device):
            recorder = Recorder(device)
            recorder.warm_up(lambda: run()[0])
            run = recorder.capture(lambda: run()[0])[0].replay
        return _median_seconds(run, device)
    except Exception as error:  # A tile may be too large for this GPU, and the others still count.
        print(f"  {trial.op.name}, {trial.context.workload.name}: {error!r}", file=sys.stderr)
        return math.nan


def _each_seconds(trials: dict[tuple[str, str], Trial]) -> torch.Tensor:
    return torch.tensor([_kernel_seconds(trial) for trial in trials.values()])


def _module(constant: Constant, value: int) -> str:
    return f"_sild_{constant.name}_{value}"


def _compile(constants: list[Constant], build: Path) -> None:
    """Builds the CUDA kernels once for each value, all at once, and makes them importable."""
    each = [(constant, value) for constant in constants for value in constant.values]
    tunings = ";".join(f"{constant.name}={value}" for constant, value in each)
    configure = ["-S", ROOT / "csrc", "-B", build, f"-DSILD_TUNINGS={tunings}"]
    for arguments in (configure, ["--build", build, "--target", *(_module(*one) for one in each)]):
        subprocess.run(["cmake", *map(str, arguments)], check=True, stdout=sys.stderr)
    sys.path.append(str(build))
    importlib.invalidate_caches()


@contextlib.contextmanager
def _set_to(constant: Constant, value: int) -> Iterator[None]:
    if constant.in_cuda:
        kernels = importlib.import_module(_module(constant, value)).cuda
        with mock.patch.object(_backend.native, "cuda", kernels, create=True):
            yield
        return
    from sild_kernels._triton import spectral, tiles

    with (
        mock.patch.object(tiles, constant.name, value),
        mock.patch.object(spectral, "choose_tile", tiles.choose),  # past its cache
    ):
        yield


def tune(patterns: list[str], build: Path | None, device_name: str, scale: float) -> bool:
    """Prints each constant's table as it goes. False if the kernels as built fail or are wrong."""
    chosen = [each for each in CONSTANTS if matches(each.name, patterns)]
    if not chosen:
        raise ValueError(f"the constants are {', '.join(each.name for each in CONSTANTS)}")
    if in_cuda := [each for each in chosen if each.in_cuda]:
        if build is None:
            raise ValueError(f"{in_cuda[0].name} is compiled in, so it needs --build DIR")
        _compile(in_cuda, build)
    device, sound, best = torch.device(device_name), True, []
    trials: dict[tuple[str, str], Trial] = {}
    for constant in chosen:
        trials = {pair: trials.get(pair) or _trial(*pair, device, scale) for pair in constant.pairs}
        before, tried = _each_seconds(trials), {}
        for value in constant.values:
            with _set_to(constant, value):
                tried[value] = _each_seconds(trials)
        # As built, both first and last, so that a device that is still warming up favours no value.
        built = torch.minimum(before, _each_seconds(trials))
        sound &= not built.isnan().any()
        ratios = {value: seconds / built for value, seconds in tried.items()}
        means = {value: each.log().mean().exp().item() for value, each in ratios.items()}
        columns = {"as built, ms": (1e3 * built).tolist()}
        columns |= {f"time at {value}": each.tolist() for value, each in ratios.items()}
        table = {constant.name: [", ".join(pair) for pair in trials], **columns}
        print(tabulate(table, "keys", floatfmt=".3g"), end="\n\n", flush=True)
        gains = {value: mean for value, mean in means.items() if mean < 1 - _NOISE}
        winner = min(gains, key=gains.__getitem__, default=None)
        best.append(
            [constant.name, "as built" if winner is None else winner, min([1, *gains.values()])]
        )
    print(tabulate(best, ["constant", "best", "its time"], floatfmt=".3f"))
    return sound


def threads(patterns: list[str], scale: float) -> None:
    """Prints each op's time on one thread, and its speed-up on each power of two and on all."""
    most, cpu = len(os.sched_getaffinity(0)), torch.device("cpu")
    counts = sorted({most, *(2**power for power in range(most.bit_length()))})
    for op in ops.select(patterns):
        rows = []
        for workload in ("arxiv-like", "collab-like", "aminer-like"):
            if not any(w.name == workload and w.families[0] in op.families for w in GENERATED):
                continue
            run, times = _trial(op.name, workload, cpu, scale).prepare(op.ours), []
            for count in counts:
                torch.set_num_threads(count)
                run()
                times.append(_median_seconds(run, cpu))
            rows.append([workload, 1e3 * times[0], *(times[0] / seconds for seconds in times[1:])])
        heads = [op.name, "1 thread, ms", *(f"speed-up on {count}" for count in counts[1:])]
        print(tabulate(rows, heads, floatfmt=".3g"), end="\n\n", flush=True)

"""Measures the candidates of one process, saving each result as it comes."""

import gc
import itertools
import math
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import torch
from pytest_benchmark.fixture import BenchmarkFixture

from bench import machine, ops, turns, workloads
from bench.results import OURS, TODAY, Results, Row
from bench.settings import Settings
from bench.spec import Candidate, Context, Op
from bench.trial import Trial
from bench.workloads import Workload

# A call this long needs no warm-up, and is not repeated just to measure its memory.
_SLOW_SECONDS = 1.0
# A slow peer this far behind another cannot set the ratio, so its one call is its time.
_FAR_BEHIND = 2.0
_MAX_ROUNDS = 1000


class Job(NamedTuple):
    op: Op
    workload: Workload
    candidate: Candidate
    skipped: tuple[str, str] | None


def jobs(settings: Settings) -> Iterator[Job]:
    """Workload by workload, so that each graph is built once."""
    started, cases = set(), itertools.count()
    for workload in workloads.select(settings):
        for op in ops.select(settings.ops):
            if not set(op.families) & set(workload.families):
                continue
            first = op.name not in started
            if not workload.skipped:
                started.add(op.name)
            if next(cases) % settings.jobs != settings.worker:
                continue
            skipped = workload.skipped
            if op.self_contained and (workload.dtype != "float32" or not workload.backward):
                skipped = "not run", "a step is float32, forward and backward"
            yield Job(op, workload, Candidate(OURS, op.ours), skipped)
            if skipped:
                continue
            if not (settings.ours_only or machine.huge_pages(settings.device)):
                yield Job(op, workload, Candidate(TODAY, op.today), None)
            for peer in op.peers if settings.peers else ():
                compiles = {
                    "none": False,
                    "few": peer.quick and first,
                    "generated": not workload.file or bool(settings.graph),
                    "all": True,
                }[settings.compile]
                skipped = None
                if settings.ours_only:
                    skipped = "not run", "--ours-only"
                elif peer.compiled and not compiles:
                    skipped = "not run", "use --compile all"
                yield Job(op, workload, peer, skipped)


class Session:
    """Continues the run saved at `settings.out`."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.path = settings, Path(settings.out)
        self.device = torch.device(settings.device)
        self.huge_pages = machine.huge_pages(settings.device)
        if self.device.index is not None:
            torch.accelerator.set_device_index(self.device.index)
        self.spoiled = False  # After some errors, every later call on a GPU fails too.
        self.results = Results.load(self.path)
        self.results.machines[settings.device] = machine.describe(self.device)
        with turns.alone(settings.lock, self.device):
            self.bandwidth = machine.copy_bandwidth(self.device)
        if self.device.type == "cpu":
            machine.limit_memory(settings.memory_gb)
        self._trial: Trial | None = None

    def run(self, job: Job, benchmark: BenchmarkFixture) -> Row:
        op, w, candidate, skipped = job
        row = Row(
            *(op.name, w.name, w.scale, self.settings.device, w.dtype, w.backward),
            *(self.huge_pages, candidate.name, asdict(op.target.on(w))),
        )
        for earlier in self.results.rows:
            if earlier.key == row.key:
                return earlier
        self.results.rows.append(row)
        if skipped:
            row.status, row.note = skipped
            return row
        # If the process dies now, this is what stays, and the next worker moves past it.
        row.status, row.note = "crashed", "the process died"
        self.save()
        try:
            self._measure(job, row, benchmark)
        except Exception as error:
            row.status, row.note = _diagnose(error)
            if row.fails_run:
                traceback.print_exc()
            self.spoiled = self.device.type != "cpu" and (
                row.status == "failed" or not machine.responds(self.device)
            )
        if not self.spoiled and (candidate.compiled or row.status != "ok" or self.settings.lock):
            self._release()
        self.save()
        outcome = f"{row.seconds * 1e3:.3g} ms" if row.seconds else row.status
        print(f"  {w.name}, {op.name}, {candidate.name}: {outcome}", file=sys.stderr)
        return row

    def save(self) -> None:
        self.results.save(self.path)

    def _release(self) -> None:
        gc.collect()
        if self.device.type != "cpu":
            torch.get_device_module(self.device).empty_cache()

    def _trial_for(self, job: Job, row: Row) -> Trial:
        context = Context(job.workload, self.device)
        if not (self._trial and self._trial.op is job.op and self._trial.context == context):
            self._trial = None
            self._release()
            verified = any(
                r.case == row.case and r.candidate == OURS and r.status == "ok"
                for r in self.results.rows
                if r.huge_pages != row.huge_pages
            )
            self._trial = Trial(job.op, context, verified)
        return self._trial

    def _measure(self, job: Job, row: Row, benchmark: BenchmarkFixture) -> None:
        candidate, ours = job.candidate, job.candidate.name == OURS
        trial = self._trial_for(job, row)
        row.sizes, row.bandwidth = trial.case.sizes, self.bandwidth
        assert trial.answer  # built now, outside every measurement
        row.floor_bytes, row.row_bytes = trial.traffic()
        if candidate.compiled:
            torch.compiler.reset()  # past its limit of recompilations, Dynamo falls back to eager
        run = trial.prepare(candidate.build)

        results, seconds, row.peak_bytes = machine.metered(run, self.device)
        error, note = trial.check(results, ours)
        del results
        if trial.exact and math.isfinite(error):
            row.error = error
        if ours and note:
            row.status, row.note = "wrong", note
            return
        status = "inaccurate" if note else "ok"

        on_gpu = self.device.type != "cpu"
        if candidate.compiled or on_gpu or seconds < _SLOW_SECONDS:
            seconds, peak = machine.metered(run, self.device)[1:]
            # A step that replays its own CUDA graph allocates only in its first call.
            if not (on_gpu and job.op.self_contained and not candidate.compiled):
                row.peak_bytes = peak

        if on_gpu and job.op.self_contained:  # Its next call captures the graph that is timed.
            run()
        with turns.alone(self.settings.lock, self.device):
            if on_gpu or self.settings.lock:
                seconds = machine.timed(run, self.device)[1]
            if not ours and seconds > max(_SLOW_SECONDS, _FAR_BEHIND * self._fastest_peer(row)):
                row.seconds, row.rounds = seconds, 1
            else:
                self._time(run, seconds, row, benchmark)
        row.status, row.note = status, note

    def _fastest_peer(self, row: Row) -> float:
        rows = [r for r in self.results.rows if r.key[:-1] == row.key[:-1] and r.is_peer]
        return min((r.seconds for r in rows if r.seconds), default=math.inf)

    def _time(
        self, call: Callable[[], object], estimate: float, row: Row, benchmark: BenchmarkFixture
    ) -> None:
        def finished() -> None:
            call()
            machine.synchronize(self.device)

        least = 3 if estimate < _SLOW_SECONDS else 1
        rounds = min(max(least, int(self.settings.seconds / estimate)), _MAX_ROUNDS)
        benchmark.group = f"{row.op} {row.workload}"
        machine.synchronize(self.device)
        benchmark.pedantic(finished, rounds=rounds)
        if benchmark.stats:  # None under --benchmark-disable
            stats = benchmark.stats.stats
            row.seconds, row.spread, row.rounds = stats.median, stats.iqr, rounds


def _diagnose(error: Exception) -> tuple[str, str]:
    """The status and the note for a candidate that raised."""
    text = f"{type(error).__name__}: {error}"
    if isinstance(error, ModuleNotFoundError):
        return "not installed", str(error.name)
    if re.search("MemoryError|out of memory|allocate memory|bad_alloc|not enough memory", text):
        return "out of memory", ""
    unsupported = re.search("not ?implemented|not support|unsupported|only support", text, re.I)
    note = machine.without_paths(text.splitlines()[0])[:100]
    return "unsupported" if unsupported else "failed", note

"""pytest-benchmark's entry: one test for each op, workload and candidate."""

from collections.abc import Iterator
from pathlib import Path

import pytest
import torch
from pytest_benchmark.fixture import BenchmarkFixture

from bench.results import Results
from bench.session import Job, Session, jobs
from bench.settings import RESTART, Settings

SETTINGS = Settings.inherited() or Settings(device="cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(scope="session")
def session() -> Iterator[Session]:
    if not Settings.inherited():
        Results().save(Path(SETTINGS.out))
    session = Session(SETTINGS)
    yield session
    session.save()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "job",
    list(jobs(SETTINGS)),
    ids=lambda job: f"{job.op.name}-{job.workload.name}-{job.candidate.name}",
)
def test_op(job: Job, session: Session, benchmark: BenchmarkFixture) -> None:
    row = session.run(job, benchmark)
    if session.spoiled:
        pytest.exit("an error may have spoiled the device for this process", RESTART)
    assert not row.fails_run, f"{row.status}: {row.note}"
    if not benchmark.stats:
        pytest.skip(f"{row.status}: {row.note or 'timed in its checking call'}")

"""Several jobs in one worker, on the CPU."""

import threading

import pytest
import torch

from engine.kernels.backend import KernelBackend
from engine.training import sharing_measurement
from engine.training.results import JobHalted
from engine.training.step_executor import StepExecutor
from engine.worker.job_scheduler import WorkerUnusableError
from engine.worker.protocol import ErrorKind
from tests.engine.training.jobs import (
    SharedWorker,
    create_sibling_jobs,
    train_weights_alone,
)

# This head has dropout, so its weights depend on the default random generator.
ASSIGNMENTS = "model.head=classifier", "train.kernels=torch"
STEP_COUNT = 14


@pytest.fixture
def jobs(workspace):
    return create_sibling_jobs(workspace, *ASSIGNMENTS, positions=(3, None))


@pytest.fixture
def worker(job_context):
    return SharedWorker(job_context)


def fail_step(monkeypatch, failing_job, error):
    run_step = StepExecutor.run_step

    def run_or_fail(executor, *arguments):
        if executor.network.spec == failing_job.spec:
            raise error
        return run_step(executor, *arguments)

    monkeypatch.setattr(StepExecutor, "run_step", run_or_fail)


def test_late_job_catches_up_and_shares_batches_with_unchanged_weights(
    jobs, worker, job_context, monkeypatch
):
    gathered_rows = []
    gather_images = KernelBackend.gather_images

    def record_gather(backend, pixels, rows, *arguments):
        gathered_rows.append(rows)
        return gather_images(backend, pixels, rows, *arguments)

    monkeypatch.setattr(KernelBackend, "gather_images", record_gather)
    worker.add_jobs(jobs[0])
    for _ in range(3):  # its start, and two steps
        worker.scheduler.advance_jobs()
    worker.run_jobs(jobs[1])
    assert len(gathered_rows) <= STEP_COUNT + 3
    for job in jobs:
        assert worker.read_weights(job) == train_weights_alone(job, job_context)
        assert 1 < worker.get_last_checkpoint(job).progress.mean_job_count <= 2


def test_diverging_job_does_not_interrupt_a_sibling(workspace, jobs, worker, job_context):
    _, diverging_job, _ = create_sibling_jobs(workspace, *ASSIGNMENTS, "train.lr=1e30")
    worker.run_jobs(jobs[0], diverging_job)
    error = worker.reports[diverging_job.number][-1]
    assert (error.kind, error.is_worker_reusable) == (ErrorKind.CANDIDATE, True)
    assert worker.read_weights(jobs[0]) == train_weights_alone(jobs[0], job_context)


def test_sibling_checkpoints_before_a_failed_worker_exits(jobs, worker, monkeypatch):
    fail_step(monkeypatch, jobs[1], torch.OutOfMemoryError())
    with pytest.raises(WorkerUnusableError):
        worker.run_jobs(*jobs)
    error = worker.reports[2][-1]
    assert (error.kind, error.job_count) == (ErrorKind.OUT_OF_MEMORY, 2)
    assert worker.get_last_checkpoint(jobs[0]).progress.step == 1
    assert worker.reports[1][-1] == JobHalted()


def test_sibling_saves_nothing_after_an_accelerator_error(jobs, worker, monkeypatch):
    fail_step(monkeypatch, jobs[1], torch.AcceleratorError("illegal address"))
    with pytest.raises(WorkerUnusableError):
        worker.run_jobs(*jobs)
    assert {report.type for report in worker.reports[1]} == {"progress"}


def test_halt_reaches_a_job_that_waits_for_another(jobs, worker):
    halt_event = threading.Event()
    worker.scheduler.add_job(jobs[0], halt_event)
    for _ in range(5):
        worker.scheduler.advance_jobs()
    worker.add_jobs(jobs[1])
    worker.scheduler.advance_jobs()
    halt_event.set()
    worker.scheduler.advance_jobs()
    assert worker.reports[1][-1] == JobHalted() and worker.scheduler.has_jobs


def test_measurement_stops_at_the_memory_limit_and_changes_no_weight(
    jobs, worker, job_context, monkeypatch
):
    free_gibibytes = iter([9, 7, 4])
    monkeypatch.setattr(sharing_measurement, "_TIMED_STEP_COUNT", 1)
    monkeypatch.setattr(sharing_measurement, "_MIN_SPEEDUP", 0)
    monkeypatch.setattr(sharing_measurement, "_MIN_PEAK_FRACTION", 0)
    monkeypatch.setattr(
        sharing_measurement, "_get_free_bytes", lambda _: next(free_gibibytes) * 2**30
    )
    worker.run_jobs(jobs[0].model_copy(update={"measures_sharing": True}))
    (result,) = (item for item in worker.reports[1] if item.type == "sharing_measured")
    assert result.slot_count == 2
    assert worker.read_weights(jobs[0]) == train_weights_alone(jobs[0], job_context)


@pytest.mark.parametrize(
    ("step_rates", "expected_count"),
    [([100], 1), ([100, 105, 200], 1), ([100, 180, 220, 215, 218], 5), ([100, 180, 150, 200], 2)],
)
def test_slot_count_is_the_last_near_the_peak_throughput(step_rates, expected_count):
    assert sharing_measurement.select_slot_count(step_rates).slot_count == expected_count

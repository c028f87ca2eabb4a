"""The controller's handling of several jobs on one device."""

import asyncio

import pytest

from engine.cluster.device_ids import DeviceSelector
from engine.cluster.protocol import ForwardedMessage
from engine.training.jobs import TrainingJob
from engine.worker.protocol import ErrorKind, JobError, WorkerReady, format_log_prefix
from tests.support.simulated_run import (
    ScriptedWorker,
    crash_worker,
    fail_with,
    hang_after_progress,
)

ONE_ROUND = {"strategy": "replication", "positions": [3, 5, 8], "max_rounds": 1}
SHARED_ROUND = ONE_ROUND | {"jobs_per_gpu": 4}
TWO_DEVICES = [{"name": "a", "devices": ["cpu", "cpu"]}]


def record_job_counts(run):
    """Return a list of the worker's job count at the start of each job of round 1."""
    job_counts = []
    run_job = run.run_job

    async def record_and_run(worker, job):
        if isinstance(job, TrainingJob) and job.round_number:
            job_counts.append(worker.job_count)
        await run_job(worker, job)

    run.run_job = record_and_run
    return job_counts


def list_states(state):
    return sorted(candidate.state for candidate in state.tree.rounds[1].candidates)


def test_jobs_spread_over_all_devices_with_one_worker_on_each(create_run):
    run = create_run(servers=TWO_DEVICES, search=SHARED_ROUND)
    job_counts = record_job_counts(run)
    assert list_states(run.run_controller()) == ["done"] * 4
    assert (sorted(job_counts), len(run.started_workers)) == ([1, 1, 2, 2], 2)


def test_ddp_groups_run_one_job_each(create_run):
    run = create_run(servers=TWO_DEVICES, search=SHARED_ROUND | {"mode": "ddp"})
    job_counts = record_job_counts(run)
    run.run_controller()
    assert job_counts == [1] * 4


@pytest.mark.parametrize(("gpu_count", "expected_counts"), [(1, [3]), (2, [3, 3]), (4, [])])
def test_gpu_is_measured_only_if_a_job_waits(create_run, fake_gpus, gpu_count, expected_counts):
    fake_gpus(*[{}] * gpu_count)
    run = create_run(servers=[{"name": "a"}], search=ONE_ROUND)
    job_counts = record_job_counts(run)
    assert list(run.run_controller().slot_counts.values()) == expected_counts
    assert max(job_counts) == {1: 3, 2: 2, 4: 1}[gpu_count]
    assert not run.jobs[0].measures_sharing


@pytest.mark.parametrize(
    "script",
    [
        fail_with(ErrorKind.OUT_OF_MEMORY),
        fail_with(ErrorKind.ACCELERATOR),
        crash_worker,
        hang_after_progress,
    ],
    ids=["out_of_memory", "cuda_fault", "crash", "stall"],
)
def test_failed_measurement_disables_sharing_and_uses_no_retry(create_run, fake_gpus, script):
    fake_gpus({})
    run = create_run(servers=[{"name": "a"}], search=ONE_ROUND, stall_seconds=5)
    run.script_jobs(ScriptedWorker.complete_job, script)
    assert run.run_controller().slot_counts == {"a:0": 1}
    assert run.read_recoveries() == ["carry_on"]


def test_out_of_memory_lowers_the_slot_count_before_any_split_and_across_a_resume(create_run):
    async def run_out_of_memory(worker, job):
        await asyncio.sleep(0.5)
        if worker.job_count > 2:
            run.directory.add_request("pause")
            worker.raise_error(ErrorKind.OUT_OF_MEMORY)
        await worker.complete_job(job)

    run = create_run(search=SHARED_ROUND)
    run.run_job = run_out_of_memory
    assert run.run_controller().phase == "paused"
    run.directory.remove_request("pause")
    job_counts = record_job_counts(run)
    assert list_states(run.run_controller()) == ["done"] * 4
    assert (max(job_counts), set(run.read_recoveries())) == (2, {"carry_on"})


def test_divergence_interrupts_no_sibling(create_run):
    async def diverge(worker, job):
        worker.send_message(JobError(kind="candidate", reason="NaN", is_worker_reusable=True))

    run = create_run(search=SHARED_ROUND)
    run.script_jobs(ScriptedWorker.complete_job, diverge)
    assert list_states(run.run_controller()) == ["done"] * 4
    assert (run.read_recoveries(), len(run.started_workers)) == (["retry"], 1)


def test_job_that_crashes_its_worker_fails_alone(create_run):
    async def crash_with_one_spec(worker, job):
        await asyncio.sleep(0.5)
        if job.spec.replicas == (5,):
            await crash_worker(worker)
        await asyncio.sleep(0.5)  # the crash precedes the first checkpoint
        await worker.complete_job(job)

    run = create_run(search=SHARED_ROUND)
    run.run_job = crash_with_one_spec
    assert list_states(run.run_controller()) == ["done", "done", "done", "failed"]
    assert set(run.read_recoveries()) == {"carry_on", "give_up"}


def test_silent_job_is_not_stalled_while_a_sibling_reports(create_run):
    async def wait_for_sibling(worker, job):
        await asyncio.sleep(8)
        await worker.complete_job(job)

    run = create_run(search=SHARED_ROUND, stall_seconds=3)
    run.step_count = 10
    run.script_jobs(ScriptedWorker.complete_job, wait_for_sibling)
    assert run.run_controller().phase == "finished"
    assert not run.read_recoveries()


def test_stall_ends_all_jobs_of_the_worker_at_once(create_run):
    run = create_run(search=SHARED_ROUND, stall_seconds=5)
    run.script_jobs(ScriptedWorker.complete_job, *[hang_after_progress] * 4)
    assert list_states(run.run_controller()) == ["done"] * 4
    reasons = [event.reason for event in run.read_events("attempt_abandoned")]
    assert len(reasons) == 4 and all("no progress for 5 s" in reason for reason in reasons)


def test_failed_start_counts_once_against_the_device(create_run):
    async def fail_second_start(worker):
        if len(run.started_workers) == 2:
            await asyncio.sleep(1)
            worker.raise_error(ErrorKind.DEVICE)
        worker.send_message(WorkerReady())

    run = create_run(search=ONE_ROUND | {"positions": [3, 5, 8, 13, 15], "jobs_per_gpu": 6})
    run.start_worker = fail_second_start
    run.script_jobs(ScriptedWorker.complete_job, crash_worker)
    assert run.run_controller().phase == "finished"


def test_jobs_leave_a_released_device_and_spread_again_once_it_is_reclaimed(create_run):
    def count_jobs():
        return [worker.job_count for worker in run.running_workers]

    async def release_and_reclaim():
        await run.wait_until(lambda: count_jobs() == [2, 2])
        run.directory.release_device(DeviceSelector("a", "cpu0"))
        await run.wait_until(lambda: count_jobs() == [4])
        run.directory.reclaim_device(DeviceSelector("a", "cpu0"))
        await run.wait_until(lambda: count_jobs() == [2, 2])
        await asyncio.sleep(2)
        run.images_per_s = None  # no job is moved again at the end of the round

    run = create_run(servers=TWO_DEVICES, search=SHARED_ROUND)
    run.step_count, run.images_per_s = 12, 1
    assert list_states(run.run_controller(release_and_reclaim)) == ["done"] * 4
    assert [event.is_halt for event in run.read_events("attempt_abandoned")] == [True] * 4


def test_each_candidate_log_gets_only_its_own_lines(create_run):
    async def write_output(worker, job):
        output = f"{format_log_prefix(job.number)}output of {job.number}\n"
        name = worker.request.worker_name
        run.transports["a"].channel.send_reply(
            ForwardedMessage(worker_name=name, message=WorkerReady(), new_output=output)
        )
        await worker.complete_job(job)

    run = create_run(search=SHARED_ROUND)
    run.script_jobs(*[write_output] * 5)
    run.run_controller()
    for event in run.read_events("attempt_started")[:5]:
        log = run.directory.get_candidate_log_file(event.candidate_id).read_text()
        assert log.count("output of") == 1 and f"output of {event.attempt_number}" in log

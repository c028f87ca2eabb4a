"""The controller's scheduling, operator requests and journal writes, on a virtual clock."""

import asyncio

import pytest

from engine.cluster.device_ids import DeviceSelector
from engine.cluster.protocol import HEARTBEAT_TIMEOUT_SECONDS, ForwardedMessage
from engine.runs.storage.live_status import LiveStatus
from engine.training.jobs import ScoringJob
from engine.training.results import JobHalted
from engine.worker.protocol import JobMessage
from tests.support.simulated_run import hang_after_progress

TWO_DEVICES = [{"name": "a", "devices": ["cpu", "cpu"]}]
TWO_ROUNDS = {"strategy": "replication", "positions": [3, 8], "min_rounds": 2, "max_rounds": 2}


def read_live_status(run):
    return LiveStatus.model_validate_json(run.directory.live_file.read_bytes())


def test_workers_are_reused_across_rounds(create_run):
    run = create_run(servers=TWO_DEVICES, search=TWO_ROUNDS)
    state = run.run_controller()
    assert (state.phase, len(state.tree.candidates)) == ("finished", 7)
    assert (len(run.started_workers), run.running_workers) == (2, [])


def test_only_retained_candidates_keep_a_checkpoint(create_run):
    run = create_run(servers=TWO_DEVICES, search=TWO_ROUNDS)
    tree = run.run_controller().tree
    files = run.directory.path.glob("checkpoints/*/*")
    assert {str(file.relative_to(run.directory.path)) for file in files} == {
        candidate.file for candidate in tree.retained_candidates
    }


def test_only_the_base_model_trains_with_base_threads(create_run):
    run = create_run(search=TWO_ROUNDS, train={"threads": 2, "base_threads": 5})
    run.run_controller()
    base_job, *other_jobs = run.jobs
    assert base_job.thread_count == run.started_workers[0].request.setup.max_thread_count == 5
    assert {job.thread_count for job in other_jobs} == {2}


def test_pause_checkpoints_and_resume_continues_from_the_checkpoint(create_run):
    async def request_pause():
        await run.wait_until(lambda: run.read_events("checkpointed"))
        run.directory.add_request("pause")

    run = create_run()
    run.step_count = 4
    paused_state = run.run_controller(request_pause)
    assert (paused_state.phase, run.running_workers) == ("paused", [])
    run.directory.remove_request("pause")
    assert run.run_controller().phase == "finished"
    assert run.jobs[1].checkpoint_file == paused_state.tree.base.file


def test_stop_scores_the_best_model_so_far(create_run):
    async def request_stop():
        await run.wait_until(lambda: len(run.jobs) == 2)
        run.directory.add_request("stop")

    run = create_run(search=TWO_ROUNDS)
    state = run.run_controller(request_stop)
    assert (state.phase, state.end_reason) == ("finished", "stopped by the operator")
    assert isinstance(run.jobs[-1], ScoringJob) and state.tree.base.test_result


def test_release_moves_the_job_to_another_device(create_run):
    async def release_first_device():
        await run.wait_until(lambda: run.read_events("checkpointed"))
        run.directory.release_device(DeviceSelector("a", "cpu0"))

    run = create_run(servers=TWO_DEVICES)
    run.step_count = 4
    assert run.run_controller(release_first_device).phase == "finished"
    first, *later = (event.device_names for event in run.read_events("attempt_started"))
    assert (first, set(later)) == (("a:cpu0",), {("a:cpu1",)})
    assert run.jobs[1].checkpoint_file


def test_run_waits_while_all_devices_are_released(create_run):
    async def release_and_reclaim():
        await run.wait_until(lambda: run.read_events("checkpointed"))
        run.directory.release_device(DeviceSelector("a"))
        await asyncio.sleep(5)
        live_status = read_live_status(run)
        assert live_status.is_waiting_for_reclaim
        assert not live_status.occupied_device_ids and not run.running_workers
        run.directory.reclaim_device(DeviceSelector("a"))

    run = create_run()
    run.step_count = 4
    assert run.run_controller(release_and_reclaim).phase == "finished"


def test_message_of_a_stale_attempt_is_ignored(create_run):
    async def send_stale_message():
        await run.wait_until(lambda: len(run.jobs) == 2)
        stale_name = run.started_workers[0].request.worker_name
        report = JobMessage(job_number=1, report=JobHalted())
        message = ForwardedMessage(worker_name=stale_name, message=report)
        run.transports["a"].channel.send_reply(message)

    run = create_run(stall_seconds=3)
    run.script_jobs(hang_after_progress)
    assert run.run_controller(send_stale_message).phase == "finished"
    assert [event.attempt_number for event in run.read_events("attempt_abandoned")] == [1]


def test_disk_stall_longer_than_the_heartbeat_timeout_loses_no_worker(create_run):
    stall_seconds = HEARTBEAT_TIMEOUT_SECONDS + 15

    def get_file_versions():
        """Cover every file that the controller writes."""
        files = [*run.directory.path.iterdir(), *run.directory.path.glob("logs/*")]
        return {file: (file.stat().st_ino, file.stat().st_size) for file in files}

    async def stall_disk():
        await run.wait_until(lambda: run.read_events("checkpointed"))
        asyncio.get_running_loop().stall_executors(stall_seconds)
        versions = get_file_versions()
        await asyncio.sleep(stall_seconds - 1)
        assert get_file_versions() == versions, "the event loop itself has written a file"

    run = create_run()
    run.step_count = int(stall_seconds) + 5
    assert run.run_controller(stall_disk).phase == "finished"
    assert not run.read_events("attempt_abandoned")
    assert (len(run.started_workers), run.transports["a"].connection_count) == (1, 1)


@pytest.mark.parametrize(("images_per_s", "expected_size"), [(1, 4), (10_000, 1)])
def test_hybrid_mode_sizes_groups_by_the_journalled_throughput(
    create_run, images_per_s, expected_size
):
    async def train_alone_and_pause(worker, job):
        worker.report_progress()
        await asyncio.sleep(1)
        run.directory.add_request("pause")
        await asyncio.sleep(1)
        worker.save_checkpoint(job, step=1, is_final=True)

    search = {"strategy": "replication", "positions": [3], "max_rounds": 1}
    run = create_run(servers=[{"name": "a", "devices": ["cpu"] * 4}], search=search)
    run.images_per_s = images_per_s
    run.script_jobs(train_alone_and_pause)
    assert run.run_controller().phase == "paused"
    assert len(run.read_events("attempt_started")) == 1
    run.directory.remove_request("pause")
    run.settings = run.settings.with_placement(run.settings.servers, "hybrid")
    candidates = run.run_controller().tree.rounds[1].candidates
    assert {len(candidate.device_names) for candidate in candidates} == {expected_size}

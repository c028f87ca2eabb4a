import functools
import gc
import socket
import sys
import time

import pytest

from engine.cluster.gpu_availability import OTHER_RUN_REASON
from engine.cluster.server_snapshot import ServerSnapshot
from engine.data.preparation_client import PreparationProgress
from engine.runs.storage.events import ControllerEnded
from engine.runs.storage.registry import register_run
from labtui.tui.load_history import LoadHistory
from tests.support.dashboard_driver import LARGE_TERMINAL, open_dashboard
from tests.support.fake_run import FakeRun

pytestmark = pytest.mark.usefixtures("fast_polling")


async def test_failed_candidate_and_lost_server_are_notified(fake_run, workspace):
    async with open_dashboard(workspace.load_settings(), LARGE_TERMINAL) as driver:
        fake_run.fail_candidate(fake_run.tree.candidates["r3-3"], "[bold]loss is NaN")
        fake_run.servers[1] = ServerSnapshot(name="server2", state="lost", detail="no route.")
        fake_run.publish_live_status()
        await driver.wait_for_text("[5,8,3] failed: [bold]loss is NaN", "server2 lost: no route.")


async def test_round_winner_is_notified(fake_run, workspace):
    async with open_dashboard(workspace.load_settings()) as driver:
        for candidate in fake_run.tree.open_candidates:
            fake_run.finish_candidate(candidate)
        fake_run.apply_decisions()
        await driver.wait_for_text("round 3 won by")


@pytest.mark.integration
async def test_run_failure_is_notified_with_its_cause_and_next_step(fake_run, workspace):
    async with open_dashboard(workspace.load_settings()) as driver:
        fake_run.record_event(ControllerEnded(state="failed", reason="the disk is full"))
        await driver.wait_for_text(
            "faces-03 failed", "Failed: the disk is full.", "Next step", "press p to resume"
        )


async def test_preparation_progress_is_shown(fake_run, workspace):
    fake_run.rewind_to_preparation()
    progress = PreparationProgress(done=1200, total=3023, seconds_left=130)
    fake_run.publish_live_status(preparing=progress)
    async with open_dashboard(workspace.load_settings()) as driver:
        await driver.wait_for_text(
            "2 of 2 connected",
            "▶ Preparing photos    ━━━━━━━━━╸──",
            "1,200 of 3,023 photos",
            "2 min of preparing left",
        )


async def test_stale_live_status_is_flagged_until_it_is_updated(workspace):
    # Readers trust the live status's timestamp only if the controller runs on their host.
    with FakeRun(workspace.path / "runs", controller_host=socket.gethostname()) as run:
        run.publish_live_status(time=time.time() - 60, is_waiting_for_reclaim=True)
        async with open_dashboard(workspace.load_settings()) as driver:
            await driver.wait_for_text("from the controller for", "? stale for")
            assert "Press g" not in driver.text
            run.publish_live_status(time=time.time() + 3600)
            await driver.wait_for_text_removal("stale")
            assert "from the controller" not in driver.text


@pytest.mark.usefixtures("fresh_live_status")
async def test_reclaim_hint_follows_live_status_field(fake_run, workspace):
    fake_run.publish_live_status(is_waiting_for_reclaim=True)
    async with open_dashboard(workspace.load_settings()) as driver:
        await driver.wait_for_text("Press g to reclaim.")
        fake_run.publish_live_status()
        await driver.wait_for_text_removal("Press g")


async def test_gpu_of_another_run_shows_its_name_and_candidate(fake_run, workspace):
    with FakeRun(workspace.path / "runs", "waiting", round_count=1) as run:
        run.rewind_to_preparation()
        status = run.servers[1].status
        changes = {"unavailable_reason": OTHER_RUN_REASON}
        devices = tuple(device.model_copy(update=changes) for device in status.devices)
        status = status.model_copy(update={"devices": devices})
        run.servers = [run.servers[1].model_copy(update={"status": status})]
        run.publish_live_status()
        async with open_dashboard(workspace.load_settings(), run=run.run_directory) as driver:
            await driver.wait_for_text("waiting · preparing", "▶ faces-03 [5,8,13] ")


async def test_click_on_key_hint_runs_its_command(fake_run, workspace):
    async with open_dashboard(workspace.load_settings()) as driver:
        await driver.wait_for_text("? help")
        key_bar_lines = driver.text.splitlines()
        column = key_bar_lines[-1].index("? help")
        await driver.pilot.click(offset=(column, len(key_bar_lines) - 1))
        await driver.wait_for_text("─ Help")


def clear_function_caches():
    """Empty the bounded caches of Rich and Textual, which take a thousand polls to fill."""
    modules = [
        module for name, module in sys.modules.items() if name.startswith(("rich.", "textual."))
    ]
    members = [member for module in modules for member in vars(module).values()]
    attributes = [
        getattr(attribute, "__func__", attribute)
        for member in members
        if isinstance(member, type)
        for attribute in vars(member).values()
    ]
    for function in (*members, *attributes):
        if isinstance(function, functools._lru_cache_wrapper) and function.cache_info().maxsize:
            function.cache_clear()


@pytest.mark.integration
@pytest.mark.usefixtures("fresh_live_status")
async def test_polling_does_not_leak_memory(fake_run, workspace, monkeypatch):
    monkeypatch.setattr("labtui.tui.screens.dashboard._POLL_INTERVAL_SECONDS", 0)
    monkeypatch.setattr("labtui.tui.load_history._BUCKET_SECONDS", 0.001)
    record_samples = LoadHistory.record_samples
    poll_count = 0
    block_counts = []

    def advance_run_and_record_samples(*arguments):
        nonlocal poll_count
        poll_count += 1
        if poll_count in (50, 200):
            clear_function_caches()
            gc.collect()
            block_counts.append(sys.getallocatedblocks())
        fake_run.advance_progress()
        record_samples(*arguments)

    monkeypatch.setattr(LoadHistory, "record_samples", advance_run_and_record_samples)
    async with open_dashboard(workspace.load_settings()) as driver:
        await driver.wait_until(lambda: len(block_counts) == 2)
    # Without a leak, the count varies by about 400 blocks.
    assert block_counts[1] - block_counts[0] < 1500


@pytest.mark.integration
async def test_ended_run_names_the_run_that_is_live(fake_run, workspace):
    fake_run.finish_run()
    with FakeRun(workspace.path / "runs", "second", round_count=1) as live_run:
        register_run(live_run.run_directory)
        async with open_dashboard(workspace.load_settings(), run=fake_run.run_directory) as driver:
            await driver.wait_for_text("faces-03 · finished", "Running now: second.")

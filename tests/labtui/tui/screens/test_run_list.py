import re

import pytest

from engine.runs.operations.queueing import list_queue
from engine.runs.storage.events import ControllerEnded
from engine.runs.storage.registry import register_run
from tests.support.dashboard_driver import open_dashboard
from tests.support.fake_run import FakeRun

pytestmark = pytest.mark.integration


def list_shown_runs(driver):
    return re.findall(r"^│ [› ] [● ] (\S+) +[a-z]", driver.text, re.MULTILINE)


async def test_damaged_run_is_listed_and_can_be_deleted(fake_run, workspace):
    fake_run.release_lock()
    fake_run.run_directory.journal_file.write_text("not JSON\n")
    async with open_dashboard(workspace.load_settings()) as driver:
        await driver.wait_for_text("faces-03  damaged")
        await driver.press("d")
        await driver.wait_for_text("Delete faces-03?")
        await driver.press("y")
        await driver.wait_for_text("No runs yet")
    assert not fake_run.run_directory.path.exists()


async def test_runs_are_sorted_filtered_and_compared(fake_run, workspace):
    for round_count, name in ((2, "b-long"), (1, "a-short")):
        FakeRun(workspace.path / "runs", name, round_count).finish_run()
    async with open_dashboard(workspace.load_settings()) as driver:
        await driver.press("r")
        await driver.wait_for_text("running")
        assert list_shown_runs(driver) == ["a-short", "b-long", "faces-03"]
        await driver.press("s", "s", "s")
        assert list_shown_runs(driver) == ["faces-03", "b-long", "a-short"]
        await driver.press("S", "slash", *"FINI", "enter")
        assert list_shown_runs(driver) == ["a-short", "b-long"]
        await driver.press("c")
        await driver.wait_for_text("─ Compare", "a-short", "b-long", "val %")
        await driver.press("tab", *"figures", "enter")
        await driver.wait_for_text("Writing the files")
        await driver.wait_for_text_removal("Writing the files")
        assert (workspace.path / "figures/comparison.csv").exists()
        await driver.press("escape", "slash", "z")
        await driver.wait_for_text("No run matches")
        await driver.press("escape")
        assert len(list_shown_runs(driver)) == 3


async def test_paused_runs_are_queued_reordered_and_cancelled(fake_run, workspace):
    register_run(fake_run.run_directory)  # the queue waits for this live run
    for name in ("second", "first"):
        with FakeRun(workspace.path / "runs", name, round_count=1) as run:
            run.record_event(ControllerEnded(state="paused"))
    async with open_dashboard(workspace.load_settings()) as driver:
        await driver.press("r")
        await driver.wait_for_text("first     paused")
        await driver.press("a")
        await driver.wait_for_text("first     queued #1")
        await driver.press("down", "a")
        await driver.wait_for_text("second    queued #2")
        await driver.press("plus")
        await driver.wait_for_text("second    queued #1", "first     queued #2")
        await driver.press("a")
        await driver.wait_for_text("second    paused", "first     queued #1")
        assert [item.reader.directory.name for item in list_queue()] == ["faces-03", "first"]
        await driver.press("down", "a")
        await driver.wait_for_text("first     paused")

"""The dashboard's commands, against real controllers."""

import functools
import os
import shutil
import signal

import pytest

from engine.cluster.device_ids import DeviceSelector
from engine.runs.operations import lifecycle
from engine.runs.operations.creation import create_run
from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.run_reader import read_current_settings
from engine.settings.loading import load_settings, validate_settings
from labtui.demo import DEMO_NOTICE
from labtui.demo import workspace as demo_workspace
from tests.support.dashboard_driver import LARGE_TERMINAL, open_dashboard

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("fast_polling")]

FIRST_DEVICE = DeviceSelector("here", "cpu0")


@pytest.fixture
def run_directory(workspace):
    """A run called "long" that has no controller yet, and cannot end before its test does."""
    return create_run("long", workspace.load_settings("train.epochs=5000", "train.patience=0"))


@pytest.fixture
def training_run(run_directory):
    return lifecycle.resume_run(run_directory)


@pytest.fixture
def blocked_run(run_directory):
    """A live run that starts no worker, because its server is released."""
    run_directory.release_device(DeviceSelector("here"))
    return lifecycle.resume_run(run_directory)


async def test_release_reclaim_and_pause_from_another_dashboard_are_shown(training_run, workspace):
    run_directory = training_run.directory
    async with open_dashboard(workspace.load_settings()) as driver:
        await driver.wait_for_text("cpu0 ", "▶ base", " left")
        await driver.press("g", "space", "enter")
        await driver.wait_for_text("released by the operator", "here:cpu1")
        assert run_directory.read_requests().released == [FIRST_DEVICE]
        await driver.press("g", "space", "enter")
        await driver.wait_for_text_removal("released by the operator")
        await driver.wait_until(lambda: not run_directory.read_requests().released)

        await driver.wait_for_text("▶ base", " epoch ")
        async with open_dashboard(workspace.load_settings(), LARGE_TERMINAL) as other_driver:
            await other_driver.wait_for_text("long · running")
            await other_driver.press("p")
            await driver.wait_for_text("long · paused", "○ base", " epoch ")


async def test_resume_dialog_applies_mode_and_devices(run_directory, workspace):
    run_directory.release_device(FIRST_DEVICE)
    async with open_dashboard(workspace.load_settings(), run=run_directory) as driver:
        await driver.press("m")
        await driver.wait_for_text("[ ] here:cpu0", "split over 1 device")
        await driver.press("down", "down", "tab", "space")
        await driver.wait_for_text("split over 2 devices")
        await driver.press("down", "space", "enter")
        await driver.wait_for_text("long · running")
    settings = read_current_settings(workspace.read_run("long"))
    assert settings.search.mode == "hybrid"
    assert settings.servers[0].devices == ("cpu",)
    assert run_directory.read_requests().released == []


async def test_stop_requires_confirmation_with_y(blocked_run, workspace):
    async with open_dashboard(workspace.load_settings()) as driver:
        await driver.wait_for_text("long · running", "Press g")
        await driver.press("s", "enter")
        assert "Stop long?" in driver.text
        await driver.press("n")
        assert not blocked_run.directory.read_requests().stop
        await driver.press("s", "y")
        await driver.wait_for_text("long finished", "stopped by the operator")


async def test_command_palette_runs_matching_command(fake_run, workspace):
    async with open_dashboard(workspace.load_settings()) as driver:
        await driver.press("colon")
        await driver.replace_input_text("stop the")
        await driver.wait_for_text("Stop the search, and test")
        await driver.wait_for_text_removal("a new search")
        await driver.press("enter")
        await driver.wait_for_text("Stop faces-03?")


async def test_killed_controller_is_shown_as_interrupted_and_resumed_from_list(
    blocked_run, workspace
):
    async with open_dashboard(workspace.load_settings()) as driver:
        await driver.wait_for_text("long · running")
        os.kill(workspace.read_run("long").pid, signal.SIGKILL)
        await driver.wait_for_text("long · interrupted", "Interrupted: ")
    async with open_dashboard(workspace.load_settings()) as driver:
        await driver.wait_for_text("long    interrupted")
        await driver.press("p")
        await driver.wait_for_text("long · running")


async def test_open_run_can_be_deleted_only_after_pause(blocked_run, workspace):
    async def request_deletion():
        await driver.press("r", "d")
        await driver.wait_for_text("Delete long?")
        await driver.press("y")

    async with open_dashboard(workspace.load_settings()) as driver:
        await driver.wait_for_text("long · running")
        await request_deletion()
        await driver.wait_for_text("✗ long is running")
        await driver.press("escape", "p")
        await driver.wait_for_text("long · paused")
        await driver.wait_for_text_removal("Pausing")
        await request_deletion()
        await driver.wait_for_text("No runs yet")
        await driver.press("escape")
        await driver.wait_for_text("long has been deleted")
    assert not any((workspace.path / "runs").iterdir())


async def test_demo_runs_without_settings_file_and_exports_its_best_model(workspace, monkeypatch):
    create_demo_settings = demo_workspace.create_demo_settings
    overrides = {
        "train": {"epochs": 1},
        "search": {"strategy": "single"},
        "servers": [{"name": "local", "devices": ["cpu"]}],
    }
    monkeypatch.setattr(
        demo_workspace,
        "create_demo_settings",
        lambda directory: validate_settings(
            create_demo_settings(directory).model_dump(), overrides
        ),
    )
    render_small_dataset = functools.partial(
        demo_workspace.render_faces, class_count=4, images_per_class=20
    )
    monkeypatch.setattr(demo_workspace, "render_faces", render_small_dataset)
    (workspace.path / "settings.toml").unlink()
    async with open_dashboard(load_settings()) as driver:
        await driver.wait_for_text("Welcome")
        await driver.press("down", "enter")
        await driver.wait_for_text("demo · ", DEMO_NOTICE)
        await driver.wait_for_text("Exported")
    assert (workspace.path / "labtui-demo/export/report.html").exists()


@pytest.mark.parametrize(("name", "verb"), [("Confirm", "confirmed"), ("Extend", "extended")])
async def test_palette_explains_a_command_that_needs_a_finished_run(
    fake_run, workspace, name, verb
):
    async with open_dashboard(workspace.load_settings()) as driver:
        await driver.press("colon")
        await driver.replace_input_text(f"{name} a finished")
        await driver.wait_for_text(f"{name} a finished search")
        await driver.wait_for_text_removal("a new search")
        await driver.press("enter")
        await driver.wait_for_text(f"Only a finished search can be {verb}.")


async def test_finished_search_is_confirmed_and_extended(concurrent_baseline, workspace):
    run_directory = RunDirectory(workspace.path / "runs/baseline")
    shutil.copytree(concurrent_baseline.path / "runs/baseline", run_directory.path)
    run_directory.release_device(DeviceSelector("here"))  # the extension then starts no worker
    async with open_dashboard(workspace.load_settings(), run=run_directory) as driver:
        await driver.press("f")
        await driver.wait_for_text("─ Confirm baseline", "Retrains [")
        await driver.press("2", "enter")
        await driver.wait_for_text("✗ Seeds must be a whole number from 3 to 100.")
        await driver.press("backspace", "4", "enter")
        await driver.wait_for_text("baseline+confirm · ", "0 of 8 trained", "seed 4")
        await driver.press("s", "y")
        await driver.wait_for_text("─ Verdict", "No verdict")
    async with open_dashboard(workspace.load_settings(), run=run_directory) as driver:
        await driver.press("x", "2", "enter")
        await driver.wait_for_text("baseline · running")
    assert workspace.read_run("baseline+confirm").directory.read_settings().confirms.seeds == 4
    assert workspace.read_run("baseline").state.tree.final_round_number == 4

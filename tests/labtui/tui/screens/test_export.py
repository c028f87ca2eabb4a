import json
import shutil

import pytest

from engine.runs.storage.run_directory import RunDirectory
from tests.support.dashboard_driver import LARGE_TERMINAL, open_dashboard


@pytest.mark.parametrize("output_path", ["runs/faces-03/out", "symlink-loop"])
async def test_invalid_output_directory_keeps_dialog_open(fake_run, workspace, output_path):
    (workspace.path / "symlink-loop").symlink_to("symlink-loop")
    async with open_dashboard(workspace.load_settings()) as driver:
        await driver.press("e", "tab")
        await driver.replace_input_text(output_path)
        await driver.press("enter")
        await driver.wait_for_text("─ Export", "✗ ")


async def test_dialog_blocks_command_palette_but_not_ctrl_c(fake_run, workspace):
    async with open_dashboard(workspace.load_settings()) as driver:
        await driver.press("e")
        export_screen = driver.app.screen
        await driver.press("ctrl+p")
        assert driver.app.screen is export_screen
        await driver.press("ctrl+c")
        assert driver.app.return_code == 0


async def test_default_directory_follows_selected_model(fake_run, workspace):
    async with open_dashboard(workspace.load_settings()) as driver:
        await driver.press("e")
        await driver.wait_for_text("faces-03-export")
        await driver.press("down")
        await driver.wait_for_text("faces-03-r")


@pytest.mark.integration
async def test_selected_control_of_finished_run_is_exported(concurrent_baseline, workspace):
    run_directory = RunDirectory(workspace.path / "runs/baseline")
    shutil.copytree(concurrent_baseline.path / "runs/baseline", run_directory.path)
    async with open_dashboard(workspace.load_settings(), LARGE_TERMINAL, run_directory) as driver:
        await driver.wait_for_text(
            "baseline · finished", "✓ control", "val accuracy, last epoch", "Mult-Adds", "epoch 2:"
        )
        await driver.press("e")
        for _ in workspace.read_run("baseline").state.tree.retained_candidates:
            if "● control" not in driver.text:
                await driver.press("down")
        await driver.press("tab")
        await driver.replace_input_text("model")
        await driver.press("tab", "right", "enter")
        await driver.wait_for_text("Exported", "in fp16")
    model_card = json.loads((workspace.path / "model/model.json").read_text())
    assert model_card["candidate"].endswith("-control")
    assert model_card["precision"] == "fp16"
    assert "equally trained control" in (workspace.path / "model/report.html").read_text()

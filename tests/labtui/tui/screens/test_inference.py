import shutil
from pathlib import Path

import pytest

from tests.support.dashboard_driver import open_dashboard

pytestmark = pytest.mark.integration

FIXTURE_DIRECTORY = Path(__file__).parents[3] / "fixtures/format-1"


async def test_latest_export_predicts_and_a_failed_evaluation_shows_its_cause(fake_run, workspace):
    for name in ("export", "faces"):
        shutil.copytree(FIXTURE_DIRECTORY / name, workspace.path / name)
    (workspace.path / "empty").mkdir()
    fake_run.run_directory.record_export_path(workspace.path / "export")
    async with open_dashboard(workspace.load_settings()) as driver:
        await driver.press("i")
        await driver.replace_input_text("missing")
        await driver.press("enter")
        await driver.wait_for_text("✗ ", "exist.")
        await driver.replace_input_text("faces/generated-01/000.png")
        await driver.press("enter")
        await driver.wait_for_text("faces/generated-01/000.png: ", "(score ", "Done.")
        await driver.press("escape", "v")
        await driver.replace_input_text("empty")
        await driver.press("enter")
        await driver.wait_for_text("$ labtui evaluate export empty", "✗ ")
        assert "The command ended with" not in driver.text

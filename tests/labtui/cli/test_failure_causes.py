"""Every view of a failure names the exception that a broken installation raised."""

import json

import pytest

from tests.support.dashboard_driver import open_dashboard

pytestmark = pytest.mark.integration

IMPORT_ERROR = "ImportError: libcudnn.so.9 is missing"
FACE_MODEL_OPTIONS = ("--set=data.detect=mtcnn", "--set=data.depth=facemesh")


@pytest.fixture
def broken_environment(tmp_path):
    """Return environment variables with which torch and onnxruntime raise `IMPORT_ERROR`."""
    module_directory = tmp_path / "broken"
    module_directory.mkdir()
    for name in ("torch.py", "onnxruntime.py"):
        (module_directory / name).write_text("raise ImportError('libcudnn.so.9 is missing')")
    return {"PYTHONPATH": str(module_directory)}


@pytest.mark.parametrize("crashing_process", ["preparation", "worker"])
async def test_import_error_of_child_process_is_shown_in_every_view(
    workspace, invoke_cli, broken_environment, monkeypatch, crashing_process
):
    if crashing_process == "worker":
        workspace.run_cli("prepare")
    # Preparation imports onnxruntime only for the face models.
    options = FACE_MODEL_OPTIONS if crashing_process == "preparation" else ()
    result = workspace.run_cli(
        "train", "broken", "--wait", *options, env=broken_environment, exit_code=1
    )

    assert IMPORT_ERROR in result.stdout.partition("broken failed: ")[2]
    monkeypatch.setenv("COLUMNS", "1000")
    assert IMPORT_ERROR in invoke_cli("status").out
    assert IMPORT_ERROR in invoke_cli("status", "broken").out
    assert IMPORT_ERROR in json.loads(invoke_cli("status", "broken", "--json").out)["end_reason"]
    run_directory = workspace.read_run("broken").directory
    async with open_dashboard(workspace.load_settings(), (200, 24), run_directory) as driver:
        await driver.wait_for_text("Failed: ", IMPORT_ERROR)


def test_doctor_runs_face_detector_and_depth_model(invoke_cli):
    assert "✓ models   MTCNN and Face Mesh ran" in invoke_cli("doctor", *FACE_MODEL_OPTIONS).out


def test_doctor_names_import_error_of_face_models(workspace, broken_environment):
    result = workspace.run_cli("doctor", *FACE_MODEL_OPTIONS, env=broken_environment, exit_code=1)
    assert f"✗ models   MTCNN and Face Mesh failed with {IMPORT_ERROR}" in result.stdout

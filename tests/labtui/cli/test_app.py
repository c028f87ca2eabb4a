import shutil
import subprocess
import sys

import pytest


def integration_case(arguments, expected_text):
    """Mark a case that is detected only after the servers have been probed."""
    return pytest.param(arguments, expected_text, marks=pytest.mark.integration)


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("run a --set data.path=missing-directory", "missing-directory"),
        ("run a --set data.path=single-class", "one person"),
        ("prepare --set data.path=single-class", "one person"),
        ("run a --set search.positons=[3]", "search.positions"),
        ("run a --set search.positions=[3,4]", "position 4"),
        ("train a --set model.replicas=[99]", "position 99"),
        ("run existing-run", "'existing-run'"),
        ("run ../a", "'../a'"),
        ("run a --set data.depth=none", "data.depth"),
        integration_case("run a --set model.pretrained=true", "ImageNet weights"),
        ("run a --set search.max_madds=760000", "search.max_madds"),
        ("run a --set model.changes=['3k5']", "3k5"),
        integration_case("run a --set model.teacher=single-class", "single-class"),
        ("train a --set model.head=saccades", "transformer"),
        integration_case("run a --set servers=[{name='a',devices=[63]}]", "GPU 63"),
        ("run a --settings missing.toml", "missing.toml"),
        ("run a --preset fast", "preset"),
        ("pause missing-run", "missing-run"),
        ("resume a --interrupted", "--interrupted"),
        ("resume --interrupted --queue", "--queue"),
        ("sweep a", "needs a setting to vary"),
        ("sweep a --vary train.seed=3", "list of its values"),
        ("sweep a --vary train.seed=[]", "list of its values"),
        ("sweep a --vary model.input=[rgb,rgbd]", '["rgb","rgb+d"]'),
        ("sweep a --vary train.sed=[0,1]", "train.seed"),
        ("sweep a --vary train.seed=[0,1,-1]", "With train.seed=-1: "),
        ("sweep a --vary train.seed=[0,1,0]", "twice: train.seed=0"),
        ("sweep a --vary train.seed=[0] --vary train.seed=[1]", "train.seed twice"),
        ("sweep a --vary runs=['x','y']", "cannot change runs"),
        ("sweep a --mode ddp --vary search.mode=['ddp']", "--mode"),
        ("sweep existing-run --vary train.seed=[0]", "'existing-run'"),
        ("sweep existing --vary model.teacher=['run']", "'existing-run'"),
        ("sweep ../a --vary train.seed=[0]", "'../a'"),
        integration_case("sweep a --vary search.positions=[[3],[4]]", "search.positions=[4]"),
        ("queue cancel", "--all"),
        ("queue move missing-run 1", "missing-run"),
        ("setup missing-server", "'missing-server'"),
        ("predict single-class settings.toml", "single-class"),
        ("init", "settings.toml"),
        ("--set train.epochs=1 status", "--set"),
        ("", "terminal"),
    ],
)
def test_invalid_input_prints_one_error_line_and_writes_no_file(
    workspace, invoke_cli, arguments, expected_text
):
    class_directory = workspace.face_directory / "generated-01"
    shutil.copytree(class_directory, workspace.path / "single-class/label")
    (workspace.path / "runs/existing-run").mkdir(parents=True)
    initial_paths = set(workspace.path.rglob("*"))

    output = invoke_cli(*arguments.split(), exit_code=2)

    (error_line,) = output.err.splitlines()
    assert error_line.startswith("labtui: ")
    assert expected_text in error_line
    assert not output.out
    assert set(workspace.path.rglob("*")) == initial_paths


@pytest.mark.integration
def test_entry_point_escapes_control_characters_in_errors(workspace):
    stderr = workspace.run_cli("run", "a", "--set", "data.path=\x1b[2J", exit_code=2).stderr
    assert r"\x1b[2J" in stderr
    assert "\x1b" not in stderr


def test_version_option_prints_package_version(invoke_cli):
    assert invoke_cli("--version").out.startswith("labtui 0.")


@pytest.mark.integration
def test_cli_and_dashboard_do_not_import_torch():
    script = (
        "import sys, labtui.cli.app, labtui.tui.app; labtui.cli.app.create_app();"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0

import shutil

import pytest
import typer

from engine.common.errors import UserError
from engine.runs.storage.events import ControllerEnded
from engine.runs.storage.run_reader import RunReader
from labtui.cli.progress import format_activity, print_progress_until_end


def test_follow_run_returns_when_run_finishes(fake_run, capsys):
    reader = RunReader.from_directory(fake_run.run_directory)
    fake_run.record_event(ControllerEnded(state="finished"))
    print_progress_until_end(reader)
    assert f"The best is {reader.state.tree.result.label}" in capsys.readouterr().out


@pytest.mark.parametrize(("phase", "exit_code"), [("paused", 3), ("failed", 1)])
def test_follow_run_exits_with_code_of_unfinished_phase(fake_run, capsys, phase, exit_code):
    reader = RunReader.from_directory(fake_run.run_directory)
    fake_run.record_event(ControllerEnded(state=phase))
    with pytest.raises(typer.Exit) as exit_info:
        print_progress_until_end(reader)
    assert exit_info.value.exit_code == exit_code
    assert f"labtui resume {fake_run.run_directory.name}" in capsys.readouterr().out


def test_follow_run_names_a_run_that_was_deleted(fake_run):
    reader = RunReader.from_directory(fake_run.run_directory)
    shutil.rmtree(fake_run.run_directory.path)
    with pytest.raises(UserError, match="faces-03 was deleted"):
        print_progress_until_end(reader)


def test_activity_lists_only_running_candidates(fake_run):
    activity = format_activity(RunReader.from_directory(fake_run.run_directory))
    for candidate in fake_run.tree.open_candidates:
        assert (candidate.label in activity) == (candidate.state == "running")

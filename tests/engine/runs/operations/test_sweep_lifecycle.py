"""Sweeps whose runs are queued but never started."""

import pytest

from engine.runs.operations import scheduler
from engine.runs.operations.queueing import list_queue
from engine.runs.operations.sweep_lifecycle import delete_sweep, resume_sweep
from engine.runs.storage.sweep_directory import (
    SWEEP_ID_FILE,
    SweepDirectory,
    SweepMember,
    SweepRecord,
)
from tests.support.stored_runs import write_new_run


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "_start_runs", lambda readers: None)
    directory = SweepDirectory(tmp_path / "project" / "runs" / "sweep")
    members = [SweepMember(name=name, shared_slots=()) for name in "ab"]
    for member in members:
        reader = write_new_run(directory.path.parent, member.name)
        (reader.directory.path / SWEEP_ID_FILE).write_text("id")
    directory.path.mkdir()
    directory.record_file.write_bytes(SweepRecord(id="id", members=members).to_bytes())
    resume_sweep(directory)
    return directory


def test_resume_queues_the_waiting_runs_of_a_moved_project(sweep, tmp_path):
    moved_path = (tmp_path / "project").rename(tmp_path / "moved")
    moved_sweep = SweepDirectory(moved_path / "runs" / sweep.name)
    resume_sweep(moved_sweep)
    assert [item.reader.directory for item in list_queue()] == moved_sweep.list_runs()


def test_delete_keeps_other_files_in_the_directory_of_the_sweep(sweep):
    table_file = sweep.path / "accuracy.tex"
    table_file.touch()
    assert delete_sweep(sweep) == [f"{sweep.path} has other files, and stays."]
    assert list(sweep.path.parent.rglob("*")) == [sweep.path, table_file]

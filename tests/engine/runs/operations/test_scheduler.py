import os
import socket

import pytest

from engine.runs.operations import scheduler
from engine.runs.operations.queueing import create_queue_entry, enqueue_run, list_queue
from engine.runs.operations.scheduler import MAX_START_COUNT, count_free_slots
from engine.runs.storage.queue_index import create_queue_log_file
from engine.runs.storage.run_directory import RunDirectory
from tests.support.stored_runs import create_settings, create_start_event, write_new_run
from tests.support.workspace import wait_until

SLOTS = ("first", "first", "second")


def create_live_run(runs_path, name, server_name, sweep_name="sweep", slots=SLOTS):
    settings = create_settings(runs_path, servers=[{"name": server_name}])
    entry = create_queue_entry(settings, sweep_name, slots)
    return write_new_run(runs_path, name, [entry, create_start_event(settings)])


def test_runs_of_a_sweep_fill_its_slots(tmp_path):
    entry = create_queue_entry(create_settings(tmp_path), "sweep", SLOTS)
    live = [create_live_run(tmp_path, f"run{index}", name) for index, name in enumerate(SLOTS)]
    assert count_free_slots(entry, []) == {"first": 2, "second": 1}
    assert count_free_slots(entry, live[:2]) == {"first": 0, "second": 1}
    assert count_free_slots(entry, live) is None


@pytest.mark.parametrize(
    ("waiting", "live"),
    [
        (("sweep", SLOTS), ("other", SLOTS)),
        (("sweep", SLOTS), ("sweep", ())),
        (("sweep", ()), ("sweep", SLOTS)),
        (("sweep", ()), ("sweep", ())),
        ((None, ()), (None, ())),
    ],
)
def test_any_other_pair_of_runs_takes_turns(tmp_path, waiting, live):
    entry = create_queue_entry(create_settings(tmp_path), *waiting)
    assert count_free_slots(entry, []) is not None
    assert count_free_slots(entry, [create_live_run(tmp_path, "a", "first", *live)]) is None


@pytest.mark.integration
def test_queue_continues_when_a_lock_is_released_and_skips_runs_that_cannot_start(
    workspace, monkeypatch
):
    for name, value in workspace.environment.items():
        monkeypatch.setenv(name, value)
    runs_path = workspace.path / "runs"
    lock_descriptor = write_new_run(runs_path, "earlier").directory.acquire_lock()
    notify = f'echo "$LABTUI_RUN $LABTUI_STATE" >> "{workspace.path}/notifications"'
    names = "corrupted", "crashing", "paused", "stopped"
    corrupted, crashing, paused, stopped = (
        enqueue_run(write_new_run(runs_path, name, notify=notify).directory) for name in names
    )
    assert [item.reader.phase for item in list_queue() if item.position] == ["queued"] * 4
    watchers = [process for process in workspace.find_processes() if process.name() == "sh"]
    assert len(watchers) == 1

    corrupted.directory.settings_file.write_text("{")
    start_event = create_start_event(crashing.directory.read_settings(), socket.gethostname())
    for _ in range(MAX_START_COUNT):
        crashing.append_event(start_event)
    paused.directory.add_request("pause")  # as commands that were killed leave them
    stopped.directory.add_request("stop")
    os.close(lock_descriptor)

    wait_until(lambda: not list_queue() and not workspace.find_processes())
    states = [workspace.read_run(name).state for name in names]
    assert [state.phase for state in states] == ["failed", "failed", "paused", "finished"]
    assert "settings.json is damaged" in states[0].failure
    assert f"died {MAX_START_COUNT} times" in states[1].failure
    notifications = (workspace.path / "notifications").read_text().splitlines()
    assert sorted(notifications) == ["crashing failed", "stopped finished"]
    (warning,) = create_queue_log_file().read_text().splitlines()
    assert "notify command" in warning and "corrupted" in warning


def test_queue_does_not_wait_for_a_run_that_is_deleted_before_it_has_a_watcher(
    tmp_path, monkeypatch
):
    deleted = RunDirectory(tmp_path / "deleted")
    started_names = []
    monkeypatch.setattr(scheduler, "list_locked_runs", lambda: [deleted])
    monkeypatch.setattr(
        scheduler, "_start_run", lambda reader, _: started_names.append(reader.directory.name)
    )
    enqueue_run(write_new_run(tmp_path, "next").directory)
    assert started_names == ["next"]

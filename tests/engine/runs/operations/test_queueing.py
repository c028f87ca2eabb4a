"""The queue's order and membership. The runs are queued for another host, so none starts."""

import contextlib
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from engine.common.errors import UserError
from engine.runs.operations.deletion import delete_run
from engine.runs.operations.erasure import plan_erasure
from engine.runs.operations.lifecycle import find_interrupted_runs, pause_run
from engine.runs.operations.queueing import (
    cancel_queued_runs,
    create_queue_entry,
    enqueue_run,
    enqueue_runs,
    list_queue,
    move_queued_runs,
    restart_queue,
)
from engine.runs.storage.events import ControllerEnded
from engine.runs.storage.registry import get_state_path, list_runs
from engine.runs.storage.run_reader import RunReader, read_current_settings
from tests.support.stored_runs import create_start_event, write_finished_run, write_new_run


def enqueue_for_other_host(reader, **fields):
    entry = create_queue_entry(reader.directory.read_settings())
    enqueue_runs([(reader, entry.model_copy(update={"host": "elsewhere", **fields}))])
    return reader


def list_waiting_names():
    return [item.reader.directory.name for item in list_queue() if item.position]


@pytest.fixture
def queued_runs(tmp_path):
    return [enqueue_for_other_host(write_new_run(tmp_path, name)) for name in "abc"]


def test_any_sequence_of_commands_matches_a_list(tmp_path):
    generator = random.Random(0)
    expected = []
    for _ in range(120):
        name = generator.choice("abcde")
        exists = (tmp_path / name).exists()
        reader = None if exists else write_new_run(tmp_path, name)
        directory = next(item for item in list_runs(tmp_path) if item.name == name)
        reader = reader or RunReader.from_directory(directory)
        others = [item for item in expected if item != name]
        command = generator.choice(["queue", "queue", "move", "move", "cancel", "pause", "delete"])
        is_refused = command in ("move", "cancel") and name not in expected
        with (
            pytest.raises(UserError, match="not waiting")
            if is_refused
            else contextlib.nullcontext()
        ):
            if command == "queue":
                enqueue_for_other_host(reader)
                others.append(name)
            elif command == "move":
                position = generator.randint(1, 6)
                move_queued_runs([directory], position)
                others.insert(position - 1, name)
            elif command == "delete":
                delete_run(directory)
            elif command == "cancel":
                cancel_queued_runs([directory])
            elif name in expected:
                assert pause_run(directory).phase == "paused"
        expected = others
        assert list_waiting_names() == expected
    phases = {item.name: RunReader.from_directory(item).phase for item in list_runs(tmp_path)}
    assert {name for name, phase in phases.items() if phase == "queued"} == set(expected)


def test_simultaneous_commands_lose_no_run(tmp_path):
    readers = [write_new_run(tmp_path, f"run-{index}") for index in range(8)]
    with ThreadPoolExecutor(len(readers)) as executor:
        list(executor.map(enqueue_for_other_host, readers))
    assert sorted(list_waiting_names()) == [reader.directory.name for reader in readers]


def test_cancel_changes_nothing_if_one_run_is_live(queued_runs):
    first, second, _ = queued_runs
    lock_descriptor = first.directory.acquire_lock()
    first.append_event(create_start_event(first.directory.read_settings()))
    with pytest.raises(UserError, match="labtui pause a"):
        cancel_queued_runs([second.directory, first.directory])
    with pytest.raises(UserError, match="already running"):
        enqueue_run(first.directory)
    assert [item.position for item in list_queue()] == [None, 1, 2]
    os.close(lock_descriptor)
    assert list_waiting_names() == ["a", "b", "c"], "an interrupted run keeps its turn"
    assert not list(find_interrupted_runs([first.directory]))


def test_finished_run_cannot_be_queued(tmp_path):
    with pytest.raises(UserError, match="has finished"):
        enqueue_run(write_finished_run(tmp_path, "a", []).directory)


def test_waiting_adds_no_time_and_clears_the_failure(tmp_path):
    reader = write_new_run(tmp_path, "a")
    reader.append_event(create_start_event(reader.directory.read_settings()))
    reader.append_event(ControllerEnded(state="failed", reason="the disk is full"))
    elapsed_seconds = reader.elapsed_seconds
    enqueue_for_other_host(reader, mode="ddp")
    assert (reader.phase, reader.state.end_reason) == ("queued", None)
    assert read_current_settings(reader).search.mode == "ddp"
    assert pause_run(reader.directory).elapsed_seconds == elapsed_seconds


@pytest.mark.parametrize("is_state_lost", [True, False])
def test_index_is_rebuilt_from_the_journals(tmp_path, queued_runs, is_state_lost):
    enqueue_for_other_host(queued_runs[0])
    if is_state_lost:
        shutil.rmtree(get_state_path())
    else:
        (get_state_path() / "queue.json").write_text("{")
        with pytest.raises(UserError, match="resume --interrupted"):
            list_queue()
    assert restart_queue(list_runs(tmp_path)) == []
    assert list_waiting_names() == ["b", "c", "a"]


def test_restart_keeps_the_order_that_the_operator_chose(tmp_path, queued_runs):
    move_queued_runs([queued_runs[2].directory], 1)
    restart_queue(list_runs(tmp_path))
    assert list_waiting_names() == ["c", "a", "b"]


def test_corrupted_run_does_not_hide_the_others(queued_runs):
    queued_runs[0].directory.journal_file.write_text("corrupted\n")
    assert list_waiting_names() == ["b", "c"]


def test_unreadable_run_does_not_block_the_others(queued_runs):
    journal_file = queued_runs[0].directory.journal_file
    journal_file.unlink()
    journal_file.mkdir()
    move_queued_runs([queued_runs[2].directory], 1)
    assert list_waiting_names() == ["c", "b"]


def test_erase_is_refused_while_a_queued_run_may_prepare_the_photos(tmp_path):
    photo_file = tmp_path / "photos" / "Ada" / "1.png"
    photo_file.parent.mkdir(parents=True)
    photo_file.touch()
    data_table = {"path": tmp_path / "photos", "cache": tmp_path / "cache"}
    reader = enqueue_for_other_host(write_new_run(tmp_path / "runs", "a", data=data_table))
    settings = reader.directory.read_settings()
    with pytest.raises(UserError, match=r"Pause or stop a first.*queue cancel --all"):
        plan_erasure("Ada", settings)
    cancel_queued_runs([reader.directory])
    assert plan_erasure("Ada", settings).photo_counts

import json
import os
import signal

import psutil
import pytest

from engine.runs.operations import sweep_creation
from engine.runs.operations.queueing import list_queue
from engine.runs.storage.registry import list_runs
from tests.support.stored_runs import write_new_run
from tests.support.workspace import SHALLOW_OPTION, wait_until

pytestmark = pytest.mark.integration

SWEEP_ARGUMENTS = "sweep", "s", "--train", "--vary=train.seed=[0,1]", SHALLOW_OPTION


def list_positions(invoke_cli):
    rows = json.loads(invoke_cli("queue", "--json").out)
    return [(row["position"], row["name"]) for row in rows]


def test_sweep_fills_the_slots_survives_a_kill_and_pauses_as_a_whole(
    workspace, invoke_cli, monkeypatch
):
    (workspace.path / "block-worker").touch()
    monkeypatch.setenv("NCCL_DEBUG", "WARN")
    invoke_cli(*SWEEP_ARGUMENTS, "--vary=model.input=['rgb','rgbd']", "--set=train.epochs=1")
    monkeypatch.delenv("NCCL_DEBUG")
    assert list_positions(invoke_cli) == [
        (None, "s-seed0-rgb"),
        (None, "s-seed0-rgbd"),
        (1, "s-seed1-rgb"),
        (2, "s-seed1-rgbd"),
    ]

    killed_pid = workspace.read_run("s-seed0-rgb").pid
    os.kill(killed_pid, signal.SIGKILL)
    wait_until(lambda: workspace.read_run("s-seed0-rgb").pid not in (None, killed_pid))
    assert psutil.Process(workspace.read_run("s-seed0-rgb").pid).environ()["NCCL_DEBUG"] == "WARN"
    assert "is running" in invoke_cli("delete", "s", "--yes", exit_code=2).err

    assert "4 paused" in invoke_cli("pause", "s").out
    assert not list_queue()
    for name in ("s-seed0-rgbd", "s-seed1-rgb", "s-seed1-rgbd"):
        invoke_cli("delete", name, "--yes")
    (workspace.path / "block-worker").unlink()
    output = invoke_cli("resume", "s", "--wait").out
    assert "s has 4 runs: 1 finished, 3 missing." in output
    assert "test 95 % CI" in output
    rows = json.loads(invoke_cli("compare", "s", "--json").out)
    assert [(row["input"], row["epochs"]) for row in rows] == [("rgb", 1)]


def test_waiting_sweep_is_moved_cancelled_released_and_deleted(workspace, invoke_cli):
    runs_path = workspace.path / "runs"
    lock_descriptor = write_new_run(runs_path, "earlier").directory.acquire_lock()
    assert "a is queued" in invoke_cli("train", "a", "--queue").out
    invoke_cli(*SWEEP_ARGUMENTS, "--vary=search.mode=['ddp','concurrent']")
    invoke_cli("queue", "move", "s", "1")
    expected_names = ["s-seed0-concurrent", "s-seed1-concurrent", "s-seed0-ddp", "s-seed1-ddp", "a"]
    assert list_positions(invoke_cli) == [(None, "earlier"), *enumerate(expected_names, 1)]
    assert "is a sweep" in invoke_cli("export", "s", "model", exit_code=2).err

    invoke_cli("release", "s", "here:cpu1")
    statuses = json.loads(invoke_cli("status", "s", "--json").out)
    assert [status["released"] for status in statuses] == [["here:cpu1"]] * 4
    invoke_cli("reclaim", "s", "here")
    invoke_cli("queue", "cancel", "s")
    assert "s has 4 runs: 4 paused." in invoke_cli("status", "s").out
    invoke_cli("resume", "s")
    assert list_positions(invoke_cli)[1:3] == [(1, "a"), (2, "s-seed0-concurrent")]

    invoke_cli("queue", "cancel", "--all")
    invoke_cli("delete", "s-seed0-ddp", "--yes")
    write_new_run(runs_path, "s-seed0-ddp")  # which is no run of the sweep
    invoke_cli("delete", "s", "--yes")
    assert sorted(path.name for path in runs_path.iterdir()) == ["a", "earlier", "s-seed0-ddp"]
    os.close(lock_descriptor)


def test_failed_write_leaves_nothing_of_the_sweep(workspace, invoke_cli, monkeypatch):
    write_run_directory = sweep_creation.write_run_directory

    def write_until_disk_is_full(directory, *arguments):
        if directory.name == "s-seed1":
            raise OSError("No space left on device")
        write_run_directory(directory, *arguments)

    monkeypatch.setattr(sweep_creation, "write_run_directory", write_until_disk_is_full)
    assert "No space" in invoke_cli(*SWEEP_ARGUMENTS, exit_code=2).err
    assert not list((workspace.path / "runs").iterdir())
    assert not list_runs(workspace.path / "runs")

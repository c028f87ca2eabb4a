import getpass
import os
import subprocess
import sys

import pytest

from engine.cluster.gpu_processes import MAX_COMMAND_LENGTH
from engine.cluster.telemetry import read_gpus
from engine.common.processes import build_module_command

pytestmark = pytest.mark.integration


IDLE_CODE = "print(flush=True); input()"


def build_idle_command(*arguments):
    return [sys.executable, "-Sc", IDLE_CODE, *arguments]


@pytest.fixture
def read_child_process(fake_gpus):
    """A function that puts a process with `command` on a GPU, and reads its telemetry."""

    def read_process(command, *, include_command_lines):
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
            child.stdout.readline()
            fake_gpus({"pids": [child.pid], "process_memory": 2**30})
            (process,) = read_gpus(include_command_lines)[0].processes
            child.kill()
        return process

    return read_process


@pytest.mark.parametrize(
    ("module", "expected_command"),
    [("engine.worker", "labtui worker"), ("engine.data.gpu.server", "labtui prepare")],
)
def test_labtui_process_is_recognized_by_its_module(
    read_child_process, tmp_path, monkeypatch, module, expected_command
):
    module_file = tmp_path.joinpath(*module.split(".")).with_suffix(".py")
    module_file.parent.mkdir(parents=True)
    (tmp_path / "engine/__init__.py").touch()
    module_file.write_text(IDLE_CODE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    process = read_child_process(build_module_command(module, "{}"), include_command_lines=False)
    assert (process.command, process.is_own_worker) == (expected_command, True)


def test_arguments_are_omitted_by_default(read_child_process):
    process = read_child_process(build_idle_command("--token=secret"), include_command_lines=False)
    assert "secret" not in process.model_dump_json()
    assert process.command.startswith("python")
    assert (process.user, process.memory_used) == (getpass.getuser(), 2**30)
    assert 0 <= process.age_seconds < 400
    assert not process.is_own_worker


def test_requested_command_line_is_quoted_bounded_and_serializable(read_child_process):
    arguments = "a b", os.fsdecode(b"\xff"), "x" * 2 * MAX_COMMAND_LENGTH
    process = read_child_process(build_idle_command(*arguments), include_command_lines=True)
    assert r"'a b' '\xff' xxx" in process.command
    assert len(process.command) == MAX_COMMAND_LENGTH
    assert process.model_validate_json(process.model_dump_json()) == process


def test_invisible_process_keeps_its_pid_and_memory(fake_gpus):
    fake_gpus({"pids": [2**30], "process_memory": 5, "limit_milliwatts": 300_000})
    (gpu,) = read_gpus(include_command_lines=True)
    (process,) = gpu.processes
    assert (process.pid, process.memory_used, process.command) == (2**30, 5, None)
    assert gpu.watts_limit == 300

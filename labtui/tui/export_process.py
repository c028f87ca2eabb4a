"""Run a command that writes files, such as `labtui export`, in a child process."""

import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from engine.common.errors import UserError
from engine.common.processes import build_module_command
from engine.runs.storage.run_directory import RunDirectory


class ExportRequest(NamedTuple):
    run_directory: RunDirectory
    output_directory: Path
    candidate_id: str
    precision: str = "fp32"


def run_export_process(request: ExportRequest) -> list[str]:
    """Block until the export ends, and return its notices for the operator."""
    *notices, _location = run_command_process(
        "export",
        request.run_directory.name,
        str(request.output_directory),
        f"--model={request.candidate_id}",
        f"--precision={request.precision}",
        f"--set=runs={request.run_directory.path.parent}",
        "--settings=/dev/null",
    )
    return notices


def run_command_process(*arguments: str) -> list[str]:
    """Block until `labtui` with `arguments` ends, and return its lines of output, at least one.

    Raise `UserError` with its last stderr line if it fails. The child process keeps models and
    charts out of the dashboard's memory, and outlives the dashboard.
    """
    # Unlike a pipe, a file can still be written after the dashboard has exited.
    with tempfile.TemporaryFile("w+") as output_file:
        result = subprocess.run(
            build_module_command("labtui", *arguments),
            stdin=subprocess.DEVNULL,
            stdout=output_file,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            check=False,
        )
        output_file.seek(0)
        output_lines = output_file.read().splitlines() or [""]
    if result.returncode:
        last_line = result.stderr.strip().rpartition("\n")[2].removeprefix("labtui: ")
        raise UserError(last_line or f"labtui {arguments[0]} exited with code {result.returncode}.")
    return output_lines

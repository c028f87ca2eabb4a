"""Run the operator's `notify` command. As a program, its argument is a run directory."""

import logging
import os
import subprocess
import sys
from pathlib import Path

from engine.common.logging_setup import configure_logging
from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.run_reader import RunReader
from engine.runs.storage.state import RunState
from engine.settings.schema import Settings

logger = logging.getLogger("engine.runs.controller.notification")  # `__name__` may be "__main__"

_TIMEOUT_SECONDS = 60


def notify_run_end(settings: Settings, run_name: str, state: RunState) -> None:
    if settings.notify and state.phase in ("finished", "failed"):
        # A format-1 run stores no notify_directory, and gets the parent of the runs directory.
        working_directory = settings.runs.parent / settings.notify_directory
        run_notify_command(settings.notify, working_directory, run_name, state)


def run_notify_command(
    script: str, working_directory: Path, run_name: str, state: RunState
) -> None:
    """Pass the result in environment variables, so that no text is ever parsed as shell code."""
    best = state.tree.result
    variables = {
        "LABTUI_RUN": run_name,
        "LABTUI_STATE": state.phase,
        "LABTUI_REASON": state.end_reason or "",
        "LABTUI_BEST": f"{best.label} {best.val_accuracy:.2f} %" if best else "",
    }
    command = ["timeout", "--kill-after=5", str(_TIMEOUT_SECONDS), "sh", "-c", script]
    if not working_directory.is_dir():
        logger.warning(
            "notify_directory %s is missing: using the home directory.", working_directory
        )
        working_directory = Path.home()
    # So that a bare file name runs too. Last, so that it hides no installed command.
    variables["PATH"] = os.pathsep.join([*os.get_exec_path(), str(working_directory)])
    exit_code = subprocess.call(
        command, cwd=working_directory, env=os.environ | variables, stdin=subprocess.DEVNULL
    )
    if exit_code:
        logger.warning("The notify command exited with code %d.", exit_code)


def main() -> None:
    if os.fork():  # the queue reaps the parent, and does not wait for the command
        os._exit(0)
    configure_logging()
    directory = RunDirectory(Path(sys.argv[1]))
    state = RunReader.from_directory(directory).state
    notify_run_end(directory.read_settings(), directory.name, state)


if __name__ == "__main__":
    main()

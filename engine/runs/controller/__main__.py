"""The controller's entry point.

Its arguments are the run directory and a descriptor that already holds the run's lock. The
settings arrive as JSON on stdin.
"""

import asyncio
import os
import sys
from pathlib import Path

from engine.common.logging_setup import configure_logging
from engine.runs.controller.control_loop import RunController
from engine.runs.controller.notification import notify_run_end
from engine.runs.storage.run_directory import RunDirectory
from engine.settings.resolved import ResolvedSettings


def main() -> None:
    directory = RunDirectory(Path(sys.argv[1]))
    lock_descriptor = int(sys.argv[2])
    settings = ResolvedSettings.model_validate_json(sys.stdin.read())
    if os.fork():  # the launcher reaps the parent, and the child is detached from both
        os._exit(0)
    os.set_inheritable(lock_descriptor, False)
    os.umask(0o077)
    configure_logging(use_queue=True)
    state = asyncio.run(RunController(directory, settings).run_to_end())
    os.close(lock_descriptor)
    notify_run_end(settings, directory.name, state)


if __name__ == "__main__":
    main()

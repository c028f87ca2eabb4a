"""The launcher. Its arguments are the JSON of `LaunchOptions`, and then a command.

It waits for a free GPU, and kills the command on SIGTERM or if that GPU must be vacated. The lock
outlasts the command, or an agent would take its exiting process for a colleague's.
"""

import os
import signal
import subprocess
import sys
import time

from engine.common.processes import describe_exit, set_parent_death_signal
from engine.data.gpu.access import format_failure
from engine.runs.gpu_launcher import LaunchOptions
from engine.runs.gpu_launcher.reservation import GpuReservation

_POLL_INTERVAL_SECONDS = 0.5


def run_on_free_gpu(reservation: GpuReservation, command: list[str]) -> int | str:
    """Return the command's exit code, or the line from `format_failure` if it is killed."""
    while not (uuid := reservation.acquire_gpu()):
        time.sleep(_POLL_INTERVAL_SECONDS)
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": uuid}
    process = subprocess.Popen(command, env=environment, preexec_fn=set_parent_death_signal)
    try:
        while process.poll() is None:
            if reason := reservation.get_vacate_reason(uuid):
                return format_failure(f"it became unavailable ({reason})")
            time.sleep(_POLL_INTERVAL_SECONDS)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        process.kill()
        process.wait()
        reservation.release_gpu(uuid)
    if process.returncode < 0:
        return format_failure(f"its process ended with {describe_exit(process.returncode, '')}")
    return process.returncode


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    reservation = GpuReservation(LaunchOptions.model_validate_json(sys.argv[1]))
    if reservation.has_listed_gpu():
        sys.exit(run_on_free_gpu(reservation, sys.argv[2:]))


if __name__ == "__main__":
    main()

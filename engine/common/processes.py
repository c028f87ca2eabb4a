"""Start, tune and terminate labtui's child processes."""

import asyncio
import contextlib
import ctypes
import gc
import os
import re
import signal
import sys
import textwrap
from pathlib import Path

# By default glibc returns each large tensor's pages to the kernel, and every training step then
# faults them in again.
MALLOC_ENVIRONMENT = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**32),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}

_PR_SET_PDEATHSIG = 1
# A traceback's last line. torchrun prefixes those of its ranks, then adds a ChildFailedError.
_EXCEPTION_LINE = re.compile(
    r"^(?:\[rank\d+\]: )?(?:\w+\.)*((?!ChildFailedError)\w*(?:Error|Exception|Pool)(?::.*)?)$",
    re.MULTILINE,
)
_MAX_CAUSE_LENGTH = 300
_prctl = ctypes.CDLL(None).prctl
_MAX_NICENESS = 19


def set_parent_death_signal() -> None:
    """Have the kernel send this process SIGKILL when its parent exits, even if it is stopped."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


async def kill_and_wait(process: asyncio.subprocess.Process) -> None:
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGKILL)
    await process.wait()


def describe_exit(exit_code: int, stderr: str) -> str:
    """Return the signal that ended a Python child, or its last exception, or else `exit_code`."""
    if exit_code < 0:
        return f"signal {-exit_code} ({signal.strsignal(-exit_code)})"
    exceptions = _EXCEPTION_LINE.findall(stderr)
    if not exceptions:
        return f"exit code {exit_code}"
    return textwrap.shorten(exceptions[-1], _MAX_CAUSE_LENGTH, placeholder="…")


def build_module_command(module: str, *arguments: str, python: str = sys.executable) -> list[str]:
    # -P keeps a directory named `engine` in the working directory from shadowing this package.
    return [python, "-P", "-m", module, *arguments]


def count_usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def raise_gc_threshold() -> None:
    """Collect garbage less often, in a process that allocates many objects and few cycles.

    At the default threshold, collection is a fifth of the time of imports and journal reads.
    """
    gc.set_threshold(100_000)


def set_lowest_priority() -> None:
    """Give way to every other process. The caller must not lead a process group.

    Linux may schedule each session as one group, among which a process's own priority is ignored.
    """
    os.nice(_MAX_NICENESS)
    os.setsid()
    with contextlib.suppress(OSError):  # the kernel has no such groups
        Path("/proc/self/autogroup").write_text(str(_MAX_NICENESS))

"""The contract with the command that provides a GPU, whose locks belong to a higher layer."""

import textwrap

from engine.common.records import Record

FAILURE_PREFIX = "@labtui GPU failure: "
_MAX_REASON_LENGTH = 300


class GpuAccess(Record):
    launcher: tuple[str, ...]
    """A command that runs its remaining arguments on a GPU that it has locked, until SIGTERM."""
    device: str = "cuda"
    min_photos_per_core: int = 300
    """The CPU prepares fewer new photos than this in the time that torch takes to start."""


def format_failure(reason: str) -> str:
    """Return the line with which the launcher, the server or a writer says why the GPU is left."""
    return f"{FAILURE_PREFIX}{textwrap.shorten(reason, _MAX_REASON_LENGTH, placeholder='…')}\n"

"""Private directories and atomic file writes."""

import os
import tempfile
from pathlib import Path


def create_private_directory(directory: Path) -> Path:
    """Create `directory` with mode 0700 unless it exists, and return it."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory


def write_atomically(
    path: Path, content: bytes, *, durable: bool = True, permissions_source: Path | None = None
) -> None:
    """Replace `path` with a file of mode 0600, so that readers see the old or the new content.

    With `durable`, the new content also survives a power failure once this returns. With
    `permissions_source`, the file has that file's mode.
    """
    descriptor, temporary_name = tempfile.mkstemp(dir=path.parent, prefix=".partial-")
    temporary_path = Path(temporary_name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        if permissions_source:
            temporary_path.chmod(permissions_source.stat().st_mode)
        if durable:
            flush_to_disk(temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    if durable:
        flush_to_disk(path.parent)


def flush_to_disk(path: Path) -> None:
    """Call fsync on a file or directory."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

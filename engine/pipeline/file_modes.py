"""Reads the type of a file, and distinguishes a missing file from an inaccessible one."""

import errno
from pathlib import Path

_MISSING_FILE_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


def read_file_mode(path: Path) -> int:
    """Return the `st_mode` of `path`, following symbolic links, or 0 if it names no file."""
    try:
        return path.stat().st_mode
    except ValueError:  # a null character
        return 0
    except OSError as error:
        if error.errno in _MISSING_FILE_ERRNOS:
            return 0
        raise

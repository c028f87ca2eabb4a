"""Predicates and a listing that raise `OSError` if the answer is unknown, as on EACCES.

Those of `os.path`, and from Python 3.14 those of `pathlib`, return False for every error.
`Path.glob` skips a directory that it cannot read.
"""

import stat
from fnmatch import fnmatchcase
from pathlib import Path

from engine.pipeline.file_modes import read_file_mode


def is_present(path: Path) -> bool:
    return read_file_mode(path) != 0


def is_file(path: Path) -> bool:
    return stat.S_ISREG(read_file_mode(path))


def is_directory(path: Path) -> bool:
    return stat.S_ISDIR(read_file_mode(path))


def list_matching_paths(directory: Path, pattern: str) -> list[Path]:
    """Return the sorted entries whose names match `pattern`, or none if `directory` is missing."""
    try:
        return sorted(path for path in directory.iterdir() if fnmatchcase(path.name, pattern))
    except (FileNotFoundError, NotADirectoryError):
        return []

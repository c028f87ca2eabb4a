"""Resolves the paths in a table to files, and finds the directory where those paths start."""

import itertools
import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from engine.common.errors import UserError
from engine.common.file_types import is_file
from engine.data.sources.directory_walker import translate_read_errors
from engine.data.sources.names import parse_split_name
from engine.pipeline.photo_lists import IMAGE_SUFFIXES

_OMITTED_SUFFIXES = (".jpg", ".jpeg", ".png")
_ANNOTATION_DIRECTORY_PREFIXES = ("anno", "meta", "label", "list", "split", "protocol", "csv")
_SEARCH_DEPTH = 2
# A directory with more subdirectories holds people, so it is not searched.
_MAX_SUBDIRECTORY_COUNT = 16


def resolve_path(base_directory: Path, path: str) -> Path:
    """Return the file at `path`, which may not exist.

    Windows separators, any Unicode normalisation and an omitted extension are allowed for.
    """
    posix_path = path.replace("\\", "/")
    variants = [path, posix_path]
    variants += (unicodedata.normalize(form, posix_path) for form in ("NFC", "NFD"))
    if not path.lower().endswith(IMAGE_SUFFIXES):
        variants += (posix_path + suffix for suffix in _OMITTED_SUFFIXES)
    candidates = (base_directory / variant for variant in dict.fromkeys(variants))
    return next(filter(is_source_file, candidates), base_directory / posix_path)


def is_source_file(path: Path) -> bool:
    with translate_read_errors():
        return is_file(path)


def find_base_directory(
    table: Path, paths: Sequence[str], image_directory: Path | None
) -> Path | None:
    """Return the directory that has some of the table's `paths`, or None if there is none.

    `image_directory` is `data.images`. Raise `UserError` if several directories are equally likely.
    """
    for directory in filter(None, (image_directory, table.parent)):
        if count_existing_files(directory, paths):
            return directory
    counts = {
        directory: count_existing_files(directory, paths)
        for directory in _list_nearby_directories(table)
    }
    # In train/ and test/, the numbering can start again.
    if split := parse_split_name(table.stem):
        split_counts = {
            directory: count
            for directory, count in counts.items()
            if count and parse_split_name(directory.name) == split
        }
        counts = split_counts or counts
    max_count = max(counts.values(), default=0)
    directories = [directory for directory, count in counts.items() if 2 * count > max_count]
    if len(directories) > 1:
        raise UserError(
            f"The paths in {table} exist in both {directories[0]} and {directories[1]}. "
            "Set data.images to the directory to use."
        )
    return next(iter(directories), None)


def count_existing_files(directory: Path, paths: Iterable[str]) -> int:
    return sum(is_source_file(resolve_path(directory, path)) for path in paths)


def _list_nearby_directories(table: Path) -> Iterator[Path]:
    """Yield the directories below the table's, or for Anno/identity.txt those beside Anno."""
    top_directory = table.parent
    if top_directory.name.lower().startswith(_ANNOTATION_DIRECTORY_PREFIXES):
        top_directory = top_directory.parent
    directories = [top_directory]
    yield top_directory
    for _ in range(_SEARCH_DEPTH):
        directories = list(itertools.chain.from_iterable(map(_list_subdirectories, directories)))
        yield from directories


def _list_subdirectories(directory: Path) -> list[Path]:
    """Return the readable subdirectories. The others cannot be what the table refers to."""
    _, names, _ = next(os.walk(directory), ("", [], []))
    paths = (directory / name for name in sorted(names) if not name.startswith((".", "__MACOSX")))
    subdirectories = [path for path in paths if os.access(path, os.R_OK | os.X_OK)]
    return subdirectories if len(subdirectories) <= _MAX_SUBDIRECTORY_COUNT else []

"""Walks a source directory. It follows symbolic links, and ignores hidden and metadata files."""

import contextlib
import operator
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from engine.common.errors import UserError
from engine.common.file_types import is_directory, is_file
from engine.data.skip_reasons import LINK_CYCLE_REASON, MISSING_FILE_REASON, NOT_A_FILE_REASON
from engine.data.sources.file_kinds import may_be_image
from engine.pipeline.depth.depth_files import select_depth_files, select_modality_directories
from engine.pipeline.escaping import escape_non_utf8

MAX_DIRECTORY_DEPTH = 100
_IGNORED_NAMES = {
    *("__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"),
    *("lost+found", "system volume information"),  # unreadable, at the root of a file system
}


@dataclass
class DirectoryWalker:
    """Lists the files under `root`, and collects the paths that a listing skips."""

    root: Path
    expects_depth_files: bool = False
    """Whether `data.depth` is "files". Depth maps are never listed."""
    skip_reasons: dict[str, str] = field(default_factory=dict)
    """The skip reasons by relative path."""
    missing_file_labels: set[str] = field(default_factory=set)
    """The labels of the manifest rows whose file does not exist."""

    def walk_files(self, path: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
        """Yield the regular files at or under `path`, and record the other paths as skipped.

        Raise `UserError` at a directory that cannot be read, since it can hold any number of
        images. `ancestors` are the resolved directories on the way to `path`, which identify link
        cycles.
        """
        with translate_read_errors():
            if is_file(path):
                yield path
            elif is_directory(path):
                yield from self._walk_directory(path, ancestors)
            else:
                self.record_skip(path, NOT_A_FILE_REASON)

    def list_entries(self, directory: Path) -> list[os.DirEntry[str]]:
        """Return the entries of `directory` in name order, except hidden ones and depth maps."""
        # Resolving "." needs the search permission, without which no entry could be opened.
        with os.scandir(f"{directory}/.") as scanned_entries:
            entries = [
                entry
                for entry in sorted(scanned_entries, key=operator.attrgetter("name"))
                if not is_ignored_name(entry.name)
            ]
        file_names = {entry.name for entry in entries if entry.is_file(follow_symlinks=False)}
        # A symbolic link can be of either kind.
        directory_names = {entry.name for entry in entries} - file_names
        file_names.update(entry.name for entry in entries if entry.is_symlink())
        excluded_names = select_depth_files(file_names, self.expects_depth_files)
        excluded_names |= select_modality_directories(
            directory_names, self.expects_depth_files or any(map(may_be_image, file_names))
        )
        return [entry for entry in entries if entry.name not in excluded_names]

    def record_skip(self, path: Path, reason: str) -> None:
        self.skip_reasons[escape_non_utf8(self.get_relative_path(path))] = reason

    def record_missing_file(self, path: Path, label: str) -> None:
        self.record_skip(path, MISSING_FILE_REASON)
        self.missing_file_labels.add(label)

    def get_relative_path(self, path: Path) -> str:
        """Return `path` relative to `root`, or unchanged if it is not under `root`."""
        return str(path).removeprefix(self._root_prefix)

    @cached_property
    def _root_prefix(self) -> str:
        return f"{self.root}/"

    @cached_property
    def _resolved_root(self) -> Path:
        return self.root.resolve()

    def _walk_directory(self, directory: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
        resolved_path = directory.resolve()
        if resolved_path in ancestors or self._resolved_root.is_relative_to(resolved_path):
            self.record_skip(directory, LINK_CYCLE_REASON)
            return
        if len(ancestors) >= MAX_DIRECTORY_DEPTH:
            raise UserError(
                f"{directory.parents[len(ancestors) - 1]} has directories nested more than "
                f"{MAX_DIRECTORY_DEPTH} deep, which is the limit. Remove them from the photos."
            )
        ancestors = (*ancestors, resolved_path)
        for entry in self.list_entries(directory):
            path = directory / entry.name
            # An entry has its own type, which saves a system call for each file.
            if entry.is_file(follow_symlinks=False):
                yield path
            elif entry.is_dir(follow_symlinks=False):
                yield from self._walk_directory(path, ancestors)
            else:
                yield from self.walk_files(path, ancestors)


def is_ignored_name(name: str) -> bool:
    return name.startswith(".") or name.lower() in _IGNORED_NAMES


@contextlib.contextmanager
def translate_read_errors() -> Iterator[None]:
    """Convert an `OSError` from listing the source files into a `UserError`."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot read {Path(error.filename)}: {error.strerror}. Make it and its parent "
            "directories readable, or remove it from the photos."
        ) from None

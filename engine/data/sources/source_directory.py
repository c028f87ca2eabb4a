"""One directory of a source, as the layout readers see it."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from engine.common.errors import SettingError
from engine.common.file_types import is_directory
from engine.data.sources.directory_walker import DirectoryWalker, translate_read_errors
from engine.data.sources.file_kinds import may_be_image
from engine.data.store import Split
from engine.pipeline.skip_reasons import UNKNOWN_FORMAT_REASON
from engine.settings.schema import DataSettings

_SAMPLED_DIRECTORY_COUNT = 50


class _Entries(NamedTuple):
    files: list[Path]
    directories: list[Path]


@dataclass(frozen=True)
class SourceDirectory:
    path: Path
    data_settings: DataSettings
    walker: DirectoryWalker
    split: Split | None = None
    """The split that this directory or one of its parents names."""
    level: int = 0
    """The depth below `data.path`, without the directory of the split."""

    @property
    def infers_layout(self) -> bool:
        """Whether no setting says where the labels are."""
        settings = self.data_settings
        return settings.layout == "auto" and not (settings.person_pattern or settings.person_level)

    @cached_property
    def files(self) -> list[Path]:
        """The files directly in this directory that may be images."""
        return [file for file in self._entries.files if may_be_image(file.name)]

    @cached_property
    def subdirectories(self) -> list[Self]:
        """The subdirectories that contain an image, at any depth."""
        return [
            replace(self, path=path, level=self.level + 1)
            for path in self._entries.directories
            if any(may_be_image(file.name) for file in self.walker.walk_files(path))
        ]

    @cached_property
    def other_files(self) -> list[Path]:
        """The files that are not images, here and in the subdirectories that contain no image."""
        image_paths = {*self.files, *(directory.path for directory in self.subdirectories)}
        paths = itertools.chain(*self._entries)
        return [
            file
            for path in paths
            if path not in image_paths
            for file in self.walker.walk_files(path)
        ]

    def sample_subdirectories(self) -> list[Self]:
        """Return evenly spaced subdirectories, few enough to inspect each."""
        return self.subdirectories[:: len(self.subdirectories) // _SAMPLED_DIRECTORY_COUNT + 1]

    def walk_files(self) -> Iterator[Path]:
        """Yield the files at any depth, with those of this directory first."""
        yield from self._entries.files
        for path in self._entries.directories:
            yield from self.walker.walk_files(path)

    def skip_unlabelled_files(self, reason: str) -> None:
        """Record `files` as skipped for `reason`, and `other_files` as not being images."""
        for file in self.files:
            self.walker.record_skip(file, reason)
        for file in self.other_files:
            self.walker.record_skip(file, UNKNOWN_FORMAT_REASON)

    @cached_property
    def _entries(self) -> _Entries:
        try:
            entries = self.walker.list_entries(self.path)
        except OSError as error:
            raise SettingError(
                "data.path", f"Cannot read the photo directory {self.path}: {error.strerror}."
            ) from None
        paths = _Entries([], [])
        with translate_read_errors():
            for entry in entries:
                path = self.path / entry.name
                if entry.is_file(follow_symlinks=False):
                    paths.files.append(path)
                elif is_directory(path):
                    paths.directories.append(path)
                else:
                    paths.files.extend(self.walker.walk_files(path))
        return paths

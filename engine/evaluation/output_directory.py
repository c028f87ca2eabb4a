"""Writes a command's result files, and replaces only the unedited ones that it wrote earlier."""

import os
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from engine.common.digests import compute_short_digest
from engine.common.errors import UserError
from engine.common.files import create_private_directory, write_atomically
from engine.common.records import ChecksummedRecord


class _Manifest(ChecksummedRecord):
    digests: list[str]
    """Of the latest files and of those that they replace, which remain if a write is killed."""


@dataclass(frozen=True)
class OutputDirectory:
    path: Path
    manifest_name: str
    file_names: Collection[str]
    """All files that the command can write."""

    def validate_location(self, photo_path: Path) -> None:
        """Raise `UserError` if the directory is unusable, or inside the directory `photo_path`."""
        real_path = Path(os.path.realpath(self.path))
        if real_path.is_relative_to(os.path.realpath(photo_path)):
            raise UserError(f"--output: {self.path} is in the photo directory. Choose another.")
        ancestor = next(filter(os.path.lexists, (self.path, *self.path.absolute().parents)))
        if not ancestor.is_dir():
            raise UserError(f"--output: {ancestor} is not a directory.")
        if not os.access(ancestor, os.W_OK | os.X_OK):
            raise UserError(f"--output: {ancestor} is not writable.")
        self._validate_existing_files()

    def write_files(self, files: Mapping[str, bytes]) -> None:
        """Write private `files`, by name, and delete the earlier results that are not among them.

        All are written before any is moved, so that a full disk leaves the earlier results whole.
        """
        digests = self._validate_existing_files() + list(map(compute_short_digest, files.values()))
        contents = {self.manifest_name: _Manifest(digests=digests).to_bytes(), **files}
        create_private_directory(self.path)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=self.path) as temporary_directory:
            for name, content in contents.items():
                write_atomically(Path(temporary_directory, name), content)
            for name in contents:
                Path(temporary_directory, name).replace(self.path / name)
        for name in self.file_names - files.keys():
            (self.path / name).unlink(missing_ok=True)

    def _validate_existing_files(self) -> list[str]:
        """Return the digests of the earlier results. Raise `UserError` for any other file."""
        manifest_file = self.path / self.manifest_name
        known_digests = []
        if os.path.lexists(manifest_file):
            known_digests = _Manifest.from_file(manifest_file).digests
        digests = []
        for file in filter(os.path.lexists, (self.path / name for name in self.file_names)):
            is_regular = file.is_file() and not file.is_symlink()
            digest = compute_short_digest(file.read_bytes()) if is_regular else ""
            if digest not in known_digests:
                raise UserError(
                    f"--output: {file} is not from this command, or has been edited. Move it, or "
                    "choose another directory."
                )
            digests.append(digest)
        return digests

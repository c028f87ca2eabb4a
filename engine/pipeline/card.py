"""Reads an export's `model.json`, and verifies the other files against it."""

import json
from pathlib import Path
from typing import Any

from .checksums import compute_short_digest, has_valid_checksum
from .errors import ExportError

CARD_FILE = "model.json"
ONNX_FILE = "model.onnx"
VERIFIER_FILE = "verifier.onnx"
GALLERY_FILE = "gallery.json"
_FORMAT = 1


class ExportFiles:
    def __init__(self, directory: Path) -> None:
        """Read the card in `directory`. Raise `ExportError` if it is missing or corrupted."""
        if not (directory / CARD_FILE).is_file():
            raise ExportError(f"{directory} is not an export: it has no {CARD_FILE}.")
        self.directory = directory
        self.card = read_checksummed_json(directory / CARD_FILE)
        self.digests: dict[str, str] = self.card["files"]

    def read_file(self, name: str) -> bytes:
        """Return the file's content. Raise `ExportError` unless it has its digest in the card."""
        file = self.directory / name
        content = _read_bytes(file)
        if compute_short_digest(content) != self.digests.get(name):
            raise ExportError(f"{file} is damaged: its digest differs from the one in {CARD_FILE}.")
        return content


def read_checksummed_json(file: Path) -> dict[str, Any]:
    """Parse `file`. Raise `ExportError` if it is missing, corrupted or of a newer format."""
    content = _read_bytes(file)
    if not has_valid_checksum(content):
        raise ExportError(f"{file} is damaged, or has been edited.")
    values = json.loads(content)
    if values["format"] != _FORMAT:
        raise ExportError(f"{file} was written by a newer labtui. Upgrade to open it.")
    return values


def _read_bytes(file: Path) -> bytes:
    if not file.is_file():
        raise ExportError(f"{file} is missing from the export.")
    try:
        return file.read_bytes()
    except OSError as error:
        raise ExportError(f"Cannot read {file}: {error.strerror}.") from None

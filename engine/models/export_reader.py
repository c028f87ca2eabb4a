"""Reads an export that a later run uses as pretrained weights or as a teacher."""

from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ConfigDict, Field

from engine.common.digests import compute_short_digest
from engine.common.errors import UserError
from engine.common.records import ChecksummedRecord
from engine.models.spec import ModelSpec
from engine.pipeline.card import CARD_FILE

WEIGHTS_FILE = "model.safetensors"
TRAINING_HASHES_FILE_NAME = "trained-on.safetensors"
"""Never exported, as it reveals thumbnails. An older export has it, or the operator adds it."""
_REQUIRED_FILES = CARD_FILE, WEIGHTS_FILE


class ExportCard(ChecksummedRecord):
    """The fields of an export's `model.json` that a run needs."""

    model_config = ConfigDict(extra="ignore")
    spec: ModelSpec
    labels: list[str]
    preprocessing: dict[str, Any]
    test_accuracy: float | None
    data_fingerprint: str
    run: str = ""
    training_hashes_digest: str | None = None
    files: dict[str, str] = Field(default_factory=dict)

    @property
    def is_aligned(self) -> bool:
        """The value of `data.align` that the model was trained with."""
        return bool(self.preprocessing.get("aligned"))

    def get_training_hashes_digest(self) -> str | None:
        """Return the digest of the run's hash file, which an older export lists in `files`."""
        return self.training_hashes_digest or self.files.get(TRAINING_HASHES_FILE_NAME)


class ExportContents(NamedTuple):
    directory: Path
    card: ExportCard
    weights: bytes
    training_hashes: bytes | None
    """The tensor file that identifies the model's training images, if `directory` has it."""


def resolve_weights_file(path: Path) -> Path:
    """Return the weights file in the directory `path`, or `path` itself if it is no directory."""
    return path / WEIGHTS_FILE if path.is_dir() else path


def find_export_directory(pretrained: bool | Path) -> Path | None:
    """Return the export that the `model.pretrained` value refers to, or None if there is none."""
    if isinstance(pretrained, bool):
        return None
    file = resolve_weights_file(pretrained)
    card_file = file.parent / CARD_FILE
    if file.name != WEIGHTS_FILE or not card_file.is_file():
        return None
    # Another program's weights can also have a model.json, but without labtui's checksum entry.
    return file.parent if b'"seal"' in card_file.read_bytes() else None


def read_export_card(pretrained: bool | Path) -> ExportCard | None:
    """Return the card of the export that `pretrained` refers to, or None if there is none."""
    directory = find_export_directory(pretrained)
    return ExportCard.from_file(directory / CARD_FILE) if directory else None


def validate_export(directory: Path, setting_name: str) -> None:
    """Raise a `UserError` that names `setting_name` unless `directory` has an export's files."""
    if not directory.is_dir():
        raise UserError(
            f"{setting_name}: there is no directory {directory}. "
            "Create an export from a run with `labtui export`."
        )
    for name in _REQUIRED_FILES:
        if not (directory / name).is_file():
            raise UserError(f"{setting_name}: {directory} is not a whole export: it has no {name}.")


def read_export(directory: Path, setting_name: str) -> ExportContents:
    """Read an export. Raise `UserError` if one of its files is missing or corrupted."""
    validate_export(directory, setting_name)
    card = ExportCard.from_file(directory / CARD_FILE)
    weights = _read_verified_tensor_file(directory / WEIGHTS_FILE, card.files.get(WEIGHTS_FILE))
    hashes_file = directory / TRAINING_HASHES_FILE_NAME
    training_hashes = None
    if hashes_file.is_file():
        training_hashes = _read_verified_tensor_file(hashes_file, card.get_training_hashes_digest())
    return ExportContents(directory, card, weights, training_hashes)


def _read_verified_tensor_file(file: Path, expected_digest: str | None) -> bytes:
    from engine.common.tensor_files import load_arrays  # numpy is slow to import

    content = file.read_bytes()
    load_arrays(content, file)  # verifies the checksum
    if expected_digest and compute_short_digest(content) != expected_digest:
        raise UserError(
            f"{file} does not belong to this export: its digest differs from the one in "
            f"{CARD_FILE}."
        )
    return content

"""Finds the hashes of an export's training images, which a run must exclude from its scores.

A thumbnail can be recovered from each hash, so an export has only one digest of its run's whole
hash file. Any file with that digest is the right one, whichever run holds it.
"""

import contextlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from engine.common.digests import compute_short_digest
from engine.common.errors import CorruptedFileError, UserError
from engine.data.sources.catalog import list_images
from engine.data.store import HASH_ARRAY_KEY, UNLABELLED
from engine.models.export_reader import TRAINING_HASHES_FILE_NAME, ExportCard, ExportContents
from engine.models.heads.definitions import get_unlabelled_path
from engine.runs.storage.registry import list_runs
from engine.runs.storage.run_directory import (
    PRETRAINING_HASHES_FILE,
    TRAINING_HASHES_FILE,
    RunDirectory,
)
from engine.settings.schema import Settings

_EXPECTED_DIGESTS_FILE = "expected-hashes.json"
"""For each export whose hashes were not found: the setting's name, the run's name, the digest."""


def collect_hash_files(
    exports: Mapping[str, ExportContents], settings: Settings
) -> dict[str, bytes]:
    """Return a new run's files on the training images of `exports`, which are by setting name.

    If no run has an export's hashes, the new run is safe only if it has exactly the same training
    images, which `verify_training_hashes` checks after preparation. Raise `UserError` if the labels
    already rule that out. Different labels prove nothing, as the same image can have another label.
    """
    hash_files = []
    expected_digests = []
    for setting_name, export in exports.items():
        card = export.card
        hash_file = export.training_hashes or find_hash_file(card, settings.runs)
        if hash_file:
            hash_files.append(hash_file)
        elif _collect_labels(settings).issuperset(card.labels):
            expected_digests.append((setting_name, card.run, card.get_training_hashes_digest()))
        else:
            raise _create_missing_hashes_error(setting_name, card.run)
    files = {}
    if hash_files:
        files[PRETRAINING_HASHES_FILE] = _concatenate_hash_files(hash_files)
    if expected_digests:
        files[_EXPECTED_DIGESTS_FILE] = json.dumps(expected_digests).encode()
    return files


def verify_training_hashes(directory: RunDirectory) -> None:
    """Raise `UserError` unless the prepared run has reproduced each hash file that was missing."""
    digests_file = directory.path / _EXPECTED_DIGESTS_FILE
    try:
        expected_digests = json.loads(digests_file.read_bytes())
    except FileNotFoundError:
        return
    except ValueError:
        raise CorruptedFileError(f"{digests_file} is damaged, or has been edited.") from None
    actual_digest = compute_short_digest((directory.path / TRAINING_HASHES_FILE).read_bytes())
    for setting_name, run_name, expected_digest in expected_digests:
        if actual_digest != expected_digest:
            raise _create_missing_hashes_error(setting_name, run_name)


def find_hash_file(card: ExportCard, runs_path: Path) -> bytes | None:
    """Return the content of a known run's hash file that has the digest in `card`, or None."""
    for run in sorted(list_runs(runs_path), key=lambda run: run.name != card.run):
        for file_name in (TRAINING_HASHES_FILE, PRETRAINING_HASHES_FILE):
            with contextlib.suppress(OSError):
                content = (run.path / file_name).read_bytes()
                if compute_short_digest(content) == card.get_training_hashes_digest():
                    return content
    return None


def _collect_labels(settings: Settings) -> set[str]:
    if get_unlabelled_path(settings):
        return {UNLABELLED}
    return {image.label for image in list_images(settings.data)}


def _create_missing_hashes_error(setting_name: str, run_name: str) -> UserError:
    return UserError(
        f"{setting_name}: no run on this machine records which photos the export was trained on, "
        "and they differ from this run's training photos, so test photos could be among them. "
        f"Copy {TRAINING_HASHES_FILE_NAME} from the directory of the run {run_name!r} into the "
        "export and start a new run. If that run is deleted, choose other weights."
    )


def _concatenate_hash_files(contents: Iterable[bytes]) -> bytes:
    import numpy as np  # imported here, as it takes 0.1 s and most commands do not need it

    from engine.common.tensor_files import dump_arrays, load_arrays

    hashes = [load_arrays(content, PRETRAINING_HASHES_FILE)[HASH_ARRAY_KEY] for content in contents]
    return dump_arrays({HASH_ARRAY_KEY: np.concatenate(hashes)})

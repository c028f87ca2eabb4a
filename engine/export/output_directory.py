"""Writes an export completely or not at all, and overwrites only the same run's unedited files."""

import os
import shutil
import signal
from collections.abc import Iterable
from pathlib import Path

from engine.common.digests import compute_short_digest
from engine.common.errors import UserError
from engine.common.files import create_private_directory, flush_to_disk, write_atomically
from engine.common.locks import hold_lock
from engine.export.file_names import PACKAGE_DIRECTORY, SAMPLE_DIRECTORY, STANDALONE_NAMES
from engine.inference.model_card import DEPTH_MODEL_FILES, ModelCard
from engine.models.export_reader import TRAINING_HASHES_FILE_NAME, WEIGHTS_FILE
from engine.pipeline.card import CARD_FILE, GALLERY_FILE, ONNX_FILE, VERIFIER_FILE
from engine.pipeline.model_names import PIPELINE_FILES
from engine.reporting.file_names import CHART_DIRECTORY, REPORT_FILES, TABLE_DIRECTORY
from engine.runs.storage.run_directory import RunDirectory

_EXPORT_FILE_NAMES = (
    WEIGHTS_FILE,
    ONNX_FILE,
    VERIFIER_FILE,
    GALLERY_FILE,
    *PIPELINE_FILES,
    TRAINING_HASHES_FILE_NAME,
    *DEPTH_MODEL_FILES.values(),
    *REPORT_FILES,
    CHART_DIRECTORY,
    TABLE_DIRECTORY,
    *STANDALONE_NAMES,
    CARD_FILE,
)
_SUBDIRECTORY_NAMES = PACKAGE_DIRECTORY, SAMPLE_DIRECTORY, CHART_DIRECTORY, TABLE_DIRECTORY
_TERMINATION_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def validate_output_directory(
    output_directory: Path, run_directory: RunDirectory
) -> ModelCard | None:
    """Return the card of the run's previous export in `output_directory`, or None if it has none.

    Raise `UserError` if the location is unsuitable, or if any other file would be overwritten.
    """
    _validate_location(output_directory, run_directory)
    existing_files = _list_existing_files(output_directory)
    if not existing_files:
        return None
    try:
        card = ModelCard.from_export(output_directory)
    except UserError:
        name = existing_files[0].relative_to(output_directory)
        raise UserError(
            f"{output_directory} already has a {name}. Choose another directory."
        ) from None
    if card.run_id != run_directory.uuid:
        owner = "an earlier run called" if card.run == run_directory.name else "another run,"
        raise UserError(
            f"{output_directory} holds the export of {owner} {card.run}. Choose another directory."
        )
    card_file = output_directory / CARD_FILE
    _validate_digests([file for file in existing_files if file != card_file], card)
    return card


def write_export(
    card: ModelCard, files: dict[str, bytes], output_directory: Path, run_directory: RunDirectory
) -> ModelCard:
    """Write `files`, which has the contents by path, and return `card` with their digests."""
    with hold_lock(run_directory.path / "export.lock"):
        validate_output_directory(output_directory, run_directory)
        old_files = set(_list_existing_files(output_directory)) - {output_directory / CARD_FILE}
        digests = {name: compute_short_digest(content) for name, content in files.items()}
        replaced_digests = sorted({compute_short_digest(file.read_bytes()) for file in old_files})
        card = card.model_copy(update={"files": digests, "replaces": replaced_digests})
        # The card is moved first. If the process is killed after that, the card identifies the
        # directory's run, and its digests reveal any file that is left from the previous export.
        contents = {CARD_FILE: card.to_bytes(indent=2)} | files
        run_directory.record_export_path(output_directory.resolve())
        _write_files(contents, output_directory, f".export-{run_directory.uuid}")
    return card


def _list_existing_files(output_directory: Path) -> list[Path]:
    """Return the files that an export would replace or delete, except Python's bytecode."""
    files = []
    for name in _EXPORT_FILE_NAMES:
        path = output_directory / name
        if _is_real_directory(path) and name in _SUBDIRECTORY_NAMES:
            files += [
                directory / file_name
                for directory, _, file_names in path.walk()
                if directory.name != "__pycache__"
                for file_name in file_names
            ]
        elif os.path.lexists(path):
            files.append(path)
    return files


def _is_real_directory(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _validate_location(output_directory: Path, run_directory: RunDirectory) -> None:
    real_path = Path(os.path.realpath(output_directory))
    if any(map(real_path.is_relative_to, run_directory.read_settings().data.source_paths)):
        raise UserError(f"{output_directory} is in the photo directory. Choose another directory.")
    if any(RunDirectory(path).exists() for path in (real_path, *real_path.parents)):
        raise UserError(
            f"{output_directory} is in a run's directory, and would be deleted with it. "
            "Choose another directory."
        )
    if os.path.lexists(output_directory) and not output_directory.is_dir():
        raise UserError(f"{output_directory} is a file. Export needs a directory.")


def _validate_digests(files: list[Path], card: ModelCard) -> None:
    """Raise `UserError` for a file that is from neither `card`'s export nor the one before it."""
    known_digests = {*card.files.values(), *card.replaces, card.training_hashes_digest}
    for file in files:
        if file.is_file() and compute_short_digest(file.read_bytes()) in known_digests:
            continue
        if file.name == GALLERY_FILE:
            raise UserError(
                f"People have been enrolled in {file.parent} or removed from it, which a new "
                f"export would undo. Export elsewhere, or delete {file.name} to discard that."
            )
        raise UserError(f"{file} has changed since it was exported. Move it, or export elsewhere.")


def _write_files(files: dict[str, bytes], output_directory: Path, temporary_name: str) -> None:
    """Replace all files of the previous export by `files`.

    All are written before any is moved, so that a full disk leaves no partial export.
    """
    if output_directory.exists():
        temporary_directory = output_directory / temporary_name
    else:
        temporary_directory = create_private_directory(output_directory.parent) / temporary_name
    shutil.rmtree(temporary_directory, ignore_errors=True)  # a killed export may have left one
    previous_signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        create_private_directory(temporary_directory)
        for name, content in files.items():
            for directory in reversed(Path(name).parents):
                create_private_directory(temporary_directory / directory)
            write_atomically(temporary_directory / name, content)
        if output_directory.exists():
            # Moving several files is not atomic, so signals wait until all have been moved.
            signal.pthread_sigmask(signal.SIG_BLOCK, _TERMINATION_SIGNALS)
            _move_entries(files, temporary_directory, output_directory)
        else:
            temporary_directory.rename(output_directory)
        flush_to_disk(temporary_directory.parent)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_signal_mask)


def _move_entries(paths: Iterable[str], source_directory: Path, output_directory: Path) -> None:
    """Move the top-level entries of `paths` in order, and delete the other export files."""
    names = dict.fromkeys(Path(path).parts[0] for path in paths)
    for name in _EXPORT_FILE_NAMES:
        if _is_real_directory(output_directory / name):
            shutil.rmtree(output_directory / name)
        elif name not in names:
            (output_directory / name).unlink(missing_ok=True)
    for name in names:
        (source_directory / name).replace(output_directory / name)

"""Lists and validates the images that `data.path` specifies, in any layout."""

import hashlib
import os
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from engine.common.digests import compute_short_digest
from engine.common.errors import UserError
from engine.common.file_types import is_file, is_present
from engine.data.skip_limits import get_advice, validate_skipped_files
from engine.data.skip_reasons import NON_UTF8_NAME_REASON, format_skip_reason
from engine.data.sources.csv_manifest import list_manifest_images
from engine.data.sources.directories import list_all_images, list_labelled_images
from engine.data.sources.directory_walker import (
    DirectoryWalker,
    translate_read_errors,
)
from engine.data.sources.names import LabelledFile, validate_label_case
from engine.data.store import UNLABELLED, PreprocessingVersion, Split
from engine.pipeline.depth.depth_files import find_depth_file
from engine.pipeline.escaping import escape_non_utf8
from engine.pipeline.skip_reasons import READ_ERROR_REASON
from engine.settings.schema import DataSettings, DepthSource

# A worker memory-maps each shard once per split, and Linux allows a process 65,530 maps.
MAX_FILE_COUNT = 1_000_000


@dataclass(frozen=True, slots=True)
class CatalogEntry:
    path: str
    """Relative to the catalog's root, unless a manifest specifies an absolute path outside it."""
    label: str
    file_signature: str
    """Changes whenever the content or the metadata of the image or its depth file changes."""
    split: Split | None = None
    """The split that the directory layout or the manifest specifies."""


@dataclass(frozen=True)
class ImageCatalog:
    root: Path
    entries: list[CatalogEntry]
    skip_reasons: dict[str, str]
    """The skip reasons by path."""
    missing_file_labels: Collection[str] = ()
    """The labels of the manifest rows whose file does not exist."""


def scan_images(data_settings: DataSettings, *, is_labelled: bool = True) -> ImageCatalog:
    """Return the complete catalog of `data.path`. Raise `UserError` if its layout is invalid."""
    walker = _create_walker(data_settings)
    list_files = list_images if is_labelled else _list_unlabelled_images
    entries = []
    for file, label, split in list_files(data_settings, walker):
        relative_path = walker.get_relative_path(file)
        if not relative_path.isascii() and relative_path != escape_non_utf8(relative_path):
            walker.record_skip(file, NON_UTF8_NAME_REASON)
            continue
        try:
            file_signature = " ".join(
                map(get_file_signature, _list_files(file, data_settings.depth))
            )
        except OSError as error:
            walker.record_skip(file, READ_ERROR_REASON.format(cause=error.strerror))
            continue
        entries.append(CatalogEntry(relative_path, label, file_signature, split))
        if len(entries) > MAX_FILE_COUNT:
            raise UserError(
                f"{data_settings.path} has more than {MAX_FILE_COUNT:,} files, which is the limit."
            )
    validate_label_case({entry.label for entry in entries})
    return ImageCatalog(walker.root, entries, walker.skip_reasons, walker.missing_file_labels)


def apply_recorded_layout(
    data_settings: DataSettings, version: PreprocessingVersion
) -> DataSettings:
    """Return the settings that give the labels of a dataset that was prepared with `version`."""
    if version >= 3:
        return data_settings
    return data_settings.model_copy(update={"person_level": 1})  # no groups were detected


def list_images(
    data_settings: DataSettings, walker: DirectoryWalker | None = None
) -> Iterator[LabelledFile]:
    """Yield the files of `data.path` lazily, so the caller can stop early.

    `walker` collects the skipped files.
    """
    walker = walker or _create_walker(data_settings)
    if is_file(data_settings.path):
        return list_manifest_images(data_settings, walker)
    return list_labelled_images(data_settings, walker)


def validate_layout(data_settings: DataSettings, *, read_all: bool = False) -> None:
    """Raise `UserError` unless `data.path` has a valid layout with two or more labels.

    Without `read_all`, validation stops at the second label.
    """
    walker = _create_walker(data_settings)
    labels = _count_labels(data_settings, walker, read_all=read_all)
    if len(labels) >= 2:
        if read_all:
            validate_skipped_files(walker.skip_reasons, labels.total())
        return
    content = f"only one person, {min(labels)!r}" if labels else "no photos of people"
    message = f"{data_settings.path} contains {content}."
    if walker.skip_reasons:
        [(reason, file_count)] = Counter(walker.skip_reasons.values()).most_common(1)
        message += f" Skipped: {file_count:,} × {format_skip_reason(reason)}. {get_advice(reason)}"
    raise UserError(
        f"{message.rstrip()} data.path needs two or more people: one directory per person, "
        "file names such as Ada_01.jpg, or a CSV file with the columns path and label."
    )


def has_labels(data_settings: DataSettings) -> bool:
    """Return whether `data.path` has two or more labels, so that it can be split and scored."""
    walker = _create_walker(data_settings)
    if not is_present(data_settings.path):
        return False
    try:
        return len(_count_labels(data_settings, walker)) >= 2
    except UserError as error:
        raise UserError(f"{error} Set data.unlabelled for photos that have no labels.") from None


def validate_unlabelled(data_settings: DataSettings) -> None:
    """Raise `UserError` unless `data_settings.path`, the unlabelled source, lists a file."""
    walker = _create_walker(data_settings)
    # Any directory can be unreadable or too deep, so list all files.
    if not is_present(data_settings.path) or not sum(
        1 for _ in _list_unlabelled_images(data_settings, walker)
    ):
        raise UserError(f"There are no photos in {data_settings.path}. Check data.unlabelled.")


def _count_labels(
    data_settings: DataSettings, walker: DirectoryWalker, *, read_all: bool = False
) -> Counter[str]:
    """Count the files by label, up to the second label of `data.path` unless `read_all` is set."""
    labels: Counter[str] = Counter()
    for image in list_images(data_settings, walker):
        labels[escape_non_utf8(image.label)] += 1
        if len(labels) == 2 and not read_all:
            break
    return labels


def _list_unlabelled_images(
    data_settings: DataSettings, walker: DirectoryWalker
) -> Iterator[LabelledFile]:
    files: Iterator[Path]
    if is_file(data_settings.path):
        files = (image.file for image in list_manifest_images(data_settings, walker))
    else:
        files = list_all_images(data_settings, walker)
    return (LabelledFile(file, UNLABELLED) for file in files)


def _create_walker(data_settings: DataSettings) -> DirectoryWalker:
    path = data_settings.path
    with translate_read_errors():
        root = path.parent if is_file(path) else path
    return DirectoryWalker(root, expects_depth_files=data_settings.depth == "files")


def compute_content_digest(image_file: Path, depth_source: DepthSource) -> str:
    """Digest the bytes of an image and its depth file. Return "" if they cannot be read."""
    digests = []
    try:
        for path in _list_files(image_file, depth_source):
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").digest())
    except OSError:
        return ""
    return compute_short_digest(b"".join(digests))


def _list_files(image_file: Path, depth_source: DepthSource) -> list[Path]:
    """Return the files from which the crop of `image_file` is computed."""
    depth_file = find_depth_file(image_file) if depth_source == "files" else None
    return [image_file, depth_file] if depth_file else [image_file]


def get_file_signature(file: Path | os.DirEntry[str]) -> str:
    """Return the signature of `file`: its size and its ctime."""
    # Not the mtime, which `cp -p` and `tar` can preserve while the content changes.
    status = file.stat()
    return f"{status.st_size}:{status.st_ctime_ns}"

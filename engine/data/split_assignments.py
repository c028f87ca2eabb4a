"""Persist each image's split for all stores of one source, so that no image changes split."""

import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path

from engine.common.digests import compute_short_digest
from engine.common.errors import UserError
from engine.common.file_types import is_present
from engine.common.files import create_private_directory, write_atomically
from engine.common.locks import hold_lock
from engine.common.records import ChecksummedRecord
from engine.data.store import Split
from engine.data.store_lookup import read_store_sources
from engine.settings.schema import DataSettings


class SplitAssignments(ChecksummedRecord):
    splits: dict[str, Split]
    """By pixel digest."""
    near_duplicates: bool | None = None
    """The `data.near_duplicates` under which they were assigned. None in files of 0.1.0."""


@contextlib.contextmanager
def open_split_assignments(
    data_settings: DataSettings, digests: Collection[str]
) -> Iterator[dict[str, Split]]:
    """Lock and yield the splits by pixel digest. Changes are saved unless the block raises.

    `digests` are those of the source's images. They identify the source if it has moved.
    """
    file = get_assignments_file(data_settings)
    create_private_directory(file.parent)
    with hold_lock(file.with_suffix(".lock")):
        is_stored = is_present(file)
        stored_splits = _read_assignments(file).splits if is_stored else {}
        splits = dict(stored_splits) if is_stored else _find_moved_splits(data_settings, digests)
        yield splits
        if splits != stored_splits:
            assignments = SplitAssignments(
                splits=splits, near_duplicates=data_settings.near_duplicates
            )
            write_atomically(file, assignments.to_bytes())


def get_assignments_file(data_settings: DataSettings) -> Path:
    file_name = _get_file_name(data_settings.path, data_settings.near_duplicates)
    return data_settings.cache / "splits" / file_name


def _get_file_name(source: Path, near_duplicates: bool) -> str:
    # Existing files are located by this digest, so its input must not change.
    return compute_short_digest(f"{source}\n{near_duplicates}") + ".json"


def _find_moved_splits(data_settings: DataSettings, digests: Collection[str]) -> dict[str, Split]:
    """Return the newest splits of another source, if this one has most of that source's images.

    A small subset gets splits of its own, as inherited ones could leave a class without training
    images. So does another `data.near_duplicates`, which changes the groups that a split keeps.
    """
    sources = {data_settings.path, *read_store_sources(data_settings.cache).values()}
    ungrouped_file_names = {_get_file_name(source, near_duplicates=False) for source in sources}
    files = (data_settings.cache / "splits").glob("*.json")
    for file in sorted(files, key=lambda file: file.stat().st_mtime, reverse=True):
        assignments = _read_assignments(file)
        near_duplicates = assignments.near_duplicates
        if near_duplicates is None:
            near_duplicates = file.name not in ungrouped_file_names
        common_count = sum(digest in digests for digest in assignments.splits)
        is_same_source = 2 * common_count > len(assignments.splits)
        if is_same_source and near_duplicates == data_settings.near_duplicates:
            return dict(assignments.splits)
    return {}


def _read_assignments(file: Path) -> SplitAssignments:
    try:
        return SplitAssignments.from_file(file)
    except UserError as error:
        raise UserError(f"{error} Delete the file to assign its splits again.") from None

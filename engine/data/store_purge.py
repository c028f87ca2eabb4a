"""Removes images from a store, and keeps the ids and row indices of its used datasets valid."""

import math
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, get_args

from engine.common.errors import CorruptedFileError
from engine.common.file_types import is_present, list_matching_paths
from engine.common.files import write_atomically
from engine.common.locks import hold_lock
from engine.data.dataset_report import format_warnings
from engine.data.dataset_view import STAGING_PREFIX, DatasetView, collect_used_rows, get_row_bytes
from engine.data.split_assignments import SplitAssignments
from engine.data.store import Dataset, DatasetStore, ImageResult, Preprocessing, ShardIndex, Split


class PurgeSelection(NamedTuple):
    results: Collection[ImageResult] = ()
    """The index entries to remove with their rows, unless a used dataset has the row."""
    paths: Collection[str] = ()
    """The paths to remove from the skip lists and warnings of the used datasets."""
    labels: Collection[str] = ()
    """The labels to remove from those warnings."""


class StorePurge:
    """The constructor only reads. Hold the store's lock from then until `apply_changes` returns."""

    def __init__(
        self,
        store: DatasetStore,
        shards: Iterable[ShardIndex],
        used_datasets: Mapping[str, Dataset],
        selection: PurgeSelection,
    ) -> None:
        self._store = store
        self._row_bytes = _read_row_bytes(store, used_datasets.values())
        self.image_count = 0
        self.removed_digests: set[str] = set()
        self.retained_digests: set[str] = set()
        self._new_indexes: list[ShardIndex] = []
        self._new_datasets = {
            dataset_id: new_dataset
            for dataset_id, dataset in used_datasets.items()
            if (new_dataset := _remove_names(dataset, selection)) != dataset
        }
        self._retained_rows: dict[str, set[int]] = defaultdict(set)
        for dataset in used_datasets.values():
            for shard_id, rows in collect_used_rows(dataset).items():
                self._retained_rows[shard_id] |= rows
        retained_files = set(map(store.get_pixels_file, self._retained_rows))
        for shard in shards:
            retained_files.update(self._plan_shard(shard, selection))
        for dataset_id in used_datasets:
            retained_files.add(store.get_dataset_file(dataset_id))
            retained_files.add(store.get_warnings_file(dataset_id))
            retained_files.add(store.get_contact_sheet_file(dataset_id))
            # A memo describes only the dataset's own samples.
            retained_files.update(store.get_memo_files(dataset_id))
            # The templates are of the dataset's own images. Strangers' photos may be deleted.
            retained_files.update(
                store.get_reference_file(dataset_id, split) for split in get_args(Split)
            )
        # Indexes come before pixels, so that an interruption leaves no entry without its row.
        files = [
            file
            for directory in (store.datasets_directory, store.shards_directory)
            for file in list_matching_paths(directory, "*")
        ]
        self._unused_files = [file for file in files if file not in retained_files]
        self._staging_directories = _find_unused_staging_directories(store, used_datasets.values())
        self._shards_to_zero = list(filter(self._has_unused_pixels, self._retained_rows))

    @property
    def has_changes(self) -> bool:
        rewrites = self._new_indexes or self._new_datasets or self._shards_to_zero
        return bool(rewrites or self._unused_files or self._staging_directories)

    @property
    def freed_bytes(self) -> int:
        return sum(file.stat().st_size for file in self._unused_files)

    def apply_changes(self) -> None:
        """Replace each file atomically. A later purge completes one that is interrupted."""
        store = self._store
        for dataset_id, dataset in self._new_datasets.items():
            write_atomically(store.get_warnings_file(dataset_id), format_warnings(dataset).encode())
            write_atomically(store.get_dataset_file(dataset_id), dataset.to_bytes())
        for shard in self._new_indexes:
            write_atomically(store.get_shard_index_file(shard.id), shard.to_bytes())
        for shard_id in self._shards_to_zero:
            file = store.get_pixels_file(shard_id)
            pixels = bytearray(file.read_bytes())
            for offset in self._list_unused_offsets(shard_id, len(pixels)):
                pixels[offset : offset + self._row_bytes] = bytes(self._row_bytes)
            write_atomically(file, bytes(pixels))
        for file in self._unused_files:
            file.unlink(missing_ok=True)
        for directory in self._staging_directories:
            shutil.rmtree(directory)

    def _plan_shard(self, shard: ShardIndex, selection: PurgeSelection) -> list[Path]:
        """Record the changes to `shard`, and return those of its files that remain."""
        used_rows = self._retained_rows.get(shard.id, set())
        results = []
        for result in shard.outcomes:
            if result in selection.results and result.row not in used_rows:
                self.removed_digests.add(result.digest)
                self.image_count += 1
            else:
                self.retained_digests.add(result.digest)
                results.append(result)
        if len(results) < len(shard.outcomes):
            if not used_rows and not (results and self._row_bytes):
                return []  # any other images are prepared again when a run needs them
            self._new_indexes.append(shard.model_copy(update={"outcomes": results}))
        if self._row_bytes:
            rows = (result.row for result in results if result.row is not None)
            self._retained_rows[shard.id].update(rows)
        return [self._store.get_shard_index_file(shard.id), self._store.get_pixels_file(shard.id)]

    def _list_unused_offsets(self, shard_id: str, file_bytes: int) -> list[int]:
        offsets = range(0, file_bytes, self._row_bytes)
        rows = self._retained_rows[shard_id]
        return [offset for row, offset in enumerate(offsets) if row not in rows]

    def _has_unused_pixels(self, shard_id: str) -> bool:
        path = self._store.get_pixels_file(shard_id)
        try:
            with path.open("rb") as file:
                for offset in self._list_unused_offsets(shard_id, path.stat().st_size):
                    file.seek(offset)
                    pixels = file.read(self._row_bytes)
                    if pixels != bytes(len(pixels)):
                        return True
        except FileNotFoundError:
            pass
        return False


def read_shard_indexes(store: DatasetStore) -> list[ShardIndex]:
    """Return the indexes that are not corrupted. Raise `UserError` for one of a newer format."""
    shards = []
    for file in list_matching_paths(store.shards_directory, "*.json"):
        try:
            shards.append(ShardIndex.from_file(file))
        except CorruptedFileError:
            continue
    return shards


def iterate_results(shards: Iterable[ShardIndex]) -> Iterator[ImageResult]:
    return (result for shard in shards for result in shard.outcomes)


def remove_split_assignments(cache_path: Path, digests: set[str]) -> None:
    """Remove the pixel digests `digests` from every split assignment file of `cache_path`."""
    if not digests:
        return
    for file in list_matching_paths(cache_path / "splits", "*.json"):
        with hold_lock(file.with_suffix(".lock")):
            assignments = SplitAssignments.from_file(file)
            splits = {key: split for key, split in assignments.splits.items() if key not in digests}
            if splits != assignments.splits:
                write_atomically(file, assignments.model_copy(update={"splits": splits}).to_bytes())


def _read_row_bytes(store: DatasetStore, used_datasets: Iterable[Dataset]) -> int:
    """Return 0 for a store of 0.1.0 with no used dataset, which records no row shape."""
    if is_present(store.preprocessing_file):
        preprocessing = Preprocessing.model_validate_json(store.preprocessing_file.read_bytes())
        return math.prod(preprocessing.row_shape)
    return max(map(get_row_bytes, used_datasets), default=0)


def _remove_names(dataset: Dataset, selection: PurgeSelection) -> Dataset:
    """Return `dataset` without the selected names in the fields that training does not read."""

    def filter_groups(groups: list[list[str]]) -> list[list[str]]:
        new_groups = ([path for path in group if path not in selection.paths] for group in groups)
        return [group for group in new_groups if len(group) > 1]

    warnings = dataset.warnings
    new_warnings = {
        "left_out": [label for label in warnings.left_out if label not in selection.labels],
        "cross_label_duplicates": filter_groups(warnings.cross_label_duplicates),
        "cross_split_duplicates": filter_groups(warnings.cross_split_duplicates),
    }
    skipped = {path: text for path, text in dataset.skipped.items() if path not in selection.paths}
    return dataset.model_copy(
        update={"skipped": skipped, "warnings": warnings.model_copy(update=new_warnings)}
    )


def _find_unused_staging_directories(
    store: DatasetStore, used_datasets: Iterable[Dataset]
) -> list[Path]:
    """Return the directories that killed uploads of other datasets have left."""
    directories = list_matching_paths(store.path, f"{STAGING_PREFIX}*")
    if not directories:
        return []
    used_prefixes = tuple(
        STAGING_PREFIX + DatasetView(store, dataset).dataset_id for dataset in used_datasets
    )
    return [directory for directory in directories if not directory.name.startswith(used_prefixes)]

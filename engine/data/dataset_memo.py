"""Memoizes the build of a dataset, so that preparing an unchanged source costs only its scan."""

import contextlib
import hashlib
import os
from collections.abc import Iterable
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from engine.common.digests import compute_short_digest
from engine.common.errors import UserError
from engine.common.files import write_atomically
from engine.common.records import ChecksummedRecord
from engine.common.version import get_engine_version
from engine.data.sources.catalog import ImageCatalog, get_file_signature
from engine.data.sources.layout_digest import dump_source_settings
from engine.data.split_assignments import get_assignments_file
from engine.data.store import DatasetStore, DataSummary
from engine.settings.schema import DataSettings

_ENTRIES_PER_UPDATE = 4096


class BuiltDataset(NamedTuple):
    summary: DataSummary
    splits_csv: bytes
    training_hashes: bytes
    """A tensor file with the hashes of the training images, without any pretraining hashes."""


class _MemoRecord(ChecksummedRecord):
    input_digest: str
    state_digest: str
    summary: DataSummary


class DatasetMemo:
    """The caller holds the store's lock.

    A memo is valid only while every file that the build read or wrote is unchanged. So an erasure,
    a lost shard or a corrupted file causes a new build, which repairs the store.
    """

    def __init__(
        self,
        store: DatasetStore,
        data_settings: DataSettings,
        catalog: ImageCatalog,
        other_inputs: Iterable[bytes],
    ) -> None:
        """`other_inputs` is whatever else the build depends on."""
        self._store = store
        self._assignments_file = get_assignments_file(data_settings)
        inputs = (
            get_engine_version(),
            str(store.path),
            dump_source_settings(data_settings),
            _compute_catalog_digest(catalog),
            list(map(compute_short_digest, other_inputs)),
        )
        self._input_digest = compute_short_digest(ascii(inputs))

    def read_dataset(self) -> BuiltDataset | None:
        """Return the result of an earlier build from the same inputs, or None."""
        for file in self._store.list_memo_files():
            with contextlib.suppress(UserError, FileNotFoundError):
                record = _MemoRecord.from_file(file)
                if record.input_digest != self._input_digest:
                    continue
                files = self._store.get_memo_files(record.summary.dataset)
                dataset = BuiltDataset(
                    record.summary,
                    files.splits_csv.read_bytes(),
                    files.training_hashes.read_bytes(),
                )
                if record.state_digest == self._compute_state_digest(dataset):
                    return dataset
        return None

    def write_dataset(self, dataset: BuiltDataset) -> None:
        files = self._store.get_memo_files(dataset.summary.dataset)
        record = _MemoRecord(
            input_digest=self._input_digest,
            state_digest=self._compute_state_digest(dataset),
            summary=dataset.summary,
        )
        contents = record.to_bytes(), dataset.splits_csv, dataset.training_hashes
        for file, content in zip(files, contents, strict=True):
            write_atomically(file, content, durable=False)  # a torn file fails its digest

    def _compute_state_digest(self, dataset: BuiltDataset) -> str:
        store = self._store
        dataset_id = dataset.summary.dataset
        with os.scandir(store.shards_directory) as entries:
            shard_signatures = sorted((entry.name, get_file_signature(entry)) for entry in entries)
        state = (
            shard_signatures,
            compute_short_digest(dataset.splits_csv),
            compute_short_digest(dataset.training_hashes),
            _compute_file_digest(self._assignments_file),
            _compute_file_digest(store.get_dataset_file(dataset_id)),
            _compute_file_digest(store.get_warnings_file(dataset_id)),
            _compute_file_digest(store.get_contact_sheet_file(dataset_id)),
        )
        return compute_short_digest(ascii(state))


def _compute_file_digest(file: Path) -> str | None:
    try:
        return compute_short_digest(file.read_bytes())
    except FileNotFoundError:
        return None


def _compute_catalog_digest(catalog: ImageCatalog) -> str:
    header = str(catalog.root), catalog.skip_reasons, sorted(catalog.missing_file_labels)
    digest = hashlib.sha256(ascii(header).encode())
    for entries in batched(catalog.entries, _ENTRIES_PER_UPDATE):
        # Only the label can contain NUL, so the text is unambiguous with its length.
        text = "".join(
            f"{entry.path}\0{entry.file_signature}\0{entry.split}\0{len(entry.label)}\0{entry.label}"
            for entry in entries
        )
        digest.update(text.encode(errors="surrogatepass"))
    return digest.hexdigest()

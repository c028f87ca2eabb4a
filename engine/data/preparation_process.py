"""The preparation process: it adds the missing images to the store, then writes the dataset.

numpy and Pillow are imported only if the dataset has to be built.
"""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from engine.common import message_stream
from engine.common.errors import UserError
from engine.common.file_types import is_present
from engine.common.files import create_private_directory, write_atomically
from engine.common.locks import hold_lock
from engine.common.processes import raise_gc_threshold
from engine.data import set_traits
from engine.data.dataset_memo import BuiltDataset, DatasetMemo
from engine.data.depth.model_files import create_preprocessing
from engine.data.preparation_client import (
    PreparationFailed,
    PreparationFinished,
    PreparationLog,
    PreparationProgress,
    PreparationRequest,
    ProgressCallback,
)
from engine.data.skip_limits import validate_skipped_files
from engine.data.sources.catalog import (
    ImageCatalog,
    apply_recorded_layout,
    has_labels,
    scan_images,
)
from engine.data.sources.layout_digest import compute_layout_digest
from engine.data.split_assignments import open_split_assignments
from engine.data.store import HASH_ARRAY_KEY, DatasetStore, DataSummary, Preprocessing
from engine.data.store_lookup import find_store, read_source_preprocessings
from engine.settings.schema import DataSettings

if TYPE_CHECKING:
    import numpy as np

    from engine.data.dataset_builder import DatasetBuilder
    from engine.data.store_update import StoreUpdate


class _LockedSource(NamedTuple):
    """A catalog, while its store is locked."""

    store: DatasetStore
    catalog: ImageCatalog
    preprocessing: Preprocessing


class DatasetPreparer:
    def __init__(self, request: PreparationRequest, on_progress: ProgressCallback) -> None:
        self._request = request
        self._on_progress = on_progress
        depth_model_file = request.depth_model_file
        self._depth_model = depth_model_file.read_bytes() if depth_model_file else b""
        hashes_file = request.pretraining_hashes_file
        self._pretraining_hashes = hashes_file.read_bytes() if hashes_file else b""
        self._is_rebuild = request.recorded_preprocessing is not None
        self._data_settings = request.data
        if recorded := request.recorded_preprocessing:
            self._data_settings = apply_recorded_layout(request.data, recorded.version)

    def prepare_dataset(self) -> DataSummary:
        """Prepare and write the requested dataset. Raise `UserError` if that is not possible."""
        request = self._request
        if request.unlabelled_path:
            dataset = self._prepare_unlabelled_dataset(request.unlabelled_path)
        else:
            dataset = self._prepare_labelled_dataset()
        if request.training_hashes_file:
            hashes = self._add_pretraining_hashes(dataset.training_hashes)
            write_atomically(request.training_hashes_file, hashes)
        if request.splits_csv_file:
            write_atomically(request.splits_csv_file, dataset.splits_csv)
        return dataset.summary

    def _prepare_labelled_dataset(self) -> BuiltDataset:
        data_settings = self._data_settings
        # Before the scan, so that the digest cannot vouch for a change that the scan has missed.
        layout_digest = compute_layout_digest(data_settings)
        with self._lock_store(data_settings, scan_images(data_settings)) as source:
            other_inputs = (
                source.preprocessing.model_dump_json().encode(),
                self._pretraining_hashes,
                bytes([self._is_rebuild]),  # a rebuild accepts any number of skipped files
            )
            memo = DatasetMemo(source.store, data_settings, source.catalog, other_inputs)
            if dataset := memo.read_dataset():
                image_count = len(source.catalog.entries)
                self._on_progress(PreparationProgress(done=image_count, total=image_count))
            else:
                update, builder = self._prepare_images(source)
                self._assign_splits(builder)
                if self._request.pretraining_hashes_file:
                    builder.exclude_pretraining_images(self._parse_pretraining_hashes())
                dataset = update.write_dataset(builder)
                if not update.results.has_transient_result():
                    memo.write_dataset(dataset)
            if not self._is_rebuild:
                write_atomically(source.store.layout_file, layout_digest.encode(), durable=False)
            return dataset

    def _prepare_unlabelled_dataset(self, unlabelled_path: Path) -> BuiltDataset:
        """Its scores only monitor pretraining, so no pretraining images are excluded."""
        labelled_builder = None
        if has_labels(self._data_settings):
            with self._lock_store(self._data_settings, scan_images(self._data_settings)) as source:
                _, labelled_builder = self._prepare_images(source)
                self._assign_splits(labelled_builder)
        data_settings = self._data_settings.model_copy(update={"path": unlabelled_path})
        catalog = scan_images(data_settings, is_labelled=False)
        with self._lock_store(data_settings, catalog) as source:
            update, builder = self._prepare_images(source)
            if labelled_builder:
                builder.exclude_held_out_images(labelled_builder)
            builder.assign_splits(previous_splits={})
            return update.write_dataset(builder)

    @contextlib.contextmanager
    def _lock_store(
        self, data_settings: DataSettings, catalog: ImageCatalog
    ) -> Iterator[_LockedSource]:
        """Find or create the store of `catalog`, which stays locked until the block exits."""
        if not self._is_rebuild:
            validate_skipped_files(catalog.skip_reasons, len(catalog.entries))
        preprocessing, sample_digest = self._resolve_preprocessing(data_settings, catalog)
        create_private_directory(data_settings.cache)
        store = find_store(data_settings, preprocessing, catalog)
        for directory in (store.path, store.shards_directory, store.datasets_directory):
            create_private_directory(directory)
        with hold_lock(store.lock_file):  # a concurrent preparation waits, then reuses the shards
            for partial_file in store.path.glob("*/.partial-*"):
                partial_file.unlink()
            write_atomically(store.preprocessing_file, preprocessing.model_dump_json().encode())
            write_atomically(store.source_file, os.fsencode(data_settings.path))
            if sample_digest:
                write_atomically(store.sample_file, sample_digest.encode())
            yield _LockedSource(store, catalog, preprocessing)

    def _resolve_preprocessing(
        self, data_settings: DataSettings, catalog: ImageCatalog
    ) -> tuple[Preprocessing, str]:
        """Return the preprocessing with the traits of `catalog`, and the digest of their sample."""
        if self._request.recorded_preprocessing:
            return self._request.recorded_preprocessing, ""
        preprocessing = create_preprocessing(data_settings, self._depth_model)
        if not set_traits.has_traits(preprocessing):
            return preprocessing, ""
        sample = set_traits.select_sample(catalog)
        digest = set_traits.compute_sample_digest(sample, data_settings)
        stored_preprocessings = read_source_preprocessings(data_settings, preprocessing, catalog)
        for store, stored in stored_preprocessings.items():
            if is_present(store.sample_file) and store.sample_file.read_text() == digest:
                return stored, digest
        from engine.data.image_inspection import inspect_images  # imports Pillow and its plugins

        paths = [entry.path for entry in sample]
        traits = inspect_images([catalog.root / path for path in paths], preprocessing)
        images = dict(zip(paths, traits, strict=True))
        decided = set_traits.decide_traits(preprocessing, images, data_settings)
        # Added photos shift the measured framing, which must not prepare every photo again.
        candidates = stored_preprocessings.values()
        similar = (stored for stored in candidates if set_traits.are_similar(stored, decided))
        return next(similar, decided), digest

    def _prepare_images(self, source: _LockedSource) -> "tuple[StoreUpdate, DatasetBuilder]":
        from engine.data.dataset_builder import DatasetBuilder
        from engine.data.store_update import StoreUpdate

        update = StoreUpdate(*source, self._request)
        update.add_missing_images(self._depth_model, self._on_progress)
        builder = DatasetBuilder(
            source.catalog,
            update.results.index,
            self._data_settings.near_duplicates,
            source.preprocessing.version,
        )
        if not self._is_rebuild:
            builder.validate_unusable_images()
        return update, builder

    def _assign_splits(self, builder: "DatasetBuilder") -> None:
        """Assign the splits of the images of `data.path`, and persist the assignments."""
        with open_split_assignments(self._data_settings, builder.get_digests()) as assignments:
            builder.assign_splits(assignments)
            assignments.update(builder.get_split_assignments())

    def _parse_pretraining_hashes(self) -> "np.ndarray":
        from engine.common.tensor_files import load_arrays

        file = str(self._request.pretraining_hashes_file)
        return load_arrays(self._pretraining_hashes, file)[HASH_ARRAY_KEY]

    def _add_pretraining_hashes(self, training_hashes: bytes) -> bytes:
        """Return the tensor file `training_hashes`, merged with any pretraining hashes."""
        if not self._request.pretraining_hashes_file:
            return training_hashes
        import numpy as np

        from engine.common.tensor_files import dump_arrays, load_arrays

        hashes = load_arrays(training_hashes, "the training hashes")[HASH_ARRAY_KEY]
        merged_hashes = np.unique(
            np.concatenate([self._parse_pretraining_hashes(), hashes]), axis=0
        )
        return dump_arrays({HASH_ARRAY_KEY: merged_hashes})


class _ForwardingHandler(logging.Handler):
    def __init__(self, send_message: message_stream.MessageSender) -> None:
        super().__init__()
        self._send_message = send_message

    def emit(self, record: logging.LogRecord) -> None:
        self._send_message(PreparationLog(level=record.levelno, text=record.getMessage()))


def main() -> None:
    raise_gc_threshold()
    send_message = message_stream.claim_stdout()
    engine_logger = logging.getLogger("engine")
    engine_logger.setLevel(logging.INFO)
    engine_logger.addHandler(_ForwardingHandler(send_message))
    request = PreparationRequest.model_validate_json(sys.argv[1])
    try:
        send_message(
            PreparationFinished(summary=DatasetPreparer(request, send_message).prepare_dataset())
        )
    except (UserError, OSError) as error:
        send_message(PreparationFailed(reason=str(error)))


if __name__ == "__main__":
    main()

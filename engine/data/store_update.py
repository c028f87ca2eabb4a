"""Adds a catalog's missing images to their store, and writes a dataset that indexes them."""

import contextlib
import logging
import math
import shutil
import time
from collections.abc import Iterator, Sequence
from itertools import filterfalse

from engine.common.digests import compute_short_digest
from engine.common.errors import UserError
from engine.common.files import write_atomically
from engine.common.granted_resources import count_granted_cores
from engine.common.tensor_files import dump_arrays
from engine.data.dataset_builder import DatasetBuilder
from engine.data.dataset_memo import BuiltDataset
from engine.data.dataset_report import format_splits_csv, format_warnings
from engine.data.gpu.session import GpuSession
from engine.data.pipeline_models import create_crop_pipeline
from engine.data.preparation_client import PreparationProgress, PreparationRequest, ProgressCallback
from engine.data.shards import split_into_chunks, write_shards
from engine.data.sources.catalog import CatalogEntry, ImageCatalog, compute_content_digest
from engine.data.store import HASH_ARRAY_KEY, DatasetStore, DataSummary, Preprocessing, ShardIndex
from engine.data.stored_results import StoredResults

logger = logging.getLogger(__name__)

_INDEX_BYTES_PER_IMAGE = 1000
_DISK_MARGIN_BYTES = 2**22


class StoreUpdate:
    """The caller holds the store's lock."""

    def __init__(
        self,
        store: DatasetStore,
        catalog: ImageCatalog,
        preprocessing: Preprocessing,
        request: PreparationRequest,
    ) -> None:
        self._request = request
        self._store = store
        self._catalog = catalog
        self._preprocessing = preprocessing
        self.results = StoredResults(store)

    def add_missing_images(self, depth_model: bytes, on_progress: ProgressCallback) -> None:
        """Give `results` a result for each entry of the catalog."""
        catalog = self._catalog
        self.results.match_by_content(
            catalog.entries,
            lambda path: compute_content_digest(catalog.root / path, self._preprocessing.depth),
        )
        self._write_missing_shards(depth_model, on_progress)
        self.results.write_signatures()

    def write_dataset(self, builder: DatasetBuilder) -> BuiltDataset:
        store = self._store
        dataset = builder.build_dataset(self._preprocessing)
        content = dataset.to_bytes()
        dataset_id = compute_short_digest(content)
        contact_sheet_file = store.get_contact_sheet_file(dataset_id)
        if not contact_sheet_file.exists():
            from engine.data.contact_sheet import render_contact_sheet  # imports Pillow's fonts

            write_atomically(contact_sheet_file, render_contact_sheet(store, dataset))
        # These two files are always rewritten, which repairs them if they are corrupted.
        write_atomically(store.get_warnings_file(dataset_id), format_warnings(dataset).encode())
        write_atomically(store.get_dataset_file(dataset_id), content)
        return BuiltDataset(
            DataSummary.from_dataset(dataset, dataset_id, store.path),
            format_splits_csv(dataset, self._catalog.root).encode("utf-8-sig", "backslashreplace"),
            dump_arrays({HASH_ARRAY_KEY: builder.get_training_hashes()}),
        )

    def _write_missing_shards(self, depth_model: bytes, on_progress: ProgressCallback) -> None:
        catalog, store, results = self._catalog, self._store, self.results
        preprocessing = self._preprocessing
        missing_entries = results.list_missing(catalog.entries)
        total_count = len(catalog.entries)
        cached_count = total_count - len(missing_entries)
        on_progress(PreparationProgress(done=cached_count, total=total_count))
        if not missing_entries:
            return

        # An image with a stored result is probably unchanged, and its new shard is then deleted.
        known_entries = list(filter(results.has_result_without_digest, missing_entries))
        new_entries = list(filterfalse(results.has_result_without_digest, missing_entries))
        _validate_free_space(store, len(new_entries), preprocessing)
        chunks = split_into_chunks(known_entries, ())
        chunks += split_into_chunks(new_entries, results.lost_shards)
        start_time = time.monotonic()
        done_count = cached_count
        for shard in self._write_shards(chunks, depth_model):
            results.add_shard(shard)
            done_count += len(shard.outcomes)
            seconds_per_image = (time.monotonic() - start_time) / (done_count - cached_count)
            seconds_left = seconds_per_image * (total_count - done_count)
            on_progress(
                PreparationProgress(done=done_count, total=total_count, seconds_left=seconds_left)
            )

    def _write_shards(
        self, chunks: Sequence[Sequence[CatalogEntry]], depth_model: bytes
    ) -> Iterator[ShardIndex]:
        """The CPU starts at once. A GPU joins when it is ready, and leaves if it fails."""
        pipeline = create_crop_pipeline(self._preprocessing, depth_model)
        image_count = sum(map(len, chunks))
        gpu_crop_count = 0
        failure_reason = None
        with self._start_gpu_session(image_count) or contextlib.nullcontext() as session:
            for shard in write_shards(
                chunks,
                self._catalog.root,
                pipeline,
                self._store,
                self._preprocessing.depth,
                session.connection if session else None,
            ):
                gpu_crop_count += shard.gpu_crop_count
                if (
                    session
                    and not failure_reason
                    and (failure_reason := session.get_failure_reason())
                ):
                    logger.warning("Preparation continues without the GPU: %s", failure_reason)
                yield shard.shard_index
        if gpu_crop_count:
            logger.info("The GPU prepared %d of %d photos.", gpu_crop_count, image_count)

    def _start_gpu_session(self, image_count: int) -> GpuSession | None:
        access = self._request.gpu_access
        preprocessing = self._preprocessing
        if (
            access is None
            or image_count < access.min_photos_per_core * count_granted_cores()
            # A rebuild on the CPU restores the ids and the bytes of the shards that runs refer to.
            or self._request.recorded_preprocessing
            or preprocessing.detect == "none"
            or preprocessing.tight_crops
            or preprocessing.aligned
            or preprocessing.depth == "files"
        ):
            return None
        return GpuSession(access, preprocessing, self._request.depth_model_file)


def _validate_free_space(
    store: DatasetStore, image_count: int, preprocessing: Preprocessing
) -> None:
    bytes_per_image = math.prod(preprocessing.row_shape) + _INDEX_BYTES_PER_IMAGE
    required_bytes = image_count * bytes_per_image + _DISK_MARGIN_BYTES
    free_bytes = shutil.disk_usage(store.path).free
    if required_bytes > free_bytes:
        raise UserError(
            f"Preparing {image_count:,} photos needs {required_bytes / 1e6:,.0f} MB in "
            f"{store.path.parent}, which has {free_bytes / 1e6:,.0f} MB free. "
            "Free some disk space, or set data.cache to a directory on a larger disk."
        )

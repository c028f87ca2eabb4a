"""Crops images and writes them to shards, in one process per core."""

import itertools
import multiprocessing
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple

from engine.common.digests import compute_short_digest
from engine.common.files import write_atomically
from engine.common.granted_resources import count_granted_cores
from engine.common.processes import set_parent_death_signal
from engine.data.crop_hash import compute_crop_hash
from engine.data.gpu.gpu_pipeline import GpuPipeline
from engine.data.gpu.session import GpuConnection
from engine.data.sources.catalog import CatalogEntry, compute_content_digest
from engine.data.store import DatasetStore, ImageResult, ShardIndex
from engine.pipeline.crops import CropPipeline
from engine.settings.schema import DepthSource

# Small enough for frequent progress messages and a cheap resume. It must not depend on the core
# count, so that the same images give the same shards on every machine.
IMAGES_PER_SHARD = 64

# These use the cores while other workers wait for the GPU.
_MAX_EXTRA_WORKER_COUNT = 8

_worker_function: Callable[[Any], Any]


class WrittenShard(NamedTuple):
    shard_index: ShardIndex
    gpu_crop_count: int


def split_into_chunks(
    entries: Sequence[CatalogEntry], lost_shards: Iterable[ShardIndex]
) -> list[Sequence[CatalogEntry]]:
    """Return one chunk of `entries` per shard to write.

    The entries of a lost shard stay together, so it is rebuilt with the id that its runs refer to.
    """
    remaining_entries = {(entry.path, entry.file_signature): entry for entry in entries}
    chunks: list[Sequence[CatalogEntry]] = []
    for shard in lost_shards:
        keys = [(result.path, result.file_signature) for result in shard.outcomes]
        if all(key in remaining_entries for key in keys):
            chunks.append([remaining_entries.pop(key) for key in keys])
    chunks.extend(itertools.batched(remaining_entries.values(), IMAGES_PER_SHARD))
    return chunks


def write_shards(
    chunks: Sequence[Sequence[CatalogEntry]],
    source_root: Path,
    pipeline: CropPipeline,
    store: DatasetStore,
    depth_source: DepthSource,
    gpu_connection: GpuConnection | None = None,
) -> Iterator[WrittenShard]:
    """Write one shard per chunk, and yield the shards in order of completion."""
    shard_pipeline = GpuPipeline(pipeline, gpu_connection) if gpu_connection else pipeline
    return map_in_workers(
        lambda chunk: _write_shard(chunk, source_root, shard_pipeline, store, depth_source),
        chunks,
        min(count_granted_cores() // 2, _MAX_EXTRA_WORKER_COUNT) if gpu_connection else 0,
    )


def map_in_workers[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], extra_worker_count: int = 0
) -> Iterator[Result]:
    """Apply `function` in one forked process per core. Yield the results in order of completion."""
    # Forking is safe because this process never runs a model: each worker starts onnxruntime.
    context = multiprocessing.get_context("fork")
    worker_count = max(1, min(count_granted_cores() + extra_worker_count, len(items)))
    pool = ProcessPoolExecutor(worker_count, context, _initialise_worker, (function,))
    try:
        futures = [pool.submit(_call_worker_function, item) for item in items]
        yield from (future.result() for future in as_completed(futures))
    finally:
        pool.shutdown(cancel_futures=True)


def _initialise_worker(function: Callable[[Any], Any]) -> None:
    global _worker_function
    _worker_function = function
    set_parent_death_signal()


def _call_worker_function(item: Any) -> Any:
    return _worker_function(item)


def _write_shard(
    entries: Sequence[CatalogEntry],
    source_root: Path,
    pipeline: CropPipeline | GpuPipeline,
    store: DatasetStore,
    depth_source: DepthSource,
) -> WrittenShard:
    rows: list[bytes] = []
    results = []
    files = [source_root / entry.path for entry in entries]
    # Digest before decoding, so that a concurrent edit cannot give an old crop a current digest.
    digests = [compute_content_digest(file, depth_source) for file in files]
    faces = pipeline.extract_faces(files)
    for entry, digest, crops in zip(entries, digests, faces, strict=True):
        if isinstance(crops, list):
            row = crops[0].pixels.tobytes()
            result = ImageResult(
                entry.path,
                entry.file_signature,
                row=len(rows),
                checksum=zlib.crc32(row),
                perceptual_hash=compute_crop_hash(crops[0]),
                content_digest=digest,
            )
            rows.append(row)
        else:
            result = ImageResult(
                entry.path, entry.file_signature, reason=str(crops), content_digest=digest
            )
        results.append(result)
    # Stored datasets refer to this id, so the digest's input must not change.
    shard_id = compute_short_digest(repr([(entry.path, entry.file_signature) for entry in entries]))
    gpu_crop_count = pipeline.gpu_crop_count if isinstance(pipeline, GpuPipeline) else 0
    if gpu_crop_count:
        # An id must determine the pixels, as servers and other runs keep theirs if a shard is lost.
        shard_id = compute_short_digest(repr((shard_id, [result.checksum for result in results])))
    shard = ShardIndex(id=shard_id, outcomes=results)
    write_atomically(store.get_pixels_file(shard_id), b"".join(rows))
    write_atomically(store.get_shard_index_file(shard_id), shard.to_bytes())
    return WrittenShard(shard, gpu_crop_count)

"""Match a catalog's images to the results in a store: by file signature, and else by content."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched

from engine.common.file_types import is_present
from engine.common.files import write_atomically
from engine.data.dataset_builder import ImageResultIndex
from engine.data.sources.catalog import CatalogEntry
from engine.data.store import DatasetStore, ImageResult, ShardIndex
from engine.pipeline.skip_reasons import TRANSIENT_REASON_PREFIX

_HASHING_THREAD_COUNT = 4
_FILES_PER_HASHING_TASK = 256


class StoredResults:
    """`chmod`, `chown`, a copy or a restore changes a file's signature, but not its result.

    The caller holds the store's lock, and ends with `write_signatures`.
    """

    def __init__(self, store: DatasetStore) -> None:
        self.index: ImageResultIndex = {}
        self.lost_shards: list[ShardIndex] = []
        """The shards whose pixels file is missing."""
        self._store = store
        self._new_results: dict[str, dict[ImageResult, ImageResult]] = {}  # by shard id
        self._outdated_by_path: dict[str, list[tuple[str, ImageResult]]] = {}
        for shard in store.read_shards():
            if is_present(store.get_pixels_file(shard.id)):
                self._index_results(shard.id, filter(_is_permanent, shard.outcomes))
            else:
                self.lost_shards.append(shard)

    def list_missing(self, entries: Iterable[CatalogEntry]) -> list[CatalogEntry]:
        return [entry for entry in entries if (entry.path, entry.file_signature) not in self.index]

    def has_transient_result(self) -> bool:
        """Return whether the next preparation must try one of the images again."""
        return not all(_is_permanent(result) for _, result in self.index.values())

    def match_by_content(
        self, entries: Sequence[CatalogEntry], compute_digest: Callable[[str], str]
    ) -> None:
        """Reuse the result of each entry that has a new signature and the same content digest."""
        missing_entries = self.list_missing(entries)
        missing_paths = {entry.path for entry in missing_entries}
        for shard_id, result in self.index.values():
            if result.path in missing_paths:
                self._outdated_by_path.setdefault(result.path, []).append((shard_id, result))
        comparable_entries = [
            entry
            for entry in missing_entries
            if any(result.content_digest for _, result in self._get_outdated(entry.path))
        ]

        def compute_digests(batch: Sequence[CatalogEntry]) -> list[tuple[CatalogEntry, str]]:
            return [(entry, compute_digest(entry.path)) for entry in batch]

        with ThreadPoolExecutor(_HASHING_THREAD_COUNT) as pool:
            batches = batched(comparable_entries, _FILES_PER_HASHING_TASK)
            for digests in pool.map(compute_digests, batches):
                for entry, digest in digests:
                    for shard_id, result in self._get_outdated(entry.path):
                        if digest and result.content_digest == digest:
                            self._update_result(shard_id, result, entry.file_signature, digest)

    def has_result_without_digest(self, entry: CatalogEntry) -> bool:
        """Return whether release 0.1.0 prepared this path, so only its crop can be compared."""
        return any(not result.content_digest for _, result in self._get_outdated(entry.path))

    def add_shard(self, shard: ShardIndex) -> None:
        """Index a new shard, or delete it if the store already has each of its results."""
        matches = [self._find_equal_result(result) for result in shard.outcomes]
        if not all(matches):
            self._index_results(shard.id, shard.outcomes)
            return
        for result, (shard_id, old_result) in zip(
            shard.outcomes, filter(None, matches), strict=True
        ):
            self._update_result(shard_id, old_result, result.file_signature, result.content_digest)
        self._store.get_shard_index_file(shard.id).unlink()
        self._store.get_pixels_file(shard.id).unlink()

    def write_signatures(self) -> None:
        """Store the new signatures, so that the next preparation reads none of those files."""
        for shard_id, new_results in self._new_results.items():
            file = self._store.get_shard_index_file(shard_id)
            shard = ShardIndex.from_file(file)
            outcomes = [new_results.get(result, result) for result in shard.outcomes]
            write_atomically(file, shard.model_copy(update={"outcomes": outcomes}).to_bytes())

    def _get_outdated(self, path: str) -> list[tuple[str, ImageResult]]:
        return self._outdated_by_path.get(path, [])

    def _find_equal_result(self, result: ImageResult) -> tuple[str, ImageResult] | None:
        for shard_id, old in self._get_outdated(result.path):
            is_same_crop = (old.checksum, old.digest) == (result.checksum, result.digest)
            if is_same_crop and old.reason == result.reason:
                return shard_id, old
        return None

    def _update_result(self, shard_id: str, old: ImageResult, signature: str, digest: str) -> None:
        result = dataclasses.replace(old, file_signature=signature, content_digest=digest)
        self._new_results.setdefault(shard_id, {})[old] = result
        self._index_results(shard_id, [result])

    def _index_results(self, shard_id: str, results: Iterable[ImageResult]) -> None:
        for result in results:
            self.index[result.path, result.file_signature] = shard_id, result


def _is_permanent(result: ImageResult) -> bool:
    return not result.reason.startswith(TRANSIENT_REASON_PREFIX)

"""Find the store of a source, also after that source has moved."""

import contextlib
import itertools
from pathlib import Path

from pydantic import ValidationError

from engine.common.file_types import is_present
from engine.data.sources.catalog import ImageCatalog
from engine.data.sources.layout_digest import compute_layout_digest
from engine.data.store import DatasetStore, Preprocessing, compute_store_name
from engine.settings.schema import DataSettings

_SAMPLED_SHARD_COUNT = 4


def find_store(
    data_settings: DataSettings, preprocessing: Preprocessing, catalog: ImageCatalog
) -> DatasetStore:
    """Return the store to prepare `catalog` in, which may not exist yet.

    A store keeps its name when its source moves, because runs and servers refer to it by name.
    Reusing the store of other images would be harmless, as each image's content is compared.
    """
    named_store = DatasetStore.from_settings(data_settings, preprocessing)
    if is_present(named_store.path):
        return named_store
    sources = {
        store: source
        for store, source in read_store_sources(data_settings.cache).items()
        if _has_preprocessing(store, source, preprocessing)
    }
    for store, source in sources.items():
        if source == data_settings.path:
            return store
    for store, source in sources.items():
        if not source.exists() and _has_same_paths(store, catalog):
            return store
    return named_store


def read_source_preprocessings(
    data_settings: DataSettings, preprocessing: Preprocessing, catalog: ImageCatalog
) -> dict[DatasetStore, Preprocessing]:
    """Return the stores of this source that have `preprocessing` with any traits."""
    traits = {"tight_crops", "inverse_depth"}
    preprocessings = {}
    for store, source in read_store_sources(data_settings.cache).items():
        # The file is absent in a store of 0.1.0, and invalid in one of a newer release.
        with contextlib.suppress(FileNotFoundError, ValidationError):
            stored = Preprocessing.model_validate_json(store.preprocessing_file.read_bytes())
            if stored.model_dump(exclude=traits) == preprocessing.model_dump(exclude=traits) and (
                source == data_settings.path
                or (not source.exists() and _has_same_paths(store, catalog))
            ):
                preprocessings[store] = stored
    return preprocessings


def is_layout_unchanged(data_settings: DataSettings) -> bool:
    """Return whether `data.path` has the directories and tables of a successful preparation."""
    stored_digests = set()
    for file in data_settings.cache.glob("*/layout"):
        with contextlib.suppress(OSError):
            stored_digests.add(file.read_bytes())
    digest = compute_layout_digest(data_settings) if stored_digests else ""
    return bool(digest) and digest.encode() in stored_digests


def read_store_sources(cache_path: Path) -> dict[DatasetStore, Path]:
    """Return each store in `cache_path`, with the `data.path` that it was last prepared from."""
    stores = (DatasetStore(file.parent) for file in sorted(cache_path.glob("*/source")))
    return {store: store.read_source_path() for store in stores}


def _has_preprocessing(store: DatasetStore, source: Path, preprocessing: Preprocessing) -> bool:
    if is_present(store.preprocessing_file):
        return store.preprocessing_file.read_text() == preprocessing.model_dump_json()
    return store.path.name == compute_store_name(source, preprocessing)  # written by 0.1.0


def _has_same_paths(store: DatasetStore, catalog: ImageCatalog) -> bool:
    """Return whether `catalog` has most of a sample of the relative paths in `store`."""
    shards = itertools.islice(store.read_shards(), _SAMPLED_SHARD_COUNT)
    stored_paths = {result.path for shard in shards for result in shard.outcomes}
    common_paths = stored_paths.intersection(entry.path for entry in catalog.entries)
    return 2 * len(common_paths) > len(stored_paths)

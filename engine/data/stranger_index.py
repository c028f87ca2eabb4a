"""Records whose crops a cache file of strangers holds, so that `erase` finds a person in it."""

import contextlib
from collections.abc import Sequence

import numpy as np
from safetensors import SafetensorError, safe_open

from engine.data.duplicates import compute_label_id
from engine.data.sources.names import normalize_spelling
from engine.data.store import DatasetStore
from engine.data.strangers import StrangerPhoto, list_possible_names

NAME_IDS_KEY = "name_ids"


def compute_name_ids(photos: Sequence[StrangerPhoto]) -> np.ndarray:
    """Return the id of each possible name of each of `photos`."""
    names = (name for photo in photos for name in list_possible_names(photo.person))
    return np.array(list(map(compute_label_id, names)), np.uint32)


def count_stranger_crops(store: DatasetStore, person: str) -> int:
    """Return the most crops of `person` in any one cache file of `store`. No crop is read."""
    name_id = compute_label_id(normalize_spelling(person))
    counts = [0]
    for file in store.list_reference_files():
        # A file of templates has no such array.
        with contextlib.suppress(SafetensorError, OSError), safe_open(file, "numpy") as arrays:
            counts.append(int((arrays.get_tensor(NAME_IDS_KEY) == name_id).sum()))
    return max(counts)

"""Finds the duplicates within a set of labelled images, and between two such sets.

A labelled hash array has one row per image: the CRC-32 of its label, then its hash's words.
"""

import zlib
from collections.abc import Sequence

import numpy as np

from engine.data.perceptual_hash import (
    DuplicateLimits,
    IndexPairs,
    calibrate_limits,
    find_duplicate_groups,
    merge_groups,
    parse_hashes,
    parse_mirrored_hashes,
)
from engine.data.store import UNLABELLED


def compute_label_id(label: str) -> int:
    return zlib.crc32(label.encode(errors="surrogateescape"))


def stack_labelled_hashes(
    labels: Sequence[str], hashes: Sequence[str], *, with_mirrored: bool = False
) -> np.ndarray:
    """Return the labelled hash array. `with_mirrored` appends a row for each mirrored image."""
    label_ids = np.array(list(map(compute_label_id, labels)), np.uint64)
    parsers = (parse_hashes, parse_mirrored_hashes) if with_mirrored else (parse_hashes,)
    return np.concatenate([np.column_stack([label_ids, parse(hashes)]) for parse in parsers])


def calibrate_labelled_limits(labelled_hashes: np.ndarray) -> DuplicateLimits:
    return calibrate_limits(labelled_hashes[:, 1:], labelled_hashes[:, 0])


def group_duplicates(
    labelled_hashes: np.ndarray, limits: DuplicateLimits | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return two group ids per row: that of its copies, and that of all its duplicates.

    Without `limits`, both group only the images with identical pixels.
    """
    hashes = np.ascontiguousarray(labelled_hashes[:, 1:])
    if limits is None:
        _, digest_ids = np.unique(hashes[:, 0], return_inverse=True)
        return digest_ids, digest_ids
    copy_group_ids = find_duplicate_groups(hashes, limits=limits)
    near_group_ids = find_duplicate_groups(hashes, labelled_hashes[:, 0], limits)
    copy_pairs = IndexPairs(np.arange(len(hashes)), copy_group_ids)
    return copy_group_ids, merge_groups(near_group_ids, copy_pairs)


def match_training_images(
    training_hashes: np.ndarray, labelled_hashes: np.ndarray, limits: DuplicateLimits | None = None
) -> np.ndarray:
    """Return a mask of the rows of `labelled_hashes` that duplicate one of `training_hashes`.

    By default, the `limits` are calibrated on the training images.
    """
    limits = limits or calibrate_labelled_limits(training_hashes)
    combined = np.concatenate([training_hashes, labelled_hashes])
    hashes = np.ascontiguousarray(combined[:, 1:])
    # A group's id is its lowest index, and the training images have the lowest indices.
    group_ids = np.minimum(
        find_duplicate_groups(hashes, limits=limits),
        find_duplicate_groups(hashes, combined[:, 0], limits),
    )
    training_count = len(training_hashes)
    is_duplicate = group_ids[training_count:] < training_count
    unlabelled_hashes = training_hashes[training_hashes[:, 0] == compute_label_id(UNLABELLED)]
    return is_duplicate | match_near_duplicates(unlabelled_hashes, labelled_hashes, limits)


def match_near_duplicates(
    reference_hashes: np.ndarray, labelled_hashes: np.ndarray, limits: DuplicateLimits
) -> np.ndarray:
    """Return a mask of the `labelled_hashes` that are near a reference, whatever their labels."""
    reference_count = len(reference_hashes)
    if not reference_count:
        return np.zeros(len(labelled_hashes), bool)
    hashes = np.concatenate([reference_hashes[:, 1:], labelled_hashes[:, 1:]])
    group_ids = find_duplicate_groups(hashes, np.zeros(len(hashes)), limits)
    return group_ids[reference_count:] < reference_count

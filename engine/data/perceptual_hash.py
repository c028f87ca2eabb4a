"""Perceptual hashes of images, and the grouping of copies and near-duplicates by these hashes.

A hash has three parts: a digest of the pixels, a hash of the face crop and a hash of the whole
image (the scene). The last two are random-hyperplane hashes of the low-frequency DCT coefficients,
so similar images differ in few bits. Those two parts follow again for the mirrored image, except in
older stores.
"""

import hashlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

HASH_INPUT_SIZE = 32

# The parts of a parsed hash, in 64-bit words.
_DIGEST_WORDS = slice(0, 1)
_FACE_WORDS = slice(1, 9)
_SCENE_WORDS = slice(9, 13)
_WORD_COUNT = _SCENE_WORDS.stop
_HEX_DIGITS_PER_WORD = 16

# Unrelated images differ in half of their bits, and faces of different people in about 0.43. A set
# whose median is lower has a shared background or lighting, and its limits shrink, to a minimum.
_MEDIAN_DISTANCES = (0.35, 0.42)
_LIMIT_FACTORS = (0.35, 1.0)
# No limit exceeds this fraction of the 10th percentile of the distances between different people.
_MAX_RELATIVE_LIMIT = 0.4
_CALIBRATION_IMAGE_COUNT = 400
# Up to this width, the rounding of pixel boundaries makes a thumbnail differ from its mirror's.
_MAX_MIRRORED_WIDTH = 512

# Hashes are sorted by each 32-bit word, and compared only with this many successors in that order.
_NEIGHBOUR_COUNT = 8

_DCT_BASIS = np.cos(
    np.pi * np.arange(8)[:, None] * (np.arange(HASH_INPUT_SIZE) + 0.5) / HASH_INPUT_SIZE
)
# Without these weights, the illumination, which is similar for all faces, would dominate the hash.
_FREQUENCY_WEIGHTS = np.hypot(*np.indices((8, 8)))
# Shards and exports store hashes but not the hyperplanes, so this seed must never change.
_HYPERPLANE_BYTES = hashlib.shake_128(b"labtui").digest(512 * 64)
_HYPERPLANES = np.frombuffer(_HYPERPLANE_BYTES, np.int8).reshape(512, 64).astype(float)


class IndexPairs(NamedTuple):
    first: np.ndarray
    second: np.ndarray


class DuplicateLimits(NamedTuple):
    """Two images match below these fractions of differing bits. See `benchmarks.duplicates`."""

    same_face: float = 0.06
    near_face: float = 0.12
    related_face: float = 0.4
    same_scene: float = 0.04


DEFAULT_LIMITS = DuplicateLimits()


def compute_hash(pixel_digest: str, face: Image.Image, scene: Image.Image) -> str:
    """Return the perceptual hash, in hexadecimal, of the image `scene` and its crop `face`."""
    face_pixels = _create_thumbnail(face)
    scene_pixels = _create_thumbnail(scene)
    mirrored_scene_pixels = scene_pixels[:, ::-1]
    if scene.width <= _MAX_MIRRORED_WIDTH:
        mirrored_scene_pixels = _create_thumbnail(ImageOps.mirror(scene))
    return (
        pixel_digest[:_HEX_DIGITS_PER_WORD]
        + _hash_thumbnails(face_pixels, scene_pixels)
        + _hash_thumbnails(face_pixels[:, ::-1], mirrored_scene_pixels)
    )


def parse_hashes(hashes: Iterable[str]) -> np.ndarray:
    """Convert hexadecimal hashes to an array with one row of 64-bit words per hash."""
    rows = (bytes.fromhex(text[: _WORD_COUNT * _HEX_DIGITS_PER_WORD]) for text in hashes)
    return np.frombuffer(b"".join(rows), np.uint64).reshape(-1, _WORD_COUNT)


def parse_mirrored_hashes(hashes: Iterable[str]) -> np.ndarray:
    """Return the rows of the mirrored images. Each has its original's digest, which groups them.

    A hash that has no mirrored parts gives its own row.
    """
    length = (_WORD_COUNT - 1) * _HEX_DIGITS_PER_WORD
    return parse_hashes(text[:_HEX_DIGITS_PER_WORD] + text[-length:] for text in hashes)


def calibrate_limits(hashes: np.ndarray, label_ids: np.ndarray) -> DuplicateLimits:
    """Return the limits for a set, from the distances between its different people.

    If it has only one label, all its images are taken to be of different people.
    """
    indices = np.argsort(hashes[:, 0], kind="stable")[:_CALIBRATION_IMAGE_COUNT]
    first, second = (indices[pair_indices] for pair_indices in np.triu_indices(len(indices), 1))
    is_different = label_ids[first] != label_ids[second]
    if is_different.any():
        first = first[is_different]
        second = second[is_different]
    if not len(first):
        return DEFAULT_LIMITS
    bit_counts = np.bitwise_count(hashes[first] ^ hashes[second]).T
    _, face_distances, scene_distances = _compute_distances(bit_counts)
    near_face = _calibrate_limit(DEFAULT_LIMITS.near_face, face_distances)
    return DuplicateLimits(
        same_face=DEFAULT_LIMITS.same_face * near_face / DEFAULT_LIMITS.near_face,
        near_face=near_face,
        related_face=min(DEFAULT_LIMITS.related_face, float(np.median(face_distances))),
        same_scene=_calibrate_limit(DEFAULT_LIMITS.same_scene, scene_distances),
    )


def _calibrate_limit(default_limit: float, distances: np.ndarray) -> float:
    low_distance, median_distance = np.percentile(distances, (10, 50))
    factor = np.interp(median_distance, _MEDIAN_DISTANCES, _LIMIT_FACTORS)
    return float(min(factor * default_limit, _MAX_RELATIVE_LIMIT * low_distance))


def find_duplicate_groups(
    hashes: np.ndarray,
    label_ids: np.ndarray | None = None,
    limits: DuplicateLimits = DEFAULT_LIMITS,
) -> np.ndarray:
    """Return each image's group id: the lowest index in its connected component of duplicates.

    With `label_ids`, near-duplicates that have the same label are connected. Without, only copies
    are connected, whatever their labels.
    """
    group_ids = np.arange(len(hashes))
    for pairs in _find_duplicate_pairs(hashes, label_ids, limits):
        group_ids = merge_groups(group_ids, pairs)
    return group_ids


def merge_groups(group_ids: np.ndarray, pairs: IndexPairs) -> np.ndarray:
    """Return a copy of `group_ids` in which the two groups of each pair are one (union-find)."""
    roots = group_ids.copy()
    while True:
        is_separate = roots[pairs.first] != roots[pairs.second]
        if not is_separate.any():
            return roots
        pair_roots = (roots[pairs.first[is_separate]], roots[pairs.second[is_separate]])
        np.minimum.at(roots, np.maximum(*pair_roots), np.minimum(*pair_roots))
        while (roots[roots] != roots).any():
            roots = roots[roots]


def _find_duplicate_pairs(
    hashes: np.ndarray, label_ids: np.ndarray | None, limits: DuplicateLimits
) -> Iterator[IndexPairs]:
    """Yield batches of duplicate pairs. The search is approximate, to avoid comparing all pairs."""
    copies_only = label_ids is None
    label_ids = np.zeros(len(hashes)) if label_ids is None else label_ids
    label_ids = label_ids.astype(np.uint64)
    for sort_keys in hashes.view(np.uint32).T[1:]:
        indices = np.argsort(label_ids << 32 | sort_keys, kind="stable")
        sorted_words = np.ascontiguousarray(hashes[indices].T)
        sorted_label_ids = label_ids[indices]
        for offset in range(1, _NEIGHBOUR_COUNT + 1):
            bit_counts = np.bitwise_count(sorted_words[:, :-offset] ^ sorted_words[:, offset:])
            has_same_label = sorted_label_ids[:-offset] == sorted_label_ids[offset:]
            is_duplicate = _classify_pairs(bit_counts, copies_only, limits)
            matches = np.flatnonzero(is_duplicate & has_same_label)
            yield IndexPairs(indices[matches], indices[matches + offset])


def _classify_pairs(
    bit_counts: np.ndarray, copies_only: bool, limits: DuplicateLimits
) -> np.ndarray:
    """Return a mask of the duplicates. `bit_counts` has the differing bits by word and by pair."""
    digest_distances, face_distances, scene_distances = _compute_distances(bit_counts)
    face_limit = limits.same_face if copies_only else limits.near_face
    # A matching scene is not sufficient: a fixed camera gives every subject the same scene.
    face_limit_in_scene = limits.near_face if copies_only else limits.related_face
    has_same_scene = scene_distances < limits.same_scene
    return (
        (digest_distances == 0)
        | (face_distances < face_limit)
        | (has_same_scene & (face_distances < face_limit_in_scene))
    )


def _compute_distances(bit_counts: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the fractions of differing bits in the digests, the faces and the scenes."""
    for words in (_DIGEST_WORDS, _FACE_WORDS, _SCENE_WORDS):
        yield bit_counts[words].sum(0, np.uint16) / (64 * len(bit_counts[words]))


def _create_thumbnail(image: Image.Image) -> np.ndarray:
    thumbnail = image.resize((HASH_INPUT_SIZE, HASH_INPUT_SIZE), Image.Resampling.BOX)
    return np.asarray(thumbnail.convert("L"), float)


def _hash_thumbnails(face: np.ndarray, scene: np.ndarray) -> str:
    return _hash_thumbnail(face, bit_count=512) + _hash_thumbnail(scene, bit_count=256)


def _hash_thumbnail(luminance: np.ndarray, bit_count: int) -> str:
    coefficients = _DCT_BASIS @ luminance @ _DCT_BASIS.T * _FREQUENCY_WEIGHTS
    return np.packbits(_HYPERPLANES[:bit_count] @ coefficients.ravel() > 0).tobytes().hex()

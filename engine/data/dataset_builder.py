"""Builds a `Dataset` from an image catalog and the prepared shards: labels, splits and warnings."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self, get_args

import numpy as np

from engine.common.digests import compute_short_digest
from engine.common.errors import UserError
from engine.data.duplicates import (
    calibrate_labelled_limits,
    group_duplicates,
    match_near_duplicates,
    match_training_images,
    stack_labelled_hashes,
)
from engine.data.perceptual_hash import DEFAULT_LIMITS
from engine.data.skip_limits import validate_skipped_files
from engine.data.skip_reasons import (
    CONFLICTING_SPLITS_REASON,
    HELD_OUT_OVERLAP_REASON,
    NO_TRAINING_IMAGE_REASON,
    PRETRAINING_OVERLAP_REASON,
    TOO_FEW_IMAGES_REASON,
    format_skip_reason,
)
from engine.data.sources.catalog import CatalogEntry, ImageCatalog
from engine.data.splits import HELD_OUT_FRACTION, MIN_IMAGES_PER_CLASS, SplitMember, compute_splits
from engine.data.store import (
    LATEST_PREPROCESSING_VERSION,
    UNLABELLED,
    Dataset,
    DatasetWarnings,
    ImageResult,
    Preprocessing,
    PreprocessingVersion,
    Split,
    SplitSamples,
)

ImageResultIndex = dict[tuple[str, str], tuple[str, ImageResult]]
"""Maps an image's path and file signature to its shard id and its result."""

_HELD_OUT_SPLITS: tuple[Split, ...] = ("val", "test")
# The held-out splits of an unlabelled dataset only monitor pretraining, so they can be small.
_UNLABELLED_HELD_OUT_FRACTION = 0.05


@dataclass(slots=True)
class _Sample:
    entry: CatalogEntry
    shard_id: str
    result: ImageResult
    group_id: int = 0
    """The same for an image, its copies and its near-duplicates."""
    split: Split | None = None


class DatasetBuilder:
    """Call `assign_splits`, then `build_dataset`. Hashes are in labelled hash arrays."""

    def __init__(
        self,
        catalog: ImageCatalog,
        results: ImageResultIndex,
        group_near_duplicates: bool,
        version: PreprocessingVersion = LATEST_PREPROCESSING_VERSION,
    ) -> None:
        """An earlier `version` gives the splits that its runs were trained with."""
        self._compares_mirrored = version >= 3
        self._skip_reasons = dict(catalog.skip_reasons)
        self._samples: list[_Sample] = []
        for entry in catalog.entries:
            shard_id, result = results[entry.path, entry.file_signature]
            if result.row is None:
                self._skip_reasons[entry.path] = result.reason
            else:
                self._samples.append(_Sample(entry, shard_id, result))
        self._samples.sort(
            key=lambda sample: (sample.entry.label, sample.result.digest, sample.entry.path)
        )

        self._unusable_reasons = dict(self._skip_reasons)
        self._usable_count = len(self._samples)

        self._catalog_labels = {entry.label for entry in catalog.entries}
        self._catalog_labels.update(catalog.missing_file_labels)
        self._is_unlabelled = self._catalog_labels == {UNLABELLED}
        self._specified_splits = {entry.split for entry in catalog.entries if entry.split}
        if version >= 3:
            self._specified_splits -= _find_disjoint_splits(catalog.entries)
        self._splits_to_fill = [
            split for split in _HELD_OUT_SPLITS if split not in self._specified_splits
        ]
        if self._splits_to_fill:  # the minimum class size only applies if images must be held out
            self._skip_small_classes()

        labels = [sample.entry.label for sample in self._samples]
        hashes = self._stack_compared_hashes()
        self._limits = DEFAULT_LIMITS
        if version >= 3:
            self._limits = calibrate_labelled_limits(hashes[: len(labels)])
        copy_group_ids, group_ids = (
            ids[: len(labels)].tolist()
            for ids in group_duplicates(hashes, self._limits if group_near_duplicates else None)
        )
        for sample, group_id in zip(self._samples, group_ids, strict=True):
            sample.group_id = group_id
        self._cross_label_duplicates = _find_mixed_groups(self._samples, copy_group_ids, labels)

    def validate_unusable_images(self) -> None:
        """Raise `UserError` if most images are unusable for one reason, whoever they show."""
        validate_skipped_files(self._unusable_reasons, self._usable_count)

    def get_digests(self) -> set[str]:
        """Return the pixel digest of each usable image."""
        return {sample.result.digest for sample in self._samples}

    def assign_splits(self, previous_splits: Mapping[str, Split]) -> None:
        """Assign each image to a split. `previous_splits` pins images by their pixel digest."""
        members = self._create_split_members(previous_splits)
        fraction = _UNLABELLED_HELD_OUT_FRACTION if self._is_unlabelled else HELD_OUT_FRACTION
        splits = compute_splits(members, self._splits_to_fill, fraction)
        for sample, split in zip(self._samples, splits, strict=True):
            sample.split = split
        self._skip_samples(
            (sample for sample in self._samples if not sample.split), CONFLICTING_SPLITS_REASON
        )
        training_labels = _collect_labels(self._select_samples("train"))
        self._skip_samples(
            (sample for sample in self._samples if sample.entry.label not in training_labels),
            NO_TRAINING_IMAGE_REASON,
        )

    def get_split_assignments(self) -> dict[str, Split]:
        """Return the splits by pixel digest, or nothing if the catalog specifies every split."""
        if not self._splits_to_fill:
            return {}
        return {sample.result.digest: sample.split for sample in self._samples if sample.split}

    def exclude_pretraining_images(self, pretraining_hashes: np.ndarray) -> None:
        """Skip the validation and test images that duplicate an image in `pretraining_hashes`.

        The array comes from `get_training_hashes` for the pretrained weights or the teacher.
        """
        hashes = self._stack_compared_hashes()
        is_duplicate = match_training_images(pretraining_hashes, hashes, self._limits)
        duplicates = itertools.compress(self._samples, is_duplicate)
        leaked_group_ids = {sample.group_id for sample in duplicates}
        held_out_samples = self._select_samples(*_HELD_OUT_SPLITS)
        self._skip_samples(
            (sample for sample in held_out_samples if sample.group_id in leaked_group_ids),
            PRETRAINING_OVERLAP_REASON,
        )

    def exclude_held_out_images(self, labelled_builder: Self) -> None:
        """Skip the near-duplicates of the validation and test images of `labelled_builder`."""
        held_out_hashes = _stack_hashes(labelled_builder._select_samples(*_HELD_OUT_SPLITS))
        hashes = self._stack_compared_hashes()
        is_duplicate = match_near_duplicates(held_out_hashes, hashes, labelled_builder._limits)
        self._skip_samples(itertools.compress(self._samples, is_duplicate), HELD_OUT_OVERLAP_REASON)

    def get_training_hashes(self) -> np.ndarray:
        return _stack_hashes(self._select_samples("train"))

    def build_dataset(self, preprocessing: Preprocessing) -> Dataset:
        """Return the dataset. Raise `UserError` if too few classes or images remain."""
        if self._is_unlabelled:
            self._validate_unlabelled_splits()
        else:
            self._validate_class_count()
            self._validate_held_out_splits()

        label_indices = _index_sorted(_collect_labels(self._samples))
        shard_indices = _index_sorted({sample.shard_id for sample in self._samples})
        splits = {}
        for split in get_args(Split):
            samples = self._select_samples(split)
            splits[split] = SplitSamples(
                path=[sample.entry.path for sample in samples],
                shard=[shard_indices[sample.shard_id] for sample in samples],
                row=[sample.result.row for sample in samples],
                checksum=[sample.result.checksum for sample in samples],
                label=[label_indices[sample.entry.label] for sample in samples],
            )
        return Dataset(
            fingerprint=self._compute_fingerprint(),
            preprocessing=preprocessing,
            labels=list(label_indices),
            shards=list(shard_indices),
            splits=splits,
            skipped=dict(sorted(self._skip_reasons.items())),
            warnings=self._collect_warnings(),
        )

    def _stack_compared_hashes(self) -> np.ndarray:
        """Return a row for each sample, and then any rows of their mirrored images."""
        return _stack_hashes(self._samples, with_mirrored=self._compares_mirrored)

    def _select_samples(self, *splits: Split) -> list[_Sample]:
        return [sample for sample in self._samples if sample.split in splits]

    def _skip_samples(self, samples: Iterable[_Sample], reason: str) -> None:
        self._skip_reasons |= {sample.entry.path: reason for sample in samples}
        self._samples = [
            sample for sample in self._samples if sample.entry.path not in self._skip_reasons
        ]

    def _skip_small_classes(self) -> None:
        distinct_images = {(sample.entry.label, sample.result.digest) for sample in self._samples}
        sizes = Counter(label for label, _ in distinct_images)
        small_labels = {label for label, size in sizes.items() if size < MIN_IMAGES_PER_CLASS}
        self._skip_samples(
            (sample for sample in self._samples if sample.entry.label in small_labels),
            TOO_FEW_IMAGES_REASON.format(min_image_count=MIN_IMAGES_PER_CLASS),
        )

    def _create_split_members(self, previous_splits: Mapping[str, Split]) -> list[SplitMember]:
        held_out_group_ids = {
            sample.group_id for sample in self._samples if sample.entry.split in _HELD_OUT_SPLITS
        }
        labels_with_unassigned_images = _collect_labels(
            sample for sample in self._samples if sample.entry.split is None
        )

        def get_pinned_split(sample: _Sample) -> Split | None:
            specified_split = sample.entry.split
            if specified_split in _HELD_OUT_SPLITS:
                return specified_split
            # A missing split is filled from the class's unassigned images, or else from train.
            if specified_split and sample.entry.label in labels_with_unassigned_images:
                return specified_split
            previous_split = previous_splits.get(sample.result.digest)
            if previous_split in ("train", *self._splits_to_fill):
                return previous_split
            return specified_split if sample.group_id in held_out_group_ids else None

        return [
            SplitMember(
                sample.entry.label, sample.result.digest, sample.group_id, get_pinned_split(sample)
            )
            for sample in self._samples
        ]

    def _compute_fingerprint(self) -> str:
        """Digest the labels, images and splits. The input's format is fixed: runs store this."""
        lines = (
            f"{sample.entry.label}/{sample.result.digest}/{sample.split}"
            for sample in self._samples
        )
        return compute_short_digest("\n".join(lines))

    def _collect_warnings(self) -> DatasetWarnings:
        labels = _collect_labels(self._samples)
        group_ids = [sample.group_id for sample in self._samples]
        splits = [sample.split for sample in self._samples]
        return DatasetWarnings(
            left_out=sorted(self._catalog_labels - labels),
            untested=sorted(labels - _collect_labels(self._select_samples("test"))),
            near_duplicates=sum(size for size in Counter(group_ids).values() if size > 1),
            cross_label_duplicates=self._cross_label_duplicates,
            cross_split_duplicates=_find_mixed_groups(self._samples, group_ids, splits),
        )

    def _validate_unlabelled_splits(self) -> None:
        if len({sample.split for sample in self._samples}) < len(get_args(Split)):
            raise UserError(
                "Too few different photos to pretrain on: the train, validation and test splits "
                f"need one each. Add photos to data.unlabelled. Skipped: {self._format_skipped()}."
            )

    def _validate_class_count(self) -> None:
        labels = _collect_labels(self._samples)
        if len(labels) >= 2:
            return
        usable_labels = f"only {min(labels)!r} has" if labels else "nobody has"
        example_labels = ", ".join(map(repr, sorted(self._catalog_labels)[:3]))
        raise UserError(
            f"Two or more people need {MIN_IMAGES_PER_CLASS} usable photos each, but "
            f"{usable_labels}. Skipped: {self._format_skipped()}. The labels were parsed as "
            f"{example_labels}; set data.person_pattern if they are wrong."
        )

    def _validate_held_out_splits(self) -> None:
        splits = {sample.split for sample in self._samples}
        if splits.issuperset(_HELD_OUT_SPLITS):
            return
        reasons = set(self._skip_reasons.values())
        if PRETRAINING_OVERLAP_REASON in reasons:
            cause = "model.pretrained or model.teacher was trained on them. Choose other weights"
        elif self._specified_splits - splits or NO_TRAINING_IMAGE_REASON in reasons:
            cause = (
                "those splits need usable photos of the people in the train split. "
                f"Skipped: {self._format_skipped()}"
            )
        else:
            cause = (
                "each person's photos are near-duplicates of each other or of the test photos, "
                "like the frames of one video. Add different photos, or set "
                "data.near_duplicates = false, which inflates the scores"
            )
        raise UserError(f"No photos are left for the validation and test splits: {cause}.")

    def _format_skipped(self) -> str:
        """Format the three most frequent skip reasons, with their counts."""
        counts = Counter(self._skip_reasons.values()).most_common(3)
        items = (f"{count} × {format_skip_reason(reason)}" for reason, count in counts)
        return ", ".join(items) or "none"


def _collect_labels(samples: Iterable[_Sample]) -> set[str]:
    return {sample.entry.label for sample in samples}


def _find_disjoint_splits(entries: Sequence[CatalogEntry]) -> set[Split]:
    """Return the held-out splits that mostly have other people than the training images have."""
    labels_by_split = defaultdict(set)
    for entry in entries:
        labels_by_split[entry.split or "train"].add(entry.label)
    training_labels = labels_by_split["train"]
    return {
        split
        for split in _HELD_OUT_SPLITS
        if 2 * len(labels_by_split[split] & training_labels)
        < min(len(labels_by_split[split]), len(training_labels))
    }


def _index_sorted(names: Iterable[str]) -> dict[str, int]:
    return {name: index for index, name in enumerate(sorted(names))}


def _stack_hashes(samples: Sequence[_Sample], *, with_mirrored: bool = False) -> np.ndarray:
    labels = [sample.entry.label for sample in samples]
    hashes = [sample.result.perceptual_hash for sample in samples]
    return stack_labelled_hashes(labels, hashes, with_mirrored=with_mirrored)


def _find_mixed_groups(
    samples: Sequence[_Sample], group_ids: Sequence[int], values: Iterable[Hashable]
) -> list[list[str]]:
    """Return the paths of each group whose samples have more than one distinct value."""
    distinct_pairs = set(zip(group_ids, values, strict=True))
    value_counts = Counter(group_id for group_id, _ in distinct_pairs)
    paths_by_group = defaultdict(list)
    for sample, group_id in zip(samples, group_ids, strict=True):
        if value_counts[group_id] > 1:
            paths_by_group[group_id].append(sample.entry.path)
    return sorted(paths_by_group.values())

"""Runs an export on a set of labelled photos, and flags those that it was trained on."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from engine.common.errors import UserError
from engine.common.file_types import is_present
from engine.common.tensor_files import load_arrays
from engine.data.crop_hash import compute_crop_hash
from engine.data.duplicates import match_training_images, stack_labelled_hashes
from engine.data.skip_reasons import format_skip_reason
from engine.data.sources.catalog import ImageCatalog, scan_images
from engine.data.sources.names import normalize_spelling
from engine.data.store import HASH_ARRAY_KEY, Split
from engine.evaluation.identification import Evaluation, PhotoResult, compute_evaluation
from engine.evaluation.progress import ProgressTracker, ignore_progress
from engine.models.export_reader import TRAINING_HASHES_FILE_NAME, read_export
from engine.pipeline.skip_reasons import NO_FACE_REASON
from engine.runs.storage.training_hashes import find_hash_file
from engine.settings.schema import DataSettings, DepthSource

if TYPE_CHECKING:
    from engine.inference.predictor import Predictor


def list_photos(
    data_settings: DataSettings, depth_source: DepthSource, split: Split | None = None
) -> ImageCatalog:
    """Return the catalog of `data.path`, or of one split, for a model with `depth_source`.

    Raise `UserError` if it is empty.
    """
    path = data_settings.path
    if not is_present(path):
        raise UserError(f"{path} is missing.")
    if depth_source == "files":  # then a depth file is not a photo, whatever the settings say
        data_settings = data_settings.model_copy(update={"depth": depth_source})
    catalog = scan_images(data_settings)
    if not catalog.entries:
        raise UserError(
            f"{path} contains no labelled photos.{_format_skipped(catalog.skip_reasons)} It needs "
            "one directory per person, file names such as Ada_01.jpg, or a CSV file with the "
            "columns path and label."
        )
    entries = [entry for entry in catalog.entries if split in (None, entry.split)]
    if not entries:
        raise UserError(f"{path} specifies no {split} split. Omit --split to score all its photos.")
    return dataclasses.replace(catalog, entries=entries)


def load_training_hashes(export_directory: Path, runs_path: Path) -> np.ndarray | None:
    """Return the labelled hashes of the export's training photos, or None if no run has them."""
    export = read_export(export_directory, "DIR")
    content = export.training_hashes or find_hash_file(export.card, runs_path)
    return load_arrays(content, TRAINING_HASHES_FILE_NAME)[HASH_ARRAY_KEY] if content else None


def evaluate_photos(
    predictor: "Predictor",
    catalog: ImageCatalog,
    training_hashes: np.ndarray | None,
    *,
    include_trained: bool = False,
    track_progress: ProgressTracker = ignore_progress,
) -> Evaluation:
    """Score the photos of `catalog`. Raise `UserError` if none is usable. No crop is retained."""
    known_people = set(predictor.people)
    people_by_label = match_people({entry.label for entry in catalog.entries}, known_people)
    skip_reasons = dict(catalog.skip_reasons)
    photos: list[PhotoResult] = []
    hashes_by_index = {}
    faces = predictor.iterate_faces([catalog.root / entry.path for entry in catalog.entries])
    faces_with_progress = track_progress(faces, len(catalog.entries), "Evaluating")
    for entry, [(prediction, crop)] in zip(catalog.entries, faces_with_progress, strict=True):
        if crop is None and prediction.reason != NO_FACE_REASON:
            skip_reasons[entry.path] = str(prediction.reason)
            continue
        if crop is not None and prediction.nearest is None:
            raise UserError(
                f"There are no names to score: {prediction.reason}. "
                "`labtui verify --pairs` scores its embeddings."
            )
        if crop is not None and training_hashes is not None:
            hashes_by_index[len(photos)] = compute_crop_hash(crop)
        person = people_by_label.get(entry.label, entry.label)
        photos.append(
            PhotoResult(
                path=entry.path,
                person=person,
                known=person in known_people,
                label=prediction.label,
                nearest=prediction.nearest,
                score=prediction.score,
            )
        )
    if not photos:
        raise UserError(f"{catalog.root} has no usable photos.{_format_skipped(skip_reasons)}")
    if training_hashes is not None:
        photos = _flag_trained_photos(photos, hashes_by_index, training_hashes)
    return compute_evaluation(
        photos,
        known_people,
        predictor.threshold,
        {path: format_skip_reason(reason) for path, reason in skip_reasons.items()},
        include_trained=include_trained,
    )


def match_people(labels: Collection[str], known_people: Collection[str]) -> dict[str, str]:
    """Map each label that is another spelling of a known person, as in ada_byron, to that person.

    Spellings differ in case and separators. They match only if each side has just that one.
    """
    people_by_key = _group_spellings(known_people)
    return {
        spellings[0]: people_by_key[key][0]
        for key, spellings in _group_spellings(labels).items()
        # In a dataset of letters, "a" and "A" are different classes.
        if len(key) > 1 and len(spellings) == len(people_by_key.get(key, ())) == 1
    }


def _group_spellings(names: Iterable[str]) -> dict[str, list[str]]:
    spellings = defaultdict(list)
    for name in names:
        spellings[normalize_spelling(name)].append(name)
    return spellings


def _flag_trained_photos(
    photos: list[PhotoResult], hashes_by_index: Mapping[int, str], training_hashes: np.ndarray
) -> list[PhotoResult]:
    people = [photos[index].person for index in hashes_by_index]
    hashes = stack_labelled_hashes(people, list(hashes_by_index.values()), with_mirrored=True)
    is_trained = np.zeros(len(photos), bool)
    # The second half of the rows is of the mirrored photos.
    is_match = match_training_images(training_hashes, hashes).reshape(2, len(people))
    is_trained[list(hashes_by_index)] = is_match.any(0)
    return [
        dataclasses.replace(photo, trained_on=trained_on)
        for photo, trained_on in zip(photos, is_trained.tolist(), strict=True)
    ]


def _format_skipped(skip_reasons: Mapping[str, str]) -> str:
    """Return a sentence on the most frequent reason, with a leading space, or "" without any."""
    return "".join(
        f" Skipped: {file_count:,} × {format_skip_reason(reason)}."
        for reason, file_count in Counter(skip_reasons.values()).most_common(1)
    )

"""Refuses a source of which most photos are skipped for one reason, and names the fix."""

import re
from collections import defaultdict
from collections.abc import Mapping

from engine.common.errors import UserError
from engine.data import skip_reasons as source_reasons
from engine.data.skip_reasons import format_skip_reason
from engine.data.sources.file_kinds import may_be_image
from engine.pipeline import skip_reasons as image_reasons
from engine.pipeline.photo_lists import IMAGE_SUFFIXES

_DEFAULT_ADVICE = "Repair or remove those files, or check data.path."
_OTHER_DEPTH_ADVICE = 'or set data.depth = "facemesh".'
_ADVICE = {
    source_reasons.OUTSIDE_SPLIT_DIRECTORY_REASON: (
        'Move them into a split, or set data.layout = "names" and data.path to one directory.'
    ),
    source_reasons.OUTSIDE_CLASS_DIRECTORY_REASON: (
        'Set data.layout = "names" if the file names have the people, or check data.person_level.'
    ),
    source_reasons.NO_LABEL_IN_NAME_REASON: (
        "Set data.person_pattern to a regular expression whose group is the person, or set "
        "data.path to a table or to the labelled directory."
    ),
    source_reasons.NO_LABEL_IN_ROW_REASON: (
        "Fill in the label column, or remove those rows from the table in data.path."
    ),
    source_reasons.MISSING_FILE_REASON: (
        "Set data.images to the directory where the table's paths start, or remove those rows."
    ),
    source_reasons.NOT_IN_TABLE_REASON: (
        "Set data.path to the table to use only its rows, or set data.layout to ignore it."
    ),
    image_reasons.NO_FACE_REASON: (
        'Set data.cropped = true if they are cropped faces, or data.detect = "none" if they are '
        "not faces."
    ),
    image_reasons.NO_DEPTH_FILE_REASON: f"Add the depth files, {_OTHER_DEPTH_ADVICE}",
    image_reasons.DEPTH_READ_ERROR_REASON: f"Repair the depth files, {_OTHER_DEPTH_ADVICE}",
    image_reasons.DEPTH_FORMAT_REASON: (
        f"Save the depth values themselves, not a coloured picture of them, {_OTHER_DEPTH_ADVICE}"
    ),
    image_reasons.DEPTH_ASPECT_RATIO_REASON: (
        f"Register each depth map to its photo, {_OTHER_DEPTH_ADVICE}"
    ),
    image_reasons.NO_DEPTH_ON_FACE_REASON: (
        f"Register each depth map to its photo, {_OTHER_DEPTH_ADVICE}"
    ),
}
# If half of a source were usable, a sample would reach both of these less than once in 10,000.
_MIN_SAMPLE_SIZE = 24
_MAX_SAMPLE_FRACTION = 0.9


def validate_skipped_files(skip_reasons: Mapping[str, str], usable_count: int) -> None:
    """Raise `UserError` if one of `skip_reasons`, by path, applies to over half of the photos."""
    paths_by_reason = _group_photos(skip_reasons)
    photo_count = usable_count + sum(map(len, paths_by_reason.values()))
    for paths in paths_by_reason.values():
        if 2 * len(paths) > photo_count:
            count_text = f"{len(paths):,} of {photo_count:,} photos"
            raise _create_error(count_text, paths[0], skip_reasons[paths[0]])


def validate_sample(skip_reasons: Mapping[str, str]) -> None:
    """Raise `UserError` if the whole source is bound to fail. A usable photo's reason is ""."""
    paths_by_reason = _group_photos(skip_reasons)
    photo_count = sum(map(len, paths_by_reason.values()))
    for reason, paths in paths_by_reason.items():
        is_most = len(paths) > _MAX_SAMPLE_FRACTION * photo_count
        if reason and is_most and photo_count >= _MIN_SAMPLE_SIZE:
            count_text = f"{len(paths)} of {photo_count} sampled photos"
            raise _create_error(count_text, paths[0], skip_reasons[paths[0]])


def get_advice(reason: str) -> str:
    """Return the setting that resolves `reason` as a sentence, or "" if there is none."""
    return _ADVICE.get(reason, "")


def _group_photos(skip_reasons: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the paths of the photos by reason, whatever its details. Other files do not count."""
    paths_by_reason = defaultdict(list)
    for path, reason in skip_reasons.items():
        is_photo = may_be_image(path.rpartition("/")[2])
        if reason == image_reasons.UNKNOWN_FORMAT_REASON:
            is_photo = path.lower().endswith(IMAGE_SUFFIXES)
        if is_photo:
            paths_by_reason[re.sub(r":.*", "", reason)].append(path)
    return paths_by_reason


def _create_error(count_text: str, example_path: str, reason: str) -> UserError:
    return UserError(
        f"{count_text} would be skipped, such as {example_path!r}: {format_skip_reason(reason)}. "
        f"{get_advice(reason) or _DEFAULT_ADVICE}"
    )

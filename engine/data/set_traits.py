"""Decides from a sample what holds for a whole source: tight crops, and inverse depth."""

import heapq
import math
import statistics
import zlib
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path
from typing import NamedTuple

from engine.common.digests import compute_short_digest
from engine.common.errors import UserError
from engine.data.skip_limits import validate_sample
from engine.data.sources.catalog import CatalogEntry, ImageCatalog
from engine.data.sources.file_kinds import may_be_image
from engine.data.store import Preprocessing, TightCropFraming
from engine.pipeline.skip_reasons import NO_FACE_REASON
from engine.settings.schema import DataSettings

_SAMPLE_SIZE = 32
# With this fraction of tight crops, the other photos are cropped to match them.
_MIN_TIGHT_FRACTION = 1 / 3
# Below this, the usual margin of 1.25 and a slight tilt reach beyond the image.
_MAX_TIGHT_MARGIN = 1.28
_MIN_DEPTH_AGREEMENT = 0.75


class ImageTraits(NamedTuple):
    """What one sampled image shows."""

    image_side: int = 0
    framing: TightCropFraming | None = None
    is_depth_inverse: bool | None = None
    skip_reason: str = ""


def has_traits(preprocessing: Preprocessing) -> bool:
    return preprocessing.detect != "none" or preprocessing.depth == "files"


def select_sample(catalog: ImageCatalog) -> list[CatalogEntry]:
    """Return pseudorandom entries, of which few change when images are added."""
    entries = (entry for entry in catalog.entries if may_be_image(Path(entry.path).name))
    return heapq.nsmallest(_SAMPLE_SIZE, entries, lambda entry: zlib.crc32(entry.path.encode()))


def compute_sample_digest(sample: Sequence[CatalogEntry], data_settings: DataSettings) -> str:
    """Digest all inputs of `decide_traits`, so that an unchanged source is not sampled again."""
    faces = data_settings.faces if data_settings.depth == "files" else None
    overrides = (data_settings.cropped, data_settings.inverse_depth, faces)
    return compute_short_digest(repr((list(map(astuple, sample)), overrides)))


def decide_traits(
    preprocessing: Preprocessing, images: dict[str, ImageTraits], data_settings: DataSettings
) -> Preprocessing:
    """Return `preprocessing` with the traits of the sampled `images`, which are by path.

    Raise `UserError` if nearly all of them are unusable, or if their depth files disagree.
    """
    traits = list(images.values())
    framing = _decide_framing(traits, data_settings) if preprocessing.detect != "none" else None
    reasons = {path: image.skip_reason for path, image in images.items()}
    if framing:  # a tight crop is used even if no face is detected in it
        reasons = {path: "" if text == NO_FACE_REASON else text for path, text in reasons.items()}
    validate_sample(reasons)
    is_depth_inverse = preprocessing.depth == "files" and _is_depth_inverse(traits, data_settings)
    return preprocessing.model_copy(
        update={"tight_crops": framing, "inverse_depth": is_depth_inverse}
    )


def are_similar(first: Preprocessing, second: Preprocessing) -> bool:
    """Return whether both have the same traits, apart from the error of sampling."""
    if first.inverse_depth != second.inverse_depth:
        return False
    if not (first.tight_crops and second.tight_crops):
        return first.tight_crops == second.tight_crops
    return math.isclose(first.tight_crops.margin, second.tight_crops.margin, rel_tol=0.15)


def _decide_framing(
    images: list[ImageTraits], data_settings: DataSettings
) -> TightCropFraming | None:
    image_sides = [image.image_side for image in images if image.image_side]
    framings = [image.framing for image in images if image.framing]
    tight_framings = [framing for framing in framings if framing.margin < _MAX_TIGHT_MARGIN]
    if data_settings.cropped is None:
        if len(tight_framings) <= _MIN_TIGHT_FRACTION * len(image_sides):
            return None
        framings = tight_framings
        image_sides = [framing.image_side for framing in framings]
    elif not data_settings.cropped:
        return None
    return TightCropFraming(
        margin=round(statistics.median([framing.margin for framing in framings] or [1]), 2),
        offset=round(statistics.median([framing.offset for framing in framings] or [0]), 2),
        image_side=max(image_sides, default=0),
    )


def _is_depth_inverse(images: list[ImageTraits], data_settings: DataSettings) -> bool:
    if data_settings.inverse_depth is not None:
        return data_settings.inverse_depth
    votes = [image.is_depth_inverse for image in images if image.is_depth_inverse is not None]
    if not votes or data_settings.faces is False:
        return False
    inverse_fraction = sum(votes) / len(votes)
    is_unclear = max(inverse_fraction, 1 - inverse_fraction) < _MIN_DEPTH_AGREEMENT
    if is_unclear and data_settings.has_faces:
        raise UserError(
            f"The middle of the face has larger values than its edge in {sum(votes)} of "
            f"{len(votes)} sampled depth files, so their direction is unclear. Set "
            "data.inverse_depth to true if nearer is larger, or to false for distances."
        )
    return inverse_fraction >= _MIN_DEPTH_AGREEMENT

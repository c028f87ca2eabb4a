"""The perceptual hash of a face crop."""

from engine.common.digests import compute_short_digest
from engine.data.perceptual_hash import HASH_INPUT_SIZE, compute_hash
from engine.pipeline.crops import FaceCrop


def compute_crop_hash(crop: FaceCrop) -> str:
    """Return the hash, which depends neither on the crop's size nor on the colour profile."""
    image = crop.image.rgb_image
    face = crop.region.scale_by(crop.margin).crop_image(image, HASH_INPUT_SIZE)
    scene = image.rotate(90 * crop.quarter_turns, expand=True) if crop.quarter_turns else image
    return compute_hash(compute_short_digest(image.tobytes()), face, scene)

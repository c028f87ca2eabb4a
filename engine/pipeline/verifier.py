"""Computes face templates with dlib's pretrained network, and compares them."""

from collections.abc import Sequence

import numpy as np

from .chip_region import CHIP_SIZE, fit_chip_region
from .crops import CropPipeline, FaceCrop
from .networks import Network

TEMPLATE_SIZE = 128
PAIR_THRESHOLD = 0.4
"""The least similarity of two photos of one person. It is dlib's distance of 0.6."""
SAME_PERSON_SIMILARITY = 0.7
"""The verifier's centroids are this similar only for one person, or for twins."""


def compute_templates(
    network: Network, pipeline: CropPipeline, crops: Sequence[FaceCrop]
) -> np.ndarray:
    """Return one row of `TEMPLATE_SIZE` values for each of `crops`, which `pipeline` extracted."""
    chips = np.empty((len(crops), 3, CHIP_SIZE, CHIP_SIZE), np.float32)
    for chip, crop in zip(chips, crops, strict=True):
        region = fit_chip_region(pipeline.get_landmarks(crop), crop.image.rgb_image.width)
        chip[:] = np.asarray(crop.image.crop_to_srgb(region, CHIP_SIZE)).transpose(2, 0, 1)
    return network(chips)[0] if crops else np.empty((0, TEMPLATE_SIZE), np.float32)


def compute_similarity(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return 1 minus the Euclidean distance along the last axis."""
    return 1 - np.linalg.norm(first - second, axis=-1)


def compute_similarity_matrix(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the similarity of each row of `first` to each row of `second`."""
    squares = np.square(first).sum(1)[:, None] + np.square(second).sum(1) - 2 * first @ second.T
    return 1 - np.sqrt(squares.clip(0))

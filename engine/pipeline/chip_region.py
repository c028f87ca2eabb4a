"""The square that aligns a face's five landmarks with those of the verifier's input."""

import numpy as np

from .crop_region import CropRegion

CHIP_SIZE = 150
CHIP_MARGIN = 0.92
"""A chip's side divided by the side of its face box, on average."""
# Where MTCNN's five landmarks lie in a chip that dlib has aligned, as x + iy.
_CHIP_LANDMARKS = np.array([48.4 + 46.1j, 102.8 + 46.2j, 75.9 + 79.7j, 51.5 + 107.6j, 98.7 + 108j])


def fit_chip_region(landmarks: np.ndarray, image_width: int) -> CropRegion:
    """Return the square that maps `landmarks` onto the chip's, with the least squared error."""
    points = landmarks[:, 0] + 1j * landmarks[:, 1]
    offsets = _CHIP_LANDMARKS - _CHIP_LANDMARKS.mean()
    # A complex factor is a rotation and a scale.
    factor = np.vdot(offsets, points) / np.vdot(offsets, offsets)
    centre = points.mean() + factor * (CHIP_SIZE / 2 * (1 + 1j) - _CHIP_LANDMARKS.mean())
    return CropRegion(
        centre.real / image_width,
        centre.imag / image_width,
        side=abs(factor) * CHIP_SIZE / image_width,
        angle=float(np.angle(factor)),
    )

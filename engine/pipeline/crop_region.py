"""A rotated square region of an image, and the resampling that crops it."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from PIL import Image


class SamplingGrid(NamedTuple):
    supersampling: int
    """The number of samples that are averaged along each axis of a crop's pixel."""
    coefficients: tuple[float, ...]
    """The affine map from the grid to the image, as `Image.transform` takes it."""


@dataclass(frozen=True)
class CropRegion:
    """A square with centre (`x`, `y`) and side length `side`.

    Lengths are fractions of the image's width, so a region applies to any scaled copy of the image.
    """

    x: float
    y: float
    side: float
    angle: float = 0.0
    """The rotation in radians. For a face, the angle of the line through the eyes."""
    mean_side_ratio: float = 1.0
    """The mean side length of the detected bounding box, divided by its longer side length."""

    @classmethod
    def from_image_centre(cls, image: Image.Image) -> Self:
        """Return the largest upright square at the centre of `image`."""
        height = image.height / image.width
        return cls(0.5, height / 2, min(1.0, height))

    def scale_by(self, factor: float) -> Self:
        """Return a copy with the same centre, whose side is `factor` times as long."""
        return replace(self, side=self.side * factor)

    def crop_image(self, image: Image.Image, size: int, *, interpolate: bool = True) -> Image.Image:
        """Return this region of `image`, resampled to `size` × `size` pixels.

        Pass `interpolate=False` for a depth map, whose values must not be blended with its holes.
        """
        supersampling, coefficients = self.get_sampling_grid(image.width, size, interpolate)
        supersampled = image.transform(
            (size * supersampling,) * 2,
            Image.Transform.AFFINE,
            coefficients,
            Image.Resampling.BILINEAR if interpolate else Image.Resampling.NEAREST,
        )
        return supersampled.reduce(supersampling)

    def get_sampling_grid(
        self, image_width: int, size: int, antialias: bool = True
    ) -> SamplingGrid:
        # An affine transform does not antialias, so supersample and then average.
        supersampling = max(1, round(self.side * image_width / size)) if antialias else 1
        sample_count = size * supersampling
        step = self.side * image_width / sample_count
        step_cos = step * math.cos(self.angle)
        step_sin = step * math.sin(self.angle)
        left = self.x * image_width - (step_cos - step_sin) * sample_count / 2
        top = self.y * image_width - (step_sin + step_cos) * sample_count / 2
        return SamplingGrid(supersampling, (step_cos, -step_sin, left, step_sin, step_cos, top))

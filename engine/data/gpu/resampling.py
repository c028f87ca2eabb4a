"""Crops rotated regions from a batch of images of any sizes, with Pillow's arithmetic."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from engine.pipeline.crop_region import CropRegion

_SAMPLES_PER_BATCH = 2**22


class ImageBatch:
    def __init__(self, images: Sequence[Tensor]) -> None:
        """`images` are uint8 RGB with shape (3, height, width), on one device."""
        self._pixels = torch.cat([image.reshape(3, -1) for image in images], 1)
        heights, self._widths = np.array([image.shape[1:] for image in images]).T
        pixel_counts = self._widths * heights
        self._layouts = np.stack([pixel_counts.cumsum() - pixel_counts, self._widths, heights])

    def crop_regions(self, regions: Sequence[CropRegion], size: int) -> Tensor:
        """Return `CropRegion.crop_image` of one region in each image, as uint8 NCHW."""
        grids = [
            region.get_sampling_grid(width, size)
            for region, width in zip(regions, self._widths.tolist(), strict=True)
        ]
        factors, coefficients = map(np.array, zip(*grids, strict=True))
        crops = self._pixels.new_empty((len(regions), 3, size, size))
        for factor in np.unique(factors).tolist():
            factor_indices = np.flatnonzero(factors == factor)
            batch_size = max(1, _SAMPLES_PER_BATCH // (size * factor) ** 2)
            for start in range(0, len(factor_indices), batch_size):
                indices = factor_indices[start : start + batch_size]
                samples = self._sample_bilinearly(indices, coefficients[indices], size * factor)
                sums = samples.reshape(3, -1, size, factor, size, factor).sum((3, 5))
                means = (sums / factor**2 + 0.5).to(torch.uint8)
                crops[torch.as_tensor(indices, device=crops.device)] = means.transpose(0, 1)
        return crops

    def _sample_bilinearly(
        self, indices: np.ndarray, coefficients: np.ndarray, size: int
    ) -> Tensor:
        """Return whole float32 values with shape (3, image, size, size). Outside an image is 0."""
        device = self._pixels.device
        start, width, height = torch.as_tensor(self._layouts[:, indices, None, None], device=device)
        matrices = torch.as_tensor(coefficients, dtype=torch.float32, device=device)
        centres = torch.arange(size, device=device) + 0.5
        x, y = (
            column_step * centres + row_step * centres[:, None] + origin
            for column_step, row_step, origin in matrices.T.reshape(2, 3, -1, 1, 1)
        )
        is_inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        left, right, x_weight = _find_neighbours(x, width)
        top, bottom, y_weight = _find_neighbours(y, height)
        upper_values, lower_values = (
            torch.lerp(
                self._pixels[:, row_start + left].float(),
                self._pixels[:, row_start + right].float(),
                x_weight,
            )
            for row_start in (start + top * width, start + bottom * width)
        )
        return torch.lerp(upper_values, lower_values, y_weight).floor_() * is_inside


def _find_neighbours(coordinates: Tensor, length: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the pixels before and after each coordinate, and the weight of the latter."""
    positions = coordinates - 0.5
    before = positions.floor()
    first, second = (
        torch.minimum(pixel.clamp(min=0).long(), length - 1) for pixel in (before, before + 1)
    )
    return first, second, positions - before

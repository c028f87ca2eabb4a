"""The reference augmentation. Geometry applies to all channels, and lighting only to RGB."""

import torch
from torch import Tensor
from torch.nn import functional

RANDOM_VALUES_PER_IMAGE = 7
"""Flip, rotation, zoom, horizontal shift, vertical shift, brightness and contrast."""
MAX_ROTATION_RADIANS = 0.12
MAX_ZOOM = 0.08
MAX_SHIFT = 0.08
MAX_BRIGHTNESS = 0.15
MAX_CONTRAST = 0.15
_MAX_PIXEL_SHIFT_FRACTION = 1 / 16


def restrict_to_pixel_shifts(random_values: Tensor, size: int) -> Tensor:
    """Return values that only flip an image of side `size`, and shift it by whole pixels.

    Any other warp interpolates, so that a small training image is blurrier than a test image.
    """
    max_pixel_count = round(_MAX_PIXEL_SHIFT_FRACTION * size)
    pixel_counts = (random_values[:, 3:5] * (max_pixel_count + 0.5)).round()
    values = torch.zeros_like(random_values)
    values[:, 0] = random_values[:, 0]
    values[:, 3:5] = pixel_counts.clamp(-max_pixel_count, max_pixel_count) * 2 / (MAX_SHIFT * size)
    return values


def augment_images(images: Tensor, random_values: Tensor, flip_only: bool) -> Tensor:
    """Convert uint8 NCHW `images` to augmented float32, with one row of `random_values` each.

    `random_values` are uniform in -1..1.
    """
    flip, rotation, zoom, x_shift, y_shift, brightness, contrast = random_values.T[..., None, None]
    if flip_only:
        return torch.where(flip[:, None] < 0, images.flip(3), images).float()

    size = images.shape[-1]
    scale = 1 + MAX_ZOOM * zoom
    centres = torch.linspace(1 / size - 1, 1 - 1 / size, size, device=images.device)
    x = torch.where(flip < 0, -centres, centres)
    y = centres[:, None]
    cos = scale * torch.cos(MAX_ROTATION_RADIANS * rotation)
    sin = scale * torch.sin(MAX_ROTATION_RADIANS * rotation)
    source_x = cos * x + (MAX_SHIFT * x_shift - sin * y)
    source_y = sin * x + (MAX_SHIFT * y_shift + cos * y)
    grid = torch.stack((source_x, source_y), 1).permute(0, 2, 3, 1)
    warped = functional.grid_sample(
        images.float(), grid, padding_mode="border", align_corners=False
    )

    gain = 1 + MAX_BRIGHTNESS * brightness[:, None]
    slope = 1 + MAX_CONTRAST * contrast[:, None]
    warped[:, :3].mul_(gain * slope).add_(128 * gain * (1 - slope)).clamp_(0, 255)
    return warped

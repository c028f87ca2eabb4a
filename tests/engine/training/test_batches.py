"""The augmentation that a batch's random values select."""

import pytest
import torch

from engine.kernels.augmentation import (
    RANDOM_VALUES_PER_IMAGE,
    augment_images,
    restrict_to_pixel_shifts,
)

each_kind = pytest.mark.parametrize("is_flip_only", [True, False])


@pytest.fixture
def images():
    """Images whose four channels are equal."""
    return torch.randint(256, (8, 1, 32, 32), dtype=torch.uint8).expand(-1, 4, -1, -1)


@each_kind
def test_colour_and_depth_get_same_geometric_transform(images, is_flip_only):
    random_values = torch.linspace(-1, 1, 8)[:, None].repeat(1, RANDOM_VALUES_PER_IMAGE)
    random_values[:, -2:] = 0  # no change of brightness or contrast
    augmented = augment_images(images, random_values, is_flip_only)
    torch.testing.assert_close(augmented[:, 0], augmented[:, 3])


@each_kind
def test_negative_first_value_flips_horizontally(images, is_flip_only):
    random_values = torch.zeros(8, RANDOM_VALUES_PER_IMAGE)
    random_values[:, 0] = -1
    augmented = augment_images(images, random_values, is_flip_only)
    torch.testing.assert_close(augmented, images.flip(3).float())


def test_pixel_shifts_copy_pixels_at_each_offset_up_to_a_sixteenth_of_the_side(images):
    random_values = torch.full((8, RANDOM_VALUES_PER_IMAGE), 0.9)
    random_values[:, 3] = torch.linspace(-1, 1, 8)
    augmented = augment_images(images, restrict_to_pixel_shifts(random_values, 32), False)
    for image, shifted, offset in zip(images, augmented, [-2, -2, -1, 0, 0, 1, 2, 2], strict=True):
        expected = image[:, 4:, 2 + offset : 30 + offset].float()
        torch.testing.assert_close(shifted[:, 2:30, 2:30], expected, rtol=0, atol=0.01)

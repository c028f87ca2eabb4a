"""Extracts glimpses: nested crops at a fixation, which are all resized to the same size."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from engine.models.heads.costs import CROP_FRACTIONS, GLIMPSE_SIZE


class GlimpseExtractor(nn.Module):
    def __init__(self, image_size: int) -> None:
        super().__init__()
        self._image_size = image_size
        # Resizing is a linear map. The ONNX graph applies the same matrices.
        for index, fraction in enumerate(CROP_FRACTIONS):
            crop_size = round(fraction * image_size)
            identity = torch.eye(crop_size)[None, None]
            resize_matrix = functional.interpolate(
                identity, (crop_size, GLIMPSE_SIZE), mode="bilinear", antialias=True
            )
            self.register_buffer(f"resize_matrix{index}", resize_matrix[0, 0], persistent=False)

    def forward(self, images: Tensor, coordinates: Tensor) -> Tensor:
        """Return one glimpse for each image and fixation, in row-major order.

        `coordinates` has the shape (image, fixation, 2), for x and y in 0..1. A glimpse's channels
        are ordered by image channel, and then from the widest crop to the narrowest.
        """
        if images.shape[-1] != self._image_size:  # a teacher gets the student's image size
            images = functional.interpolate(images, self._image_size, mode="bilinear")
        pixels = images.permute(0, 2, 3, 1)
        image_indices = torch.arange(images.shape[0], device=images.device)[:, None, None, None]
        resized_crops = []
        for resize_matrix in self.buffers():
            crop_size = len(resize_matrix)
            corners = (coordinates * (self._image_size - crop_size)).round().long()
            offsets = torch.arange(crop_size, device=images.device)
            columns, rows = (corners[..., None] + offsets).unbind(2)
            crops = pixels[image_indices, rows[..., None], columns[..., None, :]]
            crops = crops.flatten(0, 1).permute(0, 3, 1, 2)
            resized_crops.append(resize_matrix.T @ (crops @ resize_matrix))
        return torch.stack(resized_crops, 2).flatten(1, 2)

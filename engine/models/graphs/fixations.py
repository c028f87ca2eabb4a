"""The graph of `FixationNetwork.extract_features`.

Coordinates have the shape (image, fixation, 2). If all images share them, the first axis is 1.
"""

import numpy as np
from PIL import Image

from engine.common.onnx_graph import INPUT_NAME, Operand
from engine.models.graphs.backbone import add_backbone
from engine.models.graphs.layers import LayerBuilder, Section
from engine.models.heads.costs import CROP_FRACTIONS, GLIMPSE_SIZE
from engine.models.spec import ModelSpec


def add_fixation_features(builder: LayerBuilder, spec: ModelSpec, coordinates: Operand) -> str:
    """Return the backbone's output, with one row for each image and fixation."""
    if spec.view == "whole":
        return add_backbone(builder, spec, INPUT_NAME)
    images = builder.add_node("Unsqueeze", INPUT_NAME, np.array([1]))
    crops = [
        _add_resized_crops(builder, images, spec.size, coordinates, round(fraction * spec.size))
        for fraction in CROP_FRACTIONS
    ]
    glimpse_shape = (spec.channel_count * spec.crop_count, GLIMPSE_SIZE, GLIMPSE_SIZE)
    glimpses = builder.add_reshape(builder.add_node("Concat", *crops, axis=3), -1, *glimpse_shape)
    return add_backbone(builder, spec, glimpses)


def _add_resized_crops(
    builder: LayerBuilder, images: str, image_size: int, coordinates: Operand, crop_size: int
) -> str:
    """Crop and resize with one matrix for each axis, which is zero outside the crop.

    The result has the shape (image, fixation, channel, `GLIMPSE_SIZE`, `GLIMPSE_SIZE`).
    """
    max_corner = image_size - crop_size
    with builder.enter_section(Section.FLOAT32):
        corners = builder.add_node("Mul", coordinates, np.array(max_corner, np.float32))
        corners = builder.add_node("Cast", builder.add_node("Round", corners), to=builder.INT64)
    corners = builder.add_reshape(corners, 0, 0, 2, 1, 1)
    row_indices = builder.add_node("Sub", np.arange(image_size) + max_corner, corners)
    padded_matrix = np.pad(_create_resize_matrix(crop_size), ((max_corner, max_corner), (0, 0)))
    matrix_name = builder.add_constant(padded_matrix, f"resize_matrix{crop_size}")
    matrices = builder.add_node("Gather", matrix_name, row_indices)
    x_matrices = builder.add_node("Gather", matrices, np.array(0), axis=2)
    y_matrices = builder.add_node("Gather", matrices, np.array(1), axis=2)
    y_matrices = builder.add_node("Transpose", y_matrices, perm=(0, 1, 2, 4, 3))
    return builder.add_node("MatMul", y_matrices, builder.add_node("MatMul", images, x_matrices))


def _create_resize_matrix(crop_size: int) -> np.ndarray:
    """Return the antialiased bilinear resampling from `crop_size` to `GLIMPSE_SIZE` values."""
    identity = Image.fromarray(np.eye(crop_size, dtype=np.float32))
    return np.asarray(identity.resize((GLIMPSE_SIZE, crop_size), Image.Resampling.BILINEAR))

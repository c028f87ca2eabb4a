"""Produces depth maps: a z-buffer for triangle meshes, and the conversion to uint8."""

from typing import NamedTuple

import numpy as np

EDGE_TOLERANCE = 1e-6


class Mesh(NamedTuple):
    vertices: np.ndarray
    """Rows of (x, y, z), in face box sides. The origin of x and y is the centre of the box."""
    triangles: np.ndarray
    """Rows of three vertex indices."""


def rasterise_mesh(vertices: np.ndarray, triangles: np.ndarray, size: int) -> np.ndarray:
    """Return the distance to the nearest surface at each pixel centre, or infinity if none.

    The rows of `vertices` are (x, y, distance), with x and y in pixels. The rows of `triangles`
    are vertex indices. The result has shape (`size`, `size`).
    """
    # Contiguous arrays with shape (corner, triangle) make every later operation a fast one.
    corner_x, corner_y, corner_z = (vertices - (0.5, 0.5, 0)).T.take(triangles.T, axis=1)
    edges_x = corner_x[1:] - corner_x[0]
    edges_y = corner_y[1:] - corner_y[0]
    edges_z = corner_z[1:] - corner_z[0]
    determinants = edges_x[0] * edges_y[1] - edges_y[0] * edges_x[1]
    left, widths = _get_pixel_ranges(corner_x, size)
    top, heights = _get_pixel_ranges(corner_y, size)
    heights[determinants == 0] = 0

    # A fragment is one pixel in one triangle's bounding box. From here, arrays are per fragment.
    row_widths = widths.repeat(heights)
    x = _concatenate_ranges(left.repeat(heights), row_widths)
    y = _concatenate_ranges(top, heights).repeat(row_widths)
    fragment_counts = widths * heights
    edge1_x, edge2_x = edges_x.repeat(fragment_counts, axis=1)
    edge1_y, edge2_y = edges_y.repeat(fragment_counts, axis=1)
    determinants = determinants.repeat(fragment_counts)

    # The barycentric weights of the second and the third corner.
    dx = x - corner_x[0].repeat(fragment_counts)
    dy = y - corner_y[0].repeat(fragment_counts)
    weight1 = (dx * edge2_y - dy * edge2_x) / determinants
    weight2 = (dy * edge1_x - dx * edge1_y) / determinants
    is_inside = np.minimum(np.minimum(weight1, weight2), 1 - weight1 - weight2) > -EDGE_TOLERANCE
    edge1_z, edge2_z = edges_z.repeat(fragment_counts, axis=1)
    distances = corner_z[0].repeat(fragment_counts) + weight1 * edge1_z + weight2 * edge2_z

    z_buffer = np.full(size * size, np.inf)
    inside_indices = np.flatnonzero(is_inside)
    np.minimum.at(z_buffer, (y * size + x)[inside_indices], distances[inside_indices])
    return z_buffer.reshape(size, size)


def _get_pixel_ranges(coordinates: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first pixel and the pixel count that each triangle covers on one axis."""
    first_pixels = np.ceil(coordinates.min(0)).clip(0, size).astype(int)
    last_pixels = np.floor(coordinates.max(0)).clip(-1, size - 1).astype(int)
    return first_pixels, np.maximum(last_pixels - first_pixels + 1, 0)


def _concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    offsets = lengths.cumsum() - lengths
    return np.arange(lengths.sum()) + (starts - offsets).repeat(lengths)


def quantise_depth(values: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Return `values` as uint8, clipped to 1..255, with 0 wherever `is_valid` is false."""
    return np.where(is_valid, values.clip(1, 255), 0).round().astype(np.uint8)

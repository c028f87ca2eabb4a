"""Estimates depth from one image by rasterising PRNet's position map (Feng et al., 2018)."""

import functools

import numpy as np
from PIL import Image

from ..crop_region import CropRegion
from ..model_names import PRNET_FILE
from ..networks import ModelReader, load_onnx_network
from .raster import Mesh, quantise_depth, rasterise_mesh

POSITION_MAP_SIZE = 256
# The input crop's side divided by the mean side of the face box.
INPUT_MARGIN = 1.6
# The output range 0..1 spans this many sides of the input crop.
OUTPUT_RANGE = 1.1
# In face box sides. Valid triangles are about a pixel wide; far wider ones are outliers, and slow
# to rasterise.
MAX_TRIANGLE_WIDTH = 0.04


class PRNet:
    def __init__(self, read_model: ModelReader) -> None:
        self._get_network = functools.cache(lambda: load_onnx_network(read_model(PRNET_FILE)))

    def estimate_mesh(self, image: Image.Image, region: CropRegion) -> Mesh:
        """Return the mesh of the face in `region`. Its z is the height towards the camera."""
        margin = INPUT_MARGIN * region.mean_side_ratio
        crop = region.scale_by(margin).crop_image(image, POSITION_MAP_SIZE)
        inputs = np.asarray(crop, np.float32).transpose(2, 0, 1)[None] / 255
        (position_map,), triangles = self._get_network()(inputs)
        positions = position_map.reshape(3, -1).T
        return Mesh((positions * OUTPUT_RANGE - (0.5, 0.5, 0)) * margin, triangles)

    @staticmethod
    def render_depth(mesh: Mesh, size: int, margin: float) -> np.ndarray:
        """Return the depth map, `size` pixels wide, of a crop `margin` face box sides wide."""
        vertices = mesh.vertices
        triangle_widths = np.ptp(vertices[mesh.triangles, :2], axis=1).max(1)
        triangles = mesh.triangles[triangle_widths < MAX_TRIANGLE_WIDTH]
        # The rasteriser takes distances, which are negated heights.
        pixel_vertices = vertices * (size / margin, size / margin, -1) + (size / 2, size / 2, 0)
        heights = -rasterise_mesh(pixel_vertices, triangles, size)
        min_height = vertices[:, 2].min()
        height_range = max(vertices[mesh.triangles, 2].max() - min_height, 1e-9)
        return quantise_depth(255 * (heights - min_height) / height_range, np.isfinite(heights))

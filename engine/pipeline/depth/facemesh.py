"""Estimates depth from one image by rasterising the 468 vertices of MediaPipe Face Mesh."""

import functools

import numpy as np
from PIL import Image

from ..crop_region import CropRegion
from ..model_names import FACEMESH_FILE
from ..networks import ModelReader, load_onnx_network
from .raster import Mesh, quantise_depth, rasterise_mesh

INPUT_SIZE = 192
# The input crop's side divided by the face box's side.
INPUT_MARGIN = 1.4
# The distance behind the nose tip, in face box sides, that maps to the farthest depth value.
DEPTH_RANGE = 0.75


class FaceMesh:
    def __init__(self, read_model: ModelReader) -> None:
        self._get_network = functools.cache(lambda: load_onnx_network(read_model(FACEMESH_FILE)))

    def estimate_mesh(self, image: Image.Image, region: CropRegion) -> Mesh:
        """Return the mesh of the face in `region`. Its z is the distance from the camera."""
        crop = region.scale_by(INPUT_MARGIN).crop_image(image, INPUT_SIZE)
        inputs = np.asarray(crop).transpose(2, 0, 1)[None].astype(np.float32, order="C") / 255
        (pixel_vertices,), triangles = self._get_network()(inputs)
        return Mesh((pixel_vertices / INPUT_SIZE - (0.5, 0.5, 0)) * INPUT_MARGIN, triangles)

    @staticmethod
    def render_depth(mesh: Mesh, size: int, margin: float) -> np.ndarray:
        """Return the depth map, `size` pixels wide, of a crop `margin` face box sides wide."""
        vertices, triangles = mesh
        pixel_vertices = vertices * (size / margin, size / margin, 1) + (size / 2, size / 2, 0)
        distances = rasterise_mesh(pixel_vertices, triangles, size) - vertices[:, 2].min()
        return quantise_depth(255 * (1 - distances / DEPTH_RANGE), np.isfinite(distances))

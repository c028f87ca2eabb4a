"""The depth estimators of `engine.pipeline.depth`, over a batch of faces."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from engine.data.gpu.resampling import ImageBatch
from engine.data.onnx_interpreter import TorchNetwork
from engine.pipeline.crop_region import CropRegion
from engine.pipeline.crops import CROP_MARGIN
from engine.pipeline.depth import facemesh, prnet
from engine.pipeline.depth.raster import EDGE_TOLERANCE

# Limits the pixels, and also the triangles, that are rasterised at once: to about 1 GB.
_ELEMENTS_PER_BATCH = 2**22


def estimate_facemesh_depth(
    network: TorchNetwork, images: ImageBatch, regions: Sequence[CropRegion], size: int
) -> Tensor:
    """Return the uint8 depth map of the crop of one face in each image."""
    input_regions = [region.scale_by(facemesh.INPUT_MARGIN) for region in regions]
    outputs, triangles = network(images.crop_regions(input_regions, facemesh.INPUT_SIZE) / 255)
    vertices = _convert_to_pixels(outputs / facemesh.INPUT_SIZE, facemesh.INPUT_MARGIN, size)
    depth_maps = []
    for batch in _split_meshes(vertices, triangles, size):
        distances = (
            rasterise_meshes(batch[:, triangles], size) - batch[..., 2].amin(1)[:, None, None]
        )
        depth_maps.append(_quantise_depth(255 * (1 - distances / facemesh.DEPTH_RANGE)))
    return torch.cat(depth_maps)


def estimate_prnet_depth(
    network: TorchNetwork, images: ImageBatch, regions: Sequence[CropRegion], size: int
) -> Tensor:
    """Return the uint8 depth map of the crop of one face in each image."""
    margins = [prnet.INPUT_MARGIN * region.mean_side_ratio for region in regions]
    input_regions = list(map(CropRegion.scale_by, regions, margins))
    outputs, triangles = network(images.crop_regions(input_regions, prnet.POSITION_MAP_SIZE) / 255)
    positions = outputs.flatten(2).transpose(1, 2) * prnet.OUTPUT_RANGE
    margin_tensor = torch.tensor(margins, dtype=torch.float64, device=outputs.device)
    vertices = _convert_to_pixels(positions, margin_tensor[:, None, None], size)
    vertices[..., 2] *= -1  # the rasteriser takes distances, which are negated heights
    depth_maps = []
    for batch in _split_meshes(vertices, triangles, size):
        corners = batch[:, triangles]
        widths = (corners.amax(2) - corners.amin(2))[..., :2].amax(2)
        is_drawn = widths < prnet.MAX_TRIANGLE_WIDTH * size / CROP_MARGIN
        max_distances = batch[..., 2].amax(1)[:, None, None]
        ranges = (max_distances - corners[..., 2].amin((1, 2), keepdim=True)).clamp(min=1e-9)
        distances = rasterise_meshes(corners * is_drawn[..., None, None], size)
        depth_maps.append(_quantise_depth(255 * (max_distances - distances) / ranges))
    return torch.cat(depth_maps)


def rasterise_meshes(corners: Tensor, size: int) -> Tensor:
    """Return `rasterise_mesh` of each mesh. `corners` is float64 (mesh, triangle, corner, xyz)."""
    mesh_count, triangle_count, _, _ = corners.shape
    points = corners.flatten(0, 1) - corners.new_tensor((0.5, 0.5, 0))
    origins = points[:, 0]
    first_edges, second_edges = (points[:, 1:] - origins[:, None]).unbind(1)
    determinants = first_edges[:, 0] * second_edges[:, 1] - first_edges[:, 1] * second_edges[:, 0]
    first_pixels = points[..., :2].amin(1).ceil().clamp(0, size).long()
    last_pixels = points[..., :2].amax(1).floor().clamp(-1, size - 1).long()
    widths, heights = (last_pixels - first_pixels + 1).clamp(min=0).unbind(1)
    fragment_counts = widths * heights * (determinants != 0)

    # A fragment is one pixel in one triangle's bounding box. From here, tensors are per fragment.
    triangles = torch.repeat_interleave(fragment_counts)
    first_fragments = (fragment_counts.cumsum(0) - fragment_counts)[triangles]
    ranks = torch.arange(len(triangles), device=corners.device) - first_fragments
    widths = widths[triangles]
    x = first_pixels[triangles, 0] + ranks % widths
    y = first_pixels[triangles, 1] + ranks // widths
    origin_x, origin_y, origin_z = origins.T[:, triangles]
    edge1_x, edge1_y, edge1_z = first_edges.T[:, triangles]
    edge2_x, edge2_y, edge2_z = second_edges.T[:, triangles]
    determinants = determinants[triangles]

    # The barycentric weights of the second and the third corner.
    dx = x - origin_x
    dy = y - origin_y
    weight1 = (dx * edge2_y - dy * edge2_x) / determinants
    weight2 = (dy * edge1_x - dx * edge1_y) / determinants
    is_inside = weight1.minimum(weight2).minimum(1 - weight1 - weight2) > -EDGE_TOLERANCE
    distances = torch.where(is_inside, origin_z + weight1 * edge1_z + weight2 * edge2_z, math.inf)

    z_buffer = corners.new_full((mesh_count * size * size,), math.inf)
    pixel_indices = (triangles // triangle_count * size + y) * size + x
    return z_buffer.scatter_reduce_(0, pixel_indices, distances, "amin").view(-1, size, size)


def _convert_to_pixels(positions: Tensor, input_margin: float | Tensor, size: int) -> Tensor:
    """Convert fractions of a network's input to x and y in a crop's pixels, and z in box sides."""
    positions = positions.double()
    vertices = (positions - positions.new_tensor((0.5, 0.5, 0))) * input_margin
    vertices[..., :2] = vertices[..., :2] * (size / CROP_MARGIN) + size / 2
    return vertices


def _split_meshes(vertices: Tensor, triangles: Tensor, size: int) -> Sequence[Tensor]:
    return vertices.split(max(1, _ELEMENTS_PER_BATCH // max(size**2, len(triangles))))


def _quantise_depth(values: Tensor) -> Tensor:
    """As `quantise_depth`, with the background given by infinite values."""
    return torch.where(values.isfinite(), values.clamp(1, 255), 0).round().to(torch.uint8)

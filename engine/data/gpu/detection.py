"""MTCNN's cascade over a batch of images. Pixels stay on the device, and boxes on the host.

The geometry is that of `engine.pipeline.mtcnn`. Every array of boxes is sorted by image.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from engine.data.onnx_interpreter import TorchNetwork
from engine.pipeline import mtcnn
from engine.pipeline.boxes import find_overlaps, get_box_sizes
from engine.pipeline.integral_image import clip_boxes, divide_length, divide_ranges
from engine.pipeline.model_names import ONET_FILE, PNET_FILE, RNET_FILE
from engine.pipeline.mtcnn import Detections, PyramidLevel
from engine.pipeline.networks import ModelReader

# Two devices' scores differ by up to a few units in the last place of a float32.
_SCORE_TOLERANCE = 3e-7
_BOXES_PER_BATCH = 4096


class _Boxes(NamedTuple):
    image_indices: np.ndarray
    edges: np.ndarray
    """Rows of (left, top, right, bottom)."""


class _Level(NamedTuple):
    image_index: int
    id: int
    """The position among the levels of all images."""
    geometry: PyramidLevel


class _IntegralImages:
    """The batched form of `IntegralImage`."""

    def __init__(self, pixels: Tensor, sizes: np.ndarray) -> None:
        sums = pixels.cumsum(1, dtype=torch.int32).cumsum(2, dtype=torch.int32)
        self._sums = functional.pad(sums, (0, 0, 1, 0, 1, 0))
        self.sizes = sizes
        self._limits = np.tile(sizes, 2)

    def select_visible_boxes(self, boxes: _Boxes) -> _Boxes:
        is_visible = (get_box_sizes(self._clip_boxes(boxes)) > 0).all(1)
        return _Boxes(boxes.image_indices[is_visible], boxes.edges[is_visible])

    def crop_boxes(self, boxes: _Boxes, size: int) -> Tensor:
        ranges = self._clip_boxes(boxes)
        columns, rows = (np.array(divide_ranges(ranges[:, axis::2], size)) for axis in (0, 1))
        return self.average_cells(boxes.image_indices, columns, rows)

    def average_cells(
        self, image_indices: np.ndarray, columns: np.ndarray, rows: np.ndarray
    ) -> Tensor:
        """Return a network's NCHW input. `columns` and `rows` are (start or end, item, cell)."""
        sums = self._sums
        images = torch.as_tensor(image_indices, device=sums.device)[:, None, None]
        left, right = torch.as_tensor(columns, device=sums.device)[:, :, None]
        top, bottom = torch.as_tensor(rows, device=sums.device)[..., None]
        cell_sums = sums[images, bottom, right] - sums[images, bottom, left]
        cell_sums += sums[images, top, left] - sums[images, top, right]
        areas = (bottom - top) * (right - left)
        return mtcnn.normalize_pixels(cell_sums.permute(0, 3, 1, 2).float() / areas[:, None])

    def _clip_boxes(self, boxes: _Boxes) -> np.ndarray:
        return clip_boxes(boxes.edges, self._limits[boxes.image_indices])


class BatchMtcnn:
    def __init__(self, read_model: ModelReader, device: torch.device) -> None:
        self._pnet, self._rnet, self._onet = (
            TorchNetwork(read_model(name), device) for name in (PNET_FILE, RNET_FILE, ONET_FILE)
        )

    def detect_faces(
        self, pixels: Tensor, sizes: np.ndarray, min_face_size: int
    ) -> dict[int, Detections]:
        """Return the faces by image index. `pixels` is uint8 NHWC, padded right and below.

        `sizes` has each image's (width, height), both above `min_face_size`. An image is omitted if
        it has no face, or if rounding could make the CPU choose another box for one.
        """
        images = _IntegralImages(pixels, sizes)
        _, height, width, _ = pixels.shape
        largest_level = mtcnn.list_pyramid_levels(width, height, min_face_size)[0]
        boxes = self._propose_boxes(images, min_face_size, largest_level)
        if len(boxes.edges):
            boxes = self._refine_boxes(images, boxes)
        return self._create_detections(images, boxes) if len(boxes.edges) else {}

    def _propose_boxes(
        self, images: _IntegralImages, min_face_size: int, largest_level: PyramidLevel
    ) -> _Boxes:
        level_indices = itertools.count()
        levels = [
            _Level(image_index, next(level_indices), geometry)
            for image_index, (width, height) in enumerate(images.sizes.tolist())
            for geometry in mtcnn.list_pyramid_levels(width, height, min_face_size)
        ]
        levels_by_canvas: dict[tuple[int, int], list[_Level]] = {}
        for level in levels:
            canvas_size = _get_canvas_size(level.geometry, largest_level)
            levels_by_canvas.setdefault(canvas_size, []).append(level)
        windows = [self._scan_levels(images, *item) for item in levels_by_canvas.items()]
        level_ids, rows, columns, scores, offsets = map(np.concatenate, zip(*windows, strict=True))
        scales = np.array([level.geometry.scale for level in levels], np.float32)[level_ids]
        image_indices = np.array([level.image_index for level in levels])[level_ids]
        edges = mtcnn.locate_windows(rows, columns, scales)
        kept = suppress_in_groups(edges, scores, level_ids, mtcnn.MAX_OVERLAP_IN_LEVEL).kept
        kept = kept[
            suppress_in_groups(
                edges[kept], scores[kept], image_indices[kept], mtcnn.MAX_OVERLAP
            ).kept
        ]
        edges = mtcnn.apply_pnet_offsets(edges[kept], offsets[kept])
        return images.select_visible_boxes(_Boxes(image_indices[kept], edges))

    def _scan_levels(
        self, images: _IntegralImages, canvas_size: tuple[int, int], levels: list[_Level]
    ) -> tuple[np.ndarray, ...]:
        """Return the level index, row, column, score and offsets of each window with a face."""
        image_indices = np.array([level.image_index for level in levels])
        level_sizes = np.array([(level.geometry.width, level.geometry.height) for level in levels])
        cells = (
            np.stack(
                [
                    _divide_onto_canvas(length, cell_count, canvas_length)
                    for length, cell_count in zip(lengths.tolist(), counts.tolist(), strict=True)
                ],
                axis=1,
            )
            for lengths, counts, canvas_length in zip(
                images.sizes[image_indices].T, level_sizes.T, canvas_size, strict=True
            )
        )
        probabilities, offsets = self._pnet(images.average_cells(image_indices, *cells))
        positions = (probabilities[:, 1] >= mtcnn.MIN_PROPOSAL_SCORE).nonzero()
        outputs = torch.cat([probabilities[:, 1:], offsets], 1).permute(0, 2, 3, 1)
        values = outputs[positions.unbind(1)].cpu().numpy()
        items, rows, columns = positions.cpu().numpy().T
        first_columns, first_rows = ((canvas_size - level_sizes) // mtcnn.PNET_STRIDE)[items].T
        is_inside = (rows >= first_rows) & (columns >= first_columns)
        level_ids = np.array([level.id for level in levels])[items]
        windows = level_ids, rows - first_rows, columns - first_columns, values[:, 0], values[:, 1:]
        return tuple(array[is_inside] for array in windows)

    def _refine_boxes(self, images: _IntegralImages, boxes: _Boxes) -> _Boxes:
        image_indices, edges, scores, offsets = _classify_boxes(
            self._rnet, images, boxes, mtcnn.RNET_INPUT_SIZE
        )
        kept = suppress_in_groups(edges, scores, image_indices, mtcnn.MAX_OVERLAP).kept
        edges = mtcnn.apply_rnet_offsets(edges[kept], offsets[kept])
        return images.select_visible_boxes(_Boxes(image_indices[kept], edges))

    def _create_detections(self, images: _IntegralImages, boxes: _Boxes) -> dict[int, Detections]:
        image_indices, edges, scores, offsets, fractions = _classify_boxes(
            self._onet, images, boxes, mtcnn.ONET_INPUT_SIZE
        )
        edges, landmarks = mtcnn.apply_onet_outputs(edges, offsets, fractions)
        kept, tied = suppress_in_groups(
            edges + mtcnn.INCLUSIVE_EDGES, scores, image_indices, mtcnn.MAX_OVERLAP, is_nested=True
        )
        kept = kept[~np.isin(image_indices[kept], image_indices[tied])]
        groups = np.split(kept, np.flatnonzero(np.diff(image_indices[kept])) + 1)
        return {
            int(image_indices[group[0]]): Detections(edges[group], scores[group], landmarks[group])
            for group in groups
            if len(group)
        }


class Suppression(NamedTuple):
    kept: np.ndarray
    """The indices of the kept boxes, by group and then by descending score."""
    tied: np.ndarray
    """The indices of the kept boxes that suppress another box of almost the same score."""


def suppress_in_groups(
    boxes: np.ndarray,
    scores: np.ndarray,
    group_ids: np.ndarray,
    max_overlap: float,
    *,
    is_nested: bool = False,
) -> Suppression:
    """Apply `suppress_overlaps` to each group, with no loop over the groups."""
    order = np.lexsort((-scores, group_ids))
    positions = np.arange(len(order))
    # Pair each box with every higher-scoring box of its group.
    rival_counts = positions - np.searchsorted(group_ids[order], group_ids[order])
    lower = positions.repeat(rival_counts)
    higher = lower + np.arange(len(lower)) - rival_counts.cumsum().repeat(rival_counts)
    edges = np.ascontiguousarray(boxes[order].T)
    overlaps = find_overlaps(edges.take(higher, 1), edges.take(lower, 1), max_overlap, is_nested)
    higher, lower = higher[overlaps], lower[overlaps]
    # Only a kept box suppresses. The fixed point of that rule is the greedy algorithm's result.
    is_kept = np.ones(len(order), bool)
    while True:
        is_unsuppressed = np.bincount(lower[is_kept[higher]], minlength=len(order)) == 0
        if np.array_equal(is_unsuppressed, is_kept):
            break
        is_kept = is_unsuppressed
    is_tied = is_kept[higher] & (scores[order[higher]] - scores[order[lower]] < _SCORE_TOLERANCE)
    return Suppression(order[is_kept], order[higher[is_tied]])


def _classify_boxes(
    network: TorchNetwork, images: _IntegralImages, boxes: _Boxes, input_size: int
) -> list[np.ndarray]:
    """Return the image indices and edges of the accepted boxes, their scores and other outputs."""
    batch_outputs = []
    for start in range(0, len(boxes.edges), _BOXES_PER_BATCH):
        batch = _Boxes(*(array[start : start + _BOXES_PER_BATCH] for array in boxes))
        batch_outputs.append(network(images.crop_boxes(batch, input_size)))
    probabilities, *outputs = (
        torch.cat(parts).cpu().numpy() for parts in zip(*batch_outputs, strict=True)
    )
    scores = probabilities[:, 1]
    return [values[scores > mtcnn.MIN_SCORE] for values in (*boxes, scores, *outputs)]


def _get_canvas_size(level: PyramidLevel, largest_level: PyramidLevel) -> tuple[int, int]:
    """Return which of four input sizes holds `level`, in its bottom right corner.

    P-Net's pooling then has the same phase, and the same partial last window, as on `level` alone.
    """
    return (
        largest_level.width + (largest_level.width - level.width) % mtcnn.PNET_STRIDE,
        largest_level.height + (largest_level.height - level.height) % mtcnn.PNET_STRIDE,
    )


@functools.cache
def _divide_onto_canvas(length: int, cell_count: int, canvas_length: int) -> np.ndarray:
    """Return the starts and ends of `divide_length`, after padding that repeats the first cell."""
    cells = np.array(divide_length(length, cell_count))
    return np.pad(cells, ((0, 0), (canvas_length - cell_count, 0)), "edge")

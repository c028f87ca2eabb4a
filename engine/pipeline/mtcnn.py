"""MTCNN (Zhang et al., 2016): a cascade of three networks that propose, refine and output faces.

The networks were trained with boxes whose coordinates start at 1 and include both edges. The
cascade keeps that convention, so its results equal those of facenet-pytorch.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from .boxes import expand_to_squares, get_box_sizes, shift_edges, suppress_overlaps
from .integral_image import IntegralImage
from .model_names import ONET_FILE, PNET_FILE, RNET_FILE
from .networks import ModelReader, Network, load_onnx_network

ONET_INPUT_SIZE = 48

_PNET_WINDOW_SIZE = 12
_PNET_WINDOW = np.array([1, 1, _PNET_WINDOW_SIZE, _PNET_WINDOW_SIZE], np.float32)
PNET_STRIDE = 2
RNET_INPUT_SIZE = 24
_PYRAMID_FACTOR = 0.709
MIN_PROPOSAL_SCORE = 0.6
MIN_SCORE = 0.7
MAX_OVERLAP_IN_LEVEL = 0.5
MAX_OVERLAP = 0.7
INCLUSIVE_EDGES = np.array([0, 0, 1, 1], np.float32)
_PATCHES_PER_BATCH = 32


class PyramidLevel(NamedTuple):
    scale: float
    width: int
    height: int


class Detections(NamedTuple):
    """The faces in one image, by descending score. Coordinates are in pixels."""

    boxes: np.ndarray
    """Rows of (left, top, right, bottom). A box can extend beyond the image."""
    scores: np.ndarray
    landmarks: np.ndarray
    """Shape (faces, 5, 2): (x, y) of the eyes, the nose and the mouth's corners, left first."""


_NO_DETECTIONS = Detections(np.zeros((0, 4)), np.zeros(0), np.zeros((0, 5, 2)))


class Mtcnn:
    def __init__(self, read_model: ModelReader) -> None:
        """Load each network through `read_model` when it is first needed."""
        self._get_network = functools.cache(lambda name: load_onnx_network(read_model(name)))

    def detect_faces(self, pixels: np.ndarray, min_face_size: int) -> Detections:
        """Detect the faces in `pixels`, which is uint8 RGB with shape (height, width, 3)."""
        image = IntegralImage(pixels)
        boxes = self._propose_boxes(image, min_face_size)
        if len(boxes):
            boxes = self._refine_boxes(image, boxes)
        return self._create_detections(image, boxes) if len(boxes) else _NO_DETECTIONS

    def locate_landmarks(self, pixels: np.ndarray) -> np.ndarray:
        """Return the landmarks, as fractions of its side, in a face of `ONET_INPUT_SIZE` pixels."""
        inputs = normalize_pixels(pixels.astype(np.float32).transpose(2, 0, 1)[None])
        _, _, landmarks = self._get_network(ONET_FILE)(inputs)
        return landmarks.reshape(2, 5).T

    def _propose_boxes(self, image: IntegralImage, min_face_size: int) -> np.ndarray:
        levels = [
            self._scan_pyramid_level(image, level)
            for level in list_pyramid_levels(image.width, image.height, min_face_size)
        ]
        if not levels:
            return _NO_DETECTIONS.boxes
        rows, columns, scales, scores, offsets = map(np.concatenate, zip(*levels, strict=True))
        boxes = locate_windows(rows, columns, scales)
        indices = suppress_overlaps(boxes, scores, MAX_OVERLAP_IN_LEVEL, group_ids=scales)
        indices = indices[suppress_overlaps(boxes[indices], scores[indices], MAX_OVERLAP)]
        return image.select_visible_boxes(apply_pnet_offsets(boxes[indices], offsets[indices]))

    def _scan_pyramid_level(
        self, image: IntegralImage, level: PyramidLevel
    ) -> tuple[np.ndarray, ...]:
        """Return the rows, columns, scales, scores and edge offsets of the windows with a face."""
        pixels = image.resize(level.width, level.height)
        (probabilities,), (offsets,) = self._get_network(PNET_FILE)(normalize_pixels(pixels))
        rows, columns = np.nonzero(probabilities[1] >= MIN_PROPOSAL_SCORE)
        scales = np.full(len(rows), level.scale, np.float32)
        return rows, columns, scales, probabilities[1, rows, columns], offsets[:, rows, columns].T

    def _refine_boxes(self, image: IntegralImage, boxes: np.ndarray) -> np.ndarray:
        network = self._get_network(RNET_FILE)
        boxes, scores, offsets = _classify_boxes(network, image, boxes, RNET_INPUT_SIZE)
        indices = suppress_overlaps(boxes, scores, MAX_OVERLAP)
        return image.select_visible_boxes(apply_rnet_offsets(boxes[indices], offsets[indices]))

    def _create_detections(self, image: IntegralImage, boxes: np.ndarray) -> Detections:
        network = self._get_network(ONET_FILE)
        boxes, scores, offsets, fractions = _classify_boxes(network, image, boxes, ONET_INPUT_SIZE)
        boxes, landmarks = apply_onet_outputs(boxes, offsets, fractions)
        indices = suppress_overlaps(boxes + INCLUSIVE_EDGES, scores, MAX_OVERLAP, is_nested=True)
        return Detections(boxes[indices], scores[indices], landmarks[indices])


def list_pyramid_levels(width: int, height: int, min_face_size: int) -> list[PyramidLevel]:
    """Return the copies of an image that P-Net scans, largest first."""
    levels = []
    scale = _PNET_WINDOW_SIZE / min_face_size
    while min(width, height) * scale >= _PNET_WINDOW_SIZE:
        levels.append(PyramidLevel(scale, int(width * scale + 1), int(height * scale + 1)))
        scale *= _PYRAMID_FACTOR
    return levels


def locate_windows(rows: np.ndarray, columns: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return the box in the image of each cell of P-Net's output. `scales` is float32."""
    origins = PNET_STRIDE * np.array([columns, rows, columns, rows], np.float32).T
    return np.floor((origins + _PNET_WINDOW) / scales[:, None])


def apply_pnet_offsets(boxes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return expand_to_squares(shift_edges(boxes, offsets, get_box_sizes(boxes)))


def apply_rnet_offsets(boxes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return expand_to_squares(shift_edges(boxes, offsets, get_box_sizes(boxes) + 1))


def apply_onet_outputs(
    boxes: np.ndarray, offsets: np.ndarray, fractions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the final boxes and their landmarks."""
    sizes = get_box_sizes(boxes) + 1
    fractions = fractions.reshape(-1, 2, 5).transpose(0, 2, 1)
    return shift_edges(boxes, offsets, sizes), fractions * sizes[:, None] + boxes[:, None, :2] - 1


def _classify_boxes(
    network: Network, image: IntegralImage, boxes: np.ndarray, input_size: int
) -> list[np.ndarray]:
    """Return the boxes that `network` accepts, their scores, and its other outputs for them."""
    batch_outputs = [
        network(normalize_pixels(image.crop_boxes(boxes[start:][:_PATCHES_PER_BATCH], input_size)))
        for start in range(0, len(boxes), _PATCHES_PER_BATCH)
    ]
    probabilities, *outputs = map(np.concatenate, zip(*batch_outputs, strict=True))
    scores = probabilities[:, 1]
    return [values[scores > MIN_SCORE] for values in (boxes, scores, *outputs)]


def normalize_pixels(pixels: Any) -> Any:
    """Normalize a float32 array or tensor in place, and return it."""
    pixels -= 127.5
    pixels *= 1 / 128
    return pixels

"""Detects the face of an image's subject, or all faces, with MTCNN."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from .crop_region import CropRegion
from .mtcnn import ONET_INPUT_SIZE, Detections, Mtcnn
from .networks import ModelReader


class DetectedFace(NamedTuple):
    """A face. As in `CropRegion`, lengths are fractions of the image's width."""

    region: CropRegion
    box: np.ndarray
    """The (left, top, right, bottom), which can extend beyond the image."""
    landmarks: np.ndarray
    """The (x, y) of the eyes, the nose and the mouth's corners, left first."""
    score: float
    prominence: float
    """The face's size divided by its distance from the centre of the image."""
    quarter_turns: int = 0
    """The number of anticlockwise quarter turns that make the image upright."""


class _DetectionScale(NamedTuple):
    """The longer side to which an image is downscaled, and the smallest face there, in pixels."""

    max_image_side: int
    min_face_size: int


# In order of cost. A portrait needs only the first scale.
FIRST_SCALE = _DetectionScale(128, 36)
_SUBJECT_SCALES = (FIRST_SCALE, _DetectionScale(256, 40), _DetectionScale(800, 20))
_ALL_FACES_SCALE = _DetectionScale(2048, 20)
# A search at full resolution tests so many windows that MTCNN's own threshold accepts textures.
_MIN_BYSTANDER_SCORE = 0.9
# A face that fills its image is searched for in a padded copy, whose shorter side is scaled first.
_CLOSE_UP_SCALE = _DetectionScale(48, 30)
_CLOSE_UP_PADDING = 24
_MAX_CLOSE_UP_ASPECT_RATIO = 2
_MIN_CLOSE_UP_FRACTION = 0.8
# MTCNN detects a third of sideways and upside-down faces, but almost never with this score.
_UPRIGHT_SCORE = 0.999
_MIN_ROTATED_SCORE = 0.98
# Added to a face's distance from the image's centre, as a fraction of the image's shorter side.
_CENTRE_DISTANCE_OFFSET = 0.1


class FaceDetector:
    def __init__(
        self, read_model: ModelReader, *, is_thorough: bool = False, expects_close_ups: bool = False
    ) -> None:
        """With `is_thorough`, also detect faces that are rotated, or that fill their image."""
        self._mtcnn = Mtcnn(read_model)
        self._is_thorough = is_thorough
        self._scales = (_CLOSE_UP_SCALE, *_SUBJECT_SCALES) if expects_close_ups else _SUBJECT_SCALES

    def detect_subject(self, image: Image.Image) -> DetectedFace | None:
        """Return the most prominent face in `image`, or None if there is no face.

        Each of the four orientations is searched at most once, and the first usually suffices.
        """
        subject, scales = self._search_scales(image, self._scales)
        if not self._is_thorough or (subject and subject.score >= _UPRIGHT_SCORE):
            return subject
        for quarter_turns in (1, 3, 2):
            face, _ = self._search_scales(image.rotate(90 * quarter_turns, expand=True), scales)
            # Halving the doubt keeps an upright face whose rotation scores about the same.
            min_score = max(_MIN_ROTATED_SCORE, (1 + subject.score) / 2 if subject else 0)
            if face and face.score > min_score:
                subject = _rotate_back(face, quarter_turns, image.size)
        return subject

    def detect_all_faces(self, image: Image.Image) -> list[DetectedFace]:
        """Return the result of `detect_subject`, then the other faces by descending prominence."""
        subject = self.detect_subject(image)
        quarter_turns = subject.quarter_turns if subject else 0
        upright_image = image.rotate(90 * quarter_turns, expand=True)
        faces = [
            _rotate_back(face, quarter_turns, image.size)
            for face in self._detect_at_scale(upright_image, _ALL_FACES_SCALE)
            if face.score >= _MIN_BYSTANDER_SCORE
        ]
        if subject is None:
            return faces
        return [subject, *(face for face in faces if not _is_same_face(face, subject))]

    def locate_landmarks(self, image: Image.Image, region: CropRegion) -> np.ndarray:
        """Return the landmarks of the face that fills `region`, as in `DetectedFace`."""
        pixels = np.asarray(region.crop_image(image, ONET_INPUT_SIZE))
        offsets = (self._mtcnn.locate_landmarks(pixels) - 0.5) * region.side
        cos = math.cos(region.angle)
        sin = math.sin(region.angle)
        return offsets @ np.array([[cos, sin], [-sin, cos]]) + (region.x, region.y)

    def _search_scales(
        self, image: Image.Image, scales: Sequence[_DetectionScale]
    ) -> tuple[DetectedFace | None, Sequence[_DetectionScale]]:
        """Return the subject at the first conclusive scale, and the scales up to that one."""
        for scale_count, scale in enumerate(scales, 1):
            faces = self._detect_at_scale(image, scale)
            if not (faces and _is_conclusive(faces[0], image.size, scale)):
                continue
            fills_image = _fills_image(faces[0], image.size)
            if self._is_thorough and fills_image and _CLOSE_UP_SCALE not in scales:
                # The image's edge distorts the box and the landmarks.
                faces = self._detect_close_up(image) or faces
            return faces[0], scales[:scale_count]
        return None, scales

    def _detect_close_up(self, image: Image.Image) -> list[DetectedFace]:
        if max(image.size) > _MAX_CLOSE_UP_ASPECT_RATIO * min(image.size):
            return []
        factor = _CLOSE_UP_SCALE.max_image_side / min(image.size)
        size = (round(image.width * factor), round(image.height * factor))
        pixels = np.asarray(image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2))
        padding = ((_CLOSE_UP_PADDING,) * 2,) * 2 + ((0, 0),)
        padded_pixels = np.pad(pixels, padding, constant_values=int(pixels.mean()))
        boxes, scores, landmarks = self._mtcnn.detect_faces(
            padded_pixels, _CLOSE_UP_SCALE.min_face_size
        )
        detections = Detections(boxes - _CLOSE_UP_PADDING, scores, landmarks - _CLOSE_UP_PADDING)
        # A smaller face has too few pixels here for exact landmarks.
        min_side = _CLOSE_UP_SCALE.min_face_size / size[0]
        return [face for face in rank_faces(detections, size) if face.region.side >= min_side]

    def _detect_at_scale(self, image: Image.Image, scale: _DetectionScale) -> list[DetectedFace]:
        if scale == _CLOSE_UP_SCALE:
            return self._detect_close_up(image)
        pixels = downscale_image(image, scale)
        if pixels is None:
            return []
        size = _get_scaled_size(image.size, scale)
        return rank_faces(self._mtcnn.detect_faces(pixels, scale.min_face_size), size)


def downscale_image(image: Image.Image, scale: _DetectionScale) -> np.ndarray | None:
    """Return the pixels that are searched at `scale`, or None if no face fits in them."""
    size = _get_scaled_size(image.size, scale)
    if min(size) <= scale.min_face_size:
        return None
    return np.asarray(image.resize(size, reducing_gap=2))


def select_certain_subject(
    detections: Detections, image_size: tuple[int, int]
) -> DetectedFace | None:
    """Return the subject among the `detections` at `FIRST_SCALE`, if it ends the search.

    It is then the result of `detect_subject`, for a detector that expects no close-ups.
    """
    faces = rank_faces(detections, _get_scaled_size(image_size, FIRST_SCALE))
    if not faces or faces[0].score < _UPRIGHT_SCORE or _fills_image(faces[0], image_size):
        return None
    return faces[0] if _is_conclusive(faces[0], image_size, FIRST_SCALE) else None


def _is_conclusive(face: DetectedFace, image_size: tuple[int, int], scale: _DetectionScale) -> bool:
    """Accept the first scale only if no face too small for it can be more prominent."""
    shorter_side = min(_get_scaled_size(image_size, scale))
    return (
        scale != FIRST_SCALE
        or face.prominence * _CENTRE_DISTANCE_OFFSET * shorter_side >= scale.min_face_size
    )


def _fills_image(face: DetectedFace, image_size: tuple[int, int]) -> bool:
    return face.region.side * image_size[0] > _MIN_CLOSE_UP_FRACTION * min(image_size)


def rank_faces(detections: Detections, image_size: tuple[int, int]) -> list[DetectedFace]:
    """Return the faces that MTCNN detected in an image of `image_size`, most prominent first."""
    faces = [_create_face(*detection, image_size) for detection in zip(*detections, strict=True)]
    return sorted(faces, key=lambda face: -face.prominence)


def _create_face(
    box: np.ndarray, score: float, landmarks: np.ndarray, image_size: tuple[int, int]
) -> DetectedFace:
    image_width, image_height = image_size
    left, top, right, bottom = box.tolist()
    x = (left + right) / 2
    y = (top + bottom) / 2
    longer_side = max(right - left, bottom - top)
    eye_offset_x, eye_offset_y = landmarks[1] - landmarks[0]
    region = CropRegion(
        x / image_width,
        y / image_width,
        side=longer_side / image_width,
        angle=math.atan2(eye_offset_y, eye_offset_x),
        mean_side_ratio=(right - left + bottom - top) / 2 / longer_side,
    )
    centre_distance = math.hypot(x - image_width / 2, y - image_height / 2)
    prominence = longer_side / (centre_distance + _CENTRE_DISTANCE_OFFSET * min(image_size))
    return DetectedFace(
        region, box / image_width, landmarks / image_width, float(score), prominence
    )


def _rotate_back(face: DetectedFace, quarter_turns: int, size: tuple[int, int]) -> DetectedFace:
    """Convert a face in a copy that was turned anticlockwise to one in the image of `size`."""
    if not quarter_turns:
        return face
    rotated_size = np.array(size[::-1] if quarter_turns % 2 else size)
    rotation = np.linalg.matrix_power(np.array([[0, 1], [-1, 0]]), quarter_turns)

    def convert_points(points: np.ndarray) -> np.ndarray:
        offsets = points * rotated_size[0] - rotated_size / 2
        return (offsets @ rotation + np.array(size) / 2) / size[0]

    x, y = convert_points(np.array([face.region.x, face.region.y])).tolist()
    side = face.region.side * int(rotated_size[0]) / size[0]
    angle = face.region.angle + quarter_turns * math.pi / 2
    return face._replace(
        region=replace(face.region, x=x, y=y, side=side, angle=angle),
        box=np.sort(convert_points(face.box.reshape(2, 2)), axis=0).ravel(),
        landmarks=convert_points(face.landmarks),
        quarter_turns=quarter_turns,
    )


def _get_scaled_size(image_size: tuple[int, int], scale: _DetectionScale) -> tuple[int, int]:
    width, height = image_size
    factor = min(1, scale.max_image_side / max(image_size))
    return round(width * factor), round(height * factor)


def _is_same_face(first_face: DetectedFace, second_face: DetectedFace) -> bool:
    """Return whether the centre of the smaller face is in the box of the larger one."""
    smaller_face, larger_face = sorted((first_face, second_face), key=lambda face: face.region.side)
    left, top, right, bottom = larger_face.box
    return bool(left < smaller_face.region.x < right and top < smaller_face.region.y < bottom)

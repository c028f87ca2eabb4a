"""Render synthetic 3D faces with exact depth maps. Identities differ more in shape than in colour.

Test data depends on the exact pixels, and therefore on the order of the random draws.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from engine.pipeline.depth.raster import rasterise_mesh

_VERTICES_PER_SIDE = 26
_CAMERA_DISTANCE_MM = 600
_MM_PER_UNIT = 100
_SCLERA_COLOUR = (0.95, 0.95, 0.95)
_PUPIL_COLOUR = (0.08, 0.06, 0.05)
_LIP_TINT = (0.8, 0.35, 0.4)


@dataclass(frozen=True)
class FaceModel:
    """One identity. A unit of length is about half the height of the head, and y points down."""

    half_width: float
    jaw_taper: float
    nose_depth: float
    nose_half_width: float
    cheek_depth: float
    eye_x: float
    mouth_half_width: float
    hairline_y: float
    skin_colour: np.ndarray
    hair_colour: np.ndarray

    @classmethod
    def create_random(cls, generator: np.random.Generator) -> Self:
        return cls(
            half_width=generator.uniform(0.62, 0.86),
            jaw_taper=generator.uniform(0, 0.35),
            nose_depth=generator.uniform(0.12, 0.38),
            nose_half_width=generator.uniform(0.08, 0.18),
            cheek_depth=generator.uniform(-0.06, 0.12),
            eye_x=generator.uniform(0.22, 0.36),
            mouth_half_width=generator.uniform(0.16, 0.32),
            hairline_y=generator.uniform(-0.75, -0.45),
            skin_colour=np.array([0.92, 0.7, 0.56]) * generator.uniform(0.55, 1),
            hair_colour=np.array([0.6, 0.42, 0.24]) * generator.uniform(0.1, 1),
        )

    def compute_vertices(self) -> np.ndarray:
        """Return a grid over the face as rows of (x, y, z). z points away from the camera."""
        angles = np.linspace(-1.55, 1.55, _VERTICES_PER_SIDE)
        longitude, latitude = np.meshgrid(angles, angles)
        y = np.sin(latitude)
        jaw_scale = 1 - self.jaw_taper * y.clip(0)
        x = np.sin(longitude) * np.cos(latitude) * self.half_width * jaw_scale
        elevation = 0.7 * np.cos(longitude) * np.cos(latitude)
        elevation += self.nose_depth * _compute_gaussian(x, y - 0.12, self.nose_half_width, 0.24)
        elevation += self.cheek_depth * _compute_gaussian(abs(x) - 0.38, y - 0.2, 0.2, 0.2)
        elevation -= 0.09 * _compute_gaussian(abs(x) - self.eye_x, y + 0.2, 0.16, 0.12)
        return np.stack([x, y, -elevation], -1).reshape(-1, 3)

    def compute_albedo(self, x: np.ndarray, y: np.ndarray, mouth_curvature: float) -> np.ndarray:
        """Return the unlit RGB colour, in [0, 1], at the model coordinates `x` and `y`."""
        eye_offset = abs(x) - self.eye_x
        mouth_offset = y - 0.55 + mouth_curvature * x**2
        hair_mask = 1 / (1 + np.exp(40 * (y - self.hairline_y - 0.4 * x**2)))
        eyebrow_mask = _compute_gaussian(eye_offset, y + 0.36, 0.14, 0.035)
        sclera_mask = _compute_gaussian(eye_offset, y + 0.2, 0.12, 0.055)
        pupil_mask = _compute_gaussian(eye_offset, y + 0.2, 0.05, 0.05)
        lip_mask = _compute_gaussian(x, mouth_offset, self.mouth_half_width, 0.06)
        layers = (
            (hair_mask, self.hair_colour),
            (eyebrow_mask, self.hair_colour),
            (sclera_mask, _SCLERA_COLOUR),
            (pupil_mask, _PUPIL_COLOUR),
            (lip_mask, self.skin_colour * _LIP_TINT),
        )
        albedo = self.skin_colour
        for mask, colour in layers:
            opacity = (1.4 * mask).clip(0, 1)[..., None]
            albedo = albedo + opacity * (np.asarray(colour) - albedo)
        return albedo


def render_face(
    model: FaceModel, image_size: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Render `model` with a random pose, expression and illumination.

    Return a uint8 RGB image and a uint16 depth map in millimetres, which is 0 in the background.
    """
    rotation = _create_rotation_matrix(*generator.normal(0, (0.28, 0.16, 0.08)))
    pixels_per_unit = image_size * generator.uniform(0.4, 0.48)
    centre = np.array([*(image_size * generator.normal(0.5, 0.02, 2)), 0])
    vertices = model.compute_vertices() @ rotation.T * pixels_per_unit + centre
    depth = rasterise_mesh(vertices, _create_triangle_indices(), image_size)
    is_face = np.isfinite(depth)
    depth[~is_face] = 0

    rows, columns = np.mgrid[:image_size, :image_size] + 0.5
    model_points = (np.dstack([columns, rows, depth]) - centre) / pixels_per_unit @ rotation
    mouth_curvature = generator.uniform(-0.5, 1.5)
    albedo = model.compute_albedo(model_points[..., 0], model_points[..., 1], mouth_curvature)
    shading = _compute_shading(depth, light_direction=np.array([*generator.normal(0, 0.6, 2), -1]))
    exposure = generator.uniform(0.75, 1.15)
    background = generator.uniform(0.15, 0.7) + generator.normal(0, 0.05, 3)
    image = np.where(is_face[..., None], albedo * shading[..., None] * exposure, background)
    white_balance = generator.normal(1, 0.04, 3)
    sensor_noise = generator.normal(0, 0.02, image.shape)
    image = image * white_balance + sensor_noise

    depth_mm = np.where(is_face, _CAMERA_DISTANCE_MM + depth / pixels_per_unit * _MM_PER_UNIT, 0)
    return (255 * image.clip(0, 1)).astype(np.uint8), depth_mm.round().astype(np.uint16)


def _compute_shading(depth: np.ndarray, light_direction: np.ndarray) -> np.ndarray:
    """Return the ambient plus Lambertian intensity of each pixel of the depth map."""
    slope_y, slope_x = np.gradient(depth)
    normals = np.dstack([slope_x, slope_y, -np.ones_like(depth)])
    normal_lengths = np.linalg.norm(normals, axis=2)
    cosines = normals @ light_direction / normal_lengths / np.linalg.norm(light_direction)
    return 0.35 + 0.7 * cosines.clip(0)


def _compute_gaussian(x: np.ndarray, y: np.ndarray, radius_x: float, radius_y: float) -> np.ndarray:
    return np.exp(-((x / radius_x) ** 2) - (y / radius_y) ** 2)


def _create_rotation_matrix(yaw: float, pitch: float, roll: float) -> np.ndarray:
    rotation = np.eye(3)
    for axes, angle in (([0, 2], yaw), ([1, 2], pitch), ([0, 1], roll)):
        cosine = np.cos(angle)
        sine = np.sin(angle)
        plane_rotation = np.eye(3)
        plane_rotation[np.ix_(axes, axes)] = [[cosine, -sine], [sine, cosine]]
        rotation = plane_rotation @ rotation
    return rotation


def _create_triangle_indices() -> np.ndarray:
    """Return the vertex indices of two triangles for each square of the vertex grid."""
    stride = _VERTICES_PER_SIDE
    top_left = np.arange(stride**2).reshape(stride, stride)[:-1, :-1].reshape(-1, 1)
    upper_triangles = top_left + np.array([0, 1, stride])
    lower_triangles = top_left + np.array([1, stride + 1, stride])
    return np.concatenate([upper_triangles, lower_triangles])

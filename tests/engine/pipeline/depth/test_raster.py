import numpy as np
import pytest

from engine.pipeline.depth.raster import rasterise_mesh


@pytest.fixture(scope="module")
def distances():
    """The z-buffer of a sloped, a level and a degenerate triangle."""
    sloped_vertices = [[0, 0, 0], [8, 0, 8], [0, 8, 0]]
    level_vertices = [[0, 0, 2], [8, 0, 2], [0, 8, 2]]
    triangles = np.array([[0, 1, 2], [5, 4, 3], [0, 0, 1]])
    return rasterise_mesh(np.array(sloped_vertices + level_vertices, float), triangles, size=8)


def test_pixel_has_interpolated_distance_of_nearest_triangle(distances):
    assert distances[0, :4].tolist() == [0.5, 1.5, 2, 2]


def test_uncovered_pixel_has_infinite_distance(distances):
    assert distances[7, 7] == np.inf

"""PRNet's weights are not redistributable, so these tests use its index with random weights."""

import numpy as np
import pytest

from engine.common.errors import UserError
from engine.data.depth.prnet_conversion import convert_prnet_checkpoint
from engine.data.depth.prnet_onnx import convert_prnet
from engine.data.depth.tensorflow_checkpoint import read_index
from engine.pipeline.depth.prnet import PRNet
from engine.pipeline.depth.raster import Mesh
from engine.pipeline.networks import load_onnx_network
from tests.engine.pipeline.image_files import extract_crops, save_images

INDEX_NAME = "256_256_resfcn256_weight.index"
DATA_NAME = "256_256_resfcn256_weight.data-00000-of-00001"


def create_repository(directory, real_data_directory):
    """Create PRNet's directory layout, and return the path of its missing data file."""
    for name, subdirectory in ((INDEX_NAME, "Data/net-data"), ("face_ind.txt", "Data/uv-data")):
        (directory / subdirectory).mkdir(parents=True)
        (directory / subdirectory / name).symlink_to(real_data_directory / "prnet" / name)
    return directory / "Data/net-data" / DATA_NAME


def write_random_weights(data_file):
    generator = np.random.default_rng(0)
    with data_file.open("wb") as file:
        for name, (shape, offset) in read_index(data_file.with_name(INDEX_NAME)).items():
            if "Adam" not in name:
                mean = 1 if name.endswith(("gamma", "variance")) else 0
                deviation = np.prod(shape[:3]) ** -0.5 if len(shape) == 4 else 0.1
                file.seek(offset)
                file.write(np.asarray(generator.normal(mean, deviation, shape), "<f4").tobytes())


@pytest.fixture(scope="module")
def weights(tmp_path_factory, real_data_directory):
    directory = tmp_path_factory.mktemp("prnet")
    write_random_weights(create_repository(directory, real_data_directory))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("XDG_CACHE_HOME", str(directory))
        return convert_prnet_checkpoint(directory).read_bytes()


@pytest.mark.integration
def test_converted_checkpoint_produces_depth_channel(tmp_path, monkeypatch, portrait, weights):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (crop,) = extract_crops(save_images(tmp_path, [portrait]), depth="prnet", depth_model=weights)
    assert crop.pixels.shape == (64, 64, 4)
    assert crop.pixels[..., 3].any()


@pytest.mark.integration
def test_paraboloid_is_rendered_nearest_at_centre_without_holes(weights):
    onnx_model = convert_prnet(weights)
    y, x = np.indices((256, 256)).reshape(2, -1) / 255 - 0.5
    vertices = np.stack([x, y, -(x**2 + y**2)], 1)
    _, triangles = load_onnx_network(onnx_model)(np.zeros((1, 3, 256, 256)))
    depth_map = PRNet.render_depth(Mesh(vertices, triangles), size=64, margin=1.25)
    assert 255 == depth_map[32, 32] > depth_map[32, 46] > depth_map[0, 0] == 0
    assert depth_map[24:40, 24:40].all()


def test_truncated_checkpoint_is_rejected(tmp_path, real_data_directory):
    create_repository(tmp_path, real_data_directory).write_bytes(bytes(1000))
    with pytest.raises(UserError, match=f"{DATA_NAME} is truncated"):
        convert_prnet_checkpoint(tmp_path)

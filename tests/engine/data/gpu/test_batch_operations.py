"""Each batched operation against the CPU pipeline's, on the CPU device and on any GPU."""

import numpy as np
import pytest
import torch
from PIL import Image

from engine.data.depth.prnet_onnx import convert_prnet
from engine.data.gpu.depth import estimate_prnet_depth
from engine.data.gpu.detection import BatchMtcnn, suppress_in_groups
from engine.data.gpu.resampling import ImageBatch
from engine.data.onnx_interpreter import TorchNetwork
from engine.data.pipeline_models import get_model
from engine.pipeline.boxes import suppress_overlaps
from engine.pipeline.crop_region import CropRegion
from engine.pipeline.crops import CROP_MARGIN
from engine.pipeline.depth.prnet import POSITION_MAP_SIZE, PRNet
from engine.pipeline.mtcnn import Mtcnn
from engine.pipeline.networks import load_onnx_network
from tests.engine.pipeline.depth.test_prnet import weights  # noqa: F401 (a fixture)


@pytest.fixture(autouse=True)
def full_precision():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def create_image_batch(images, device):
    return ImageBatch(
        [torch.tensor(np.asarray(image)).permute(2, 0, 1).to(device) for image in images]
    )


@pytest.mark.parametrize("is_nested", [False, True])
def test_suppression_in_groups_equals_greedy_suppression_of_each(is_nested):
    generator = np.random.default_rng(0)
    corners = generator.integers(30, size=(300, 2))
    boxes = np.hstack([corners, corners + generator.integers(5, 30, (300, 2))]).astype(np.float32)
    scores = generator.integers(50, size=300).astype(np.float32)
    group_ids = generator.integers(7, size=300)
    expected = []
    for group_id in range(7):
        indices = np.flatnonzero(group_ids == group_id)
        expected += list(
            indices[suppress_overlaps(boxes[indices], scores[indices], 0.4, is_nested=is_nested)]
        )
    assert (
        list(suppress_in_groups(boxes, scores, group_ids, 0.4, is_nested=is_nested).kept)
        == expected
    )


def test_crops_are_within_one_level_of_pillow(device, portrait):
    images = [portrait, portrait.reduce(3), portrait.crop((0, 0, 300, 90))]
    regions = [
        CropRegion(0.5, 0.4, 0.5, 0.3),
        CropRegion(0.1, 0.9, 0.2),
        CropRegion(0.9, 0.1, 0.4, -2),
    ]
    crops = create_image_batch(images, device).crop_regions(regions, 48).permute(0, 2, 3, 1).cpu()
    for crop, image, region in zip(crops.numpy(), images, regions, strict=True):
        assert np.abs(crop.astype(int) - region.crop_image(image, 48)).max() <= 1


def test_images_of_different_sizes_have_the_detections_of_the_cpu(device, portrait):
    sizes = [(109, 128), (128, 128), (128, 122), (100, 125), (97, 101), (40, 128)]
    images = [np.asarray(portrait.resize(size)) for size in sizes]
    images.append(np.asarray(Image.new("RGB", (64, 64))))
    pixels = torch.zeros((len(images), 128, 128, 3), dtype=torch.uint8)
    for padded_image, image in zip(pixels, images, strict=True):
        padded_image[: image.shape[0], : image.shape[1]] = torch.tensor(image)
    detector = BatchMtcnn(get_model, device)
    detections = detector.detect_faces(pixels.to(device), np.array([*sizes, (64, 64)]), 36)
    assert len(detections) >= 4
    cpu_detector = Mtcnn(get_model)
    for index, faces in detections.items():
        for actual, expected in zip(
            faces, cpu_detector.detect_faces(images[index], 36), strict=True
        ):
            np.testing.assert_allclose(actual, expected, atol=1e-3)
    assert detector.detect_faces(pixels[-1:].to(device), np.array([(64, 64)]), 36) == {}


@pytest.mark.integration
def test_prnet_network_has_the_outputs_of_onnxruntime(device, weights):  # noqa: F811
    model = convert_prnet(weights)
    inputs = torch.rand((1, 3, 256, 256), generator=torch.Generator().manual_seed(0))
    outputs = TorchNetwork(model, device)(inputs.to(device))
    for actual, expected in zip(outputs, load_onnx_network(model)(inputs.numpy()), strict=True):
        np.testing.assert_allclose(actual.cpu(), expected, atol=1e-3)


def test_prnet_depth_is_that_of_the_cpu(device, portrait, monkeypatch):
    y, x = np.indices((POSITION_MAP_SIZE,) * 2, np.float32) / POSITION_MAP_SIZE
    positions = np.stack([x, y, 0.5 - (x - 0.4) ** 2 - (y - 0.5) ** 2])[None]
    positions[0, 0, 128, 128] = 0  # an outlier, whose triangles are not drawn
    corners = (np.arange(70, 180)[:, None] * POSITION_MAP_SIZE + np.arange(70, 180)).reshape(-1, 1)
    triangles = np.vstack([corners + np.array(cell) for cell in ((0, 256, 1), (1, 256, 257))])
    monkeypatch.setattr(
        "engine.pipeline.depth.prnet.load_onnx_network", lambda _: lambda _: (positions, triangles)
    )
    region = CropRegion(0.5, 0.4, 0.4, mean_side_ratio=0.9)
    mesh = PRNet(lambda _: b"").estimate_mesh(portrait, region)
    outputs = [torch.tensor(array, device=device) for array in (positions, triangles)]
    images = create_image_batch([portrait], device)
    [actual] = estimate_prnet_depth(lambda _: outputs, images, [region], 64).cpu().numpy()
    assert actual.any()
    assert np.abs(actual.astype(int) - PRNet.render_depth(mesh, 64, CROP_MARGIN)).max() <= 1

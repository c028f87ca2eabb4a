import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks.reference_mtcnn import ReferenceMtcnn
from engine.common.errors import UserError
from engine.data import mtcnn_onnx
from engine.data.pipeline_models import get_model
from engine.pipeline.model_names import RNET_FILE
from engine.pipeline.mtcnn import Mtcnn


@pytest.mark.parametrize("name", ["pnet", "rnet", "onet"])
def test_weights_equal_result_of_torch_load(name):
    expected = torch.load(mtcnn_onnx.WEIGHTS_DIRECTORY / f"{name}.pt", weights_only=False)
    np.testing.assert_equal(
        mtcnn_onnx.read_weights(name), {key: tensor.numpy() for key, tensor in expected.items()}
    )


def test_weights_with_wrong_digest_are_rejected(tmp_path, monkeypatch):
    weights_directory = shutil.copytree(mtcnn_onnx.WEIGHTS_DIRECTORY, tmp_path / "data")
    with (weights_directory / "rnet.pt").open("ab") as file:
        file.write(b"\0")
    monkeypatch.setattr(mtcnn_onnx, "WEIGHTS_DIRECTORY", weights_directory)
    with pytest.raises(UserError, match=r"rnet\.pt .* digest"):
        mtcnn_onnx.convert_mtcnn_network(RNET_FILE)


@pytest.mark.parametrize("min_face_size", [20, 36])
def test_detections_equal_those_of_facenet_pytorch(portrait, min_face_size):
    image = Image.new("RGB", (251, 143), "grey")
    image.paste(portrait.reduce(3), (-48, -28))  # the box of this face crosses the image's edge
    image.paste(portrait.reduce(4).rotate(12), (120, 5))
    boxes, scores, landmarks = ReferenceMtcnn(min_face_size).detect(image, landmarks=True)
    detections = Mtcnn(get_model).detect_faces(np.asarray(image), min_face_size)
    assert len(boxes) == 2
    for actual, expected in zip(detections, (boxes, scores, landmarks), strict=True):
        np.testing.assert_allclose(actual, expected.astype(float), atol=1e-3)

import numpy as np
import onnx
import pytest
import torch

from engine.models.backbones import BACKBONES
from engine.models.graphs.model import build_onnx_model
from engine.models.heads.definitions import HEADS
from engine.pipeline.networks import load_onnx_network
from tests.engine.models.builders import shrink_transformer
from tests.engine.models.graphs.builders import (
    create_images,
    create_random_network,
    create_spec,
    get_weights,
)


def check_graph_equals_network(spec):
    network = create_random_network(spec)
    content = build_onnx_model(spec, get_weights(network))
    images = create_images(spec, 3)
    with torch.no_grad():
        logits, embeddings = network.compute_logits_and_embeddings(images)
    expected_outputs = (
        [logits, embeddings] if spec.head_definition.requires_labels else [embeddings]
    )
    outputs = load_onnx_network(content)(images.numpy())
    for output, expected in zip(outputs, expected_outputs, strict=True):
        np.testing.assert_allclose(output, expected, atol=2e-4 * expected.abs().max().item())
    model = onnx.load_from_string(content)
    onnx.checker.check_model(model, full_check=True)
    assert [opset.version for opset in model.opset_import] == [17]
    assert "BatchNormalization" not in {node.op_type for node in model.graph.node}


@pytest.mark.parametrize("head", HEADS)
def test_every_head_equals_its_network(monkeypatch, head):
    shrink_transformer(monkeypatch)
    check_graph_equals_network(create_spec(head))


@pytest.mark.parametrize("backbone", BACKBONES)
def test_every_backbone_with_tied_replica_equals_its_network(backbone):
    spec = create_spec(backbone=backbone, width=0.1, resolution=0.7, replica="tied")
    replicas = tuple(spec.get_replicable_positions()[-1:])
    check_graph_equals_network(spec.model_copy(update={"replicas": replicas}))


@pytest.mark.parametrize("input_name", ["rgb", "rgbd"])
def test_linear_probe_of_whole_image_equals_its_network(input_name):
    check_graph_equals_network(create_spec("linear", view="whole", input=input_name))

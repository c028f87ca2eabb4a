import numpy as np
import onnx
import pytest

from engine.export.onnx_export import restrict_interface
from engine.export.precision import convert_to_float16, quantize_to_int8
from engine.export.precision_check import reduce_precision
from engine.models.graphs.model import build_onnx_model
from engine.models.heads.definitions import HEADS
from engine.pipeline.networks import load_onnx_network
from engine.pipeline.recognizer import load_recognition_network
from tests.engine.models.builders import shrink_transformer
from tests.engine.models.graphs.builders import (
    create_images,
    create_random_network,
    create_spec,
    get_weights,
)

SPECS = {head: create_spec(head, fixations=2) for head in HEADS} | {
    "gated": create_spec(backbone="mobilenet_v3_small", width=0.1, changes=("4n1", "9n1"))
}


@pytest.mark.parametrize("spec_name", SPECS)
def test_reduced_precision_keeps_outputs_and_opset(monkeypatch, caplog, spec_name):
    shrink_transformer(monkeypatch)
    spec = SPECS[spec_name]
    content = build_onnx_model(spec, get_weights(create_random_network(spec)))
    images = create_images(spec, 3).numpy()
    expected_embeddings = load_onnx_network(content)(images)[-1]
    reduced_models = {0.999: convert_to_float16(content), 0.9: quantize_to_int8(content, [images])}
    for min_cosine, reduced_content in reduced_models.items():
        file_content = restrict_interface(reduced_content, output_count=1, batch_size=2)
        model = onnx.load_from_string(file_content)
        onnx.checker.check_model(model, full_check=True)
        assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 17)]
        for value in (*model.graph.input, *model.graph.output):
            assert value.type.tensor_type.shape.dim[0].dim_value == 2
        output_names = spec.head_definition.select_output_names(False)
        embeddings = load_recognition_network(file_content, output_names)(images)[-1]
        assert embeddings.dtype == np.float32
        assert (embeddings * expected_embeddings).sum(1).min() > min_cosine
    assert {record.levelname for record in caplog.records} <= {"INFO"}


def test_model_without_labels_is_scored_by_its_embeddings(prepared_data):
    spec = create_spec("contrastive", view="whole", size=prepared_data.preprocessing.size)
    content = build_onnx_model(spec, get_weights(create_random_network(spec)))
    reduced_model = reduce_precision(content, "fp16", spec, prepared_data, "test")
    assert reduced_model.score["accuracy"] == reduced_model.score["fp32_accuracy"] == 100
    assert reduced_model.threshold is None

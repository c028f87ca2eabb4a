import pytest

from engine.models.factory import create_network
from engine.models.graphs.latency import create_placeholder_weights, measure_latencies_ms
from engine.models.spec import ModelSpec

SPEC = ModelSpec(input="rgb+d", width=0.25, size=32, classes=3, head="cosface")


@pytest.mark.parametrize(
    "update",
    [{}, {"backbone": "mobilenet_v3_small", "head": "classifier"}, {"backbone": "resnet18"}],
)
def test_placeholder_weights_have_the_shapes_of_the_network(update):
    spec = SPEC.model_copy(update=update)
    weights = create_placeholder_weights(spec)
    for key, tensor in create_network(spec).state_dict().items():
        assert key.endswith("num_batches_tracked") or weights[key].shape == tensor.shape


def test_latencies_are_scaled_to_the_earlier_result_of_the_reference():
    other_spec = SPEC.model_copy(update={"changes": ("7n1",)})
    latencies_ms = measure_latencies_ms([other_spec], SPEC, reference_ms=1e6)
    assert latencies_ms[SPEC] == 1e6 and 1e3 < latencies_ms[other_spec] < 1e9

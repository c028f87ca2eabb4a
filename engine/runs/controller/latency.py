"""Measure the latencies that a strategy asks for, on the controller's machine."""

from engine.search.decisions import LatenciesMeasured, LatencyRequest
from engine.search.tree import SearchTree


def answer_latency_request(request: LatencyRequest, tree: SearchTree) -> LatenciesMeasured:
    # Imported here, as most searches need neither numpy nor onnxruntime in the controller.
    from engine.models.graphs.latency import measure_latencies_ms

    base_spec = tree.base.spec
    latencies_ms = measure_latencies_ms(request.specs, base_spec, tree.latencies_ms.get(base_spec))
    return LatenciesMeasured(
        latencies_ms=tuple(latencies_ms.items()), max_latency_ms=request.max_latency_ms
    )

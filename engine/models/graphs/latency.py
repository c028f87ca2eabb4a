"""Measures the onnxruntime latency of untrained architectures, on one CPU core."""

import statistics
import time
import timeit
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from engine.models.graphs.model import build_onnx_model
from engine.models.spec import ModelSpec
from engine.pipeline.networks import load_onnx_network

_MIN_PAIR_COUNT = 3
_MAX_PAIR_COUNT = 15
_TIME_LIMIT_MS = 40
# The first call refills the caches that the other network has used.
_CALLS_PER_SAMPLE = 3
_NORM_TENSOR_NAMES = "weight", "bias", "running_mean", "running_var"

type _Shapes = Iterator[tuple[str, tuple[int, ...]]]


def measure_latencies_ms(
    specs: Sequence[ModelSpec], reference_spec: ModelSpec, reference_ms: float | None
) -> dict[ModelSpec, float]:
    """Return the time for one crop of `reference_spec`, and of each of `specs`.

    A shared machine's speed changes by tens of per cent within a second. Each spec is therefore
    timed in alternation with the reference, and the median ratio is multiplied by `reference_ms`,
    which is the reference's earlier result if it has one.
    """
    measure_reference_ms = _create_timer(reference_spec)
    reference_times = [measure_reference_ms() for _ in range(_MIN_PAIR_COUNT)]
    pair_count = int(
        np.clip(_TIME_LIMIT_MS / min(reference_times), _MIN_PAIR_COUNT, _MAX_PAIR_COUNT)
    )
    ratios = {reference_spec: 1.0}
    for spec in specs:
        measure_spec_ms = _create_timer(spec)
        pairs = [(measure_spec_ms(), measure_reference_ms()) for _ in range(pair_count)]
        ratios[spec] = statistics.median(spec_ms / paired_ms for spec_ms, paired_ms in pairs)
        reference_times += [paired_ms for _, paired_ms in pairs]
    reference_ms = reference_ms or min(reference_times)
    return {spec: round(ratio * reference_ms, 3) for spec, ratio in ratios.items()}


def create_placeholder_weights(spec: ModelSpec) -> dict[str, np.ndarray]:
    """Return random weights for a pooled backbone with a head that supports searches.

    Constant weights would be faster than real ones, as onnxruntime shares equal tensors.
    """
    generator = np.random.default_rng(0)
    return {
        key: generator.random(shape, np.float32) / shape[-1] for key, shape in _list_shapes(spec)
    }


def _create_timer(spec: ModelSpec) -> Callable[[], float]:
    network = load_onnx_network(build_onnx_model(spec, create_placeholder_weights(spec)))
    images = np.zeros((1, spec.channel_count, spec.size, spec.size), np.float32)
    timer = timeit.Timer(lambda: network(images), timer=time.thread_time)
    return lambda: 1000 * min(timer.repeat(_CALLS_PER_SAMPLE, number=1))


def _list_shapes(spec: ModelSpec) -> _Shapes:
    for block in spec.get_blocks():
        for index, conv in enumerate(block.all_convs):
            key = f"{block.id.key_prefix}convs.{index}"
            yield from _list_layer_shapes(key, conv.weight_shape)
            yield from _list_norm_shapes(f"{block.id.key_prefix}norms.{index}", conv.out_channels)
            if conv.squeeze_channels:
                channel_counts = conv.squeeze_channels, conv.out_channels
                yield from _list_layer_shapes(f"{key}.squeeze", (*channel_counts, 1, 1))
                yield from _list_layer_shapes(f"{key}.excite", (*channel_counts[::-1], 1, 1))
    yield from _list_layer_shapes("classifier", (spec.classes, spec.feature_count))
    yield from _list_norm_shapes("classifier.norm", spec.feature_count)


def _list_layer_shapes(key: str, weight_shape: tuple[int, ...]) -> _Shapes:
    yield f"{key}.weight", weight_shape
    yield f"{key}.bias", weight_shape[:1]


def _list_norm_shapes(key: str, channel_count: int) -> _Shapes:
    return ((f"{key}.{name}", (channel_count,)) for name in _NORM_TENSOR_NAMES)

"""Measures latencies in onnxruntime, on one CPU core."""

import time
from collections.abc import Callable

import numpy as np

from engine.models.spec import ModelSpec
from engine.pipeline.chip_region import CHIP_SIZE
from engine.pipeline.networks import Network

_MIN_CALL_COUNT = 3
_MAX_CALL_COUNT = 15
_TIME_LIMIT_SECONDS = 0.15


def measure_call_ms(function: Callable[[], object]) -> float:
    """Return the least CPU time of this thread in `function`, which other load affects least."""
    durations_seconds: list[float] = []
    while len(durations_seconds) < _MAX_CALL_COUNT and (
        len(durations_seconds) < _MIN_CALL_COUNT or sum(durations_seconds) < _TIME_LIMIT_SECONDS
    ):
        start_time = time.thread_time()
        function()
        durations_seconds.append(time.thread_time() - start_time)
    return round(1000 * min(durations_seconds), 2)


def measure_network_latency_ms(network: Network, spec: ModelSpec) -> float:
    """Return the time for one crop, or for one whole batch if the batch dimension is fixed."""
    images = np.zeros((1, spec.channel_count, spec.size, spec.size), np.float32)
    return measure_call_ms(lambda: network(images))


def measure_verifier_latency_ms(network: Network) -> float:
    """Return the time for one aligned face."""
    chips = np.zeros((1, 3, CHIP_SIZE, CHIP_SIZE), np.float32)
    return measure_call_ms(lambda: network(chips))

"""The interface through which the pipeline runs a network, and its onnxruntime implementation."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

ModelReader = Callable[[str], bytes]
"""Returns the content of the ONNX file with the given name."""

_ERROR_LOG_SEVERITY = 3


class Network(Protocol):
    def __call__(self, inputs: np.ndarray) -> Sequence[np.ndarray]:
        """Return the outputs, in the graph's order, for a batch of `inputs` of any length."""


class _OnnxNetwork:
    def __init__(self, content: bytes, thread_count: int) -> None:
        # Imported on first use, so that a process can fork workers before onnxruntime has state.
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count
        options.log_severity_level = _ERROR_LOG_SEVERITY
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        (graph_input,) = self._session.get_inputs()
        self._input_name = graph_input.name
        batch_dimension = graph_input.shape[0]
        self._fixed_batch_size = batch_dimension if isinstance(batch_dimension, int) else None

    def __call__(self, inputs: np.ndarray) -> Sequence[np.ndarray]:
        if self._fixed_batch_size is None:
            return self._run_batch(inputs)
        padding_count = -len(inputs) % self._fixed_batch_size
        padded_inputs = np.pad(inputs, [(0, padding_count)] + [(0, 0)] * (inputs.ndim - 1))
        batches = padded_inputs.reshape(-1, self._fixed_batch_size, *inputs.shape[1:])
        outputs = zip(*map(self._run_batch, batches), strict=True)
        return [np.concatenate(output)[: len(inputs)] for output in outputs]

    def _run_batch(self, inputs: np.ndarray) -> Sequence[np.ndarray]:
        return self._session.run(None, {self._input_name: np.ascontiguousarray(inputs, np.float32)})


def load_onnx_network(content: bytes, thread_count: int = 1) -> Network:
    """Load a model that has one float32 input. Its batch dimension can be dynamic or fixed."""
    return _OnnxNetwork(content, thread_count)

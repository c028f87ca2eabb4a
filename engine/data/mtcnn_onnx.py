"""Builds MTCNN's networks in ONNX from the verified weights of facenet-pytorch, without torch.

The package stores the weights in torch's legacy format, which is a sequence of pickles.
"""

import collections
import hashlib
import importlib.metadata
import io
import pickle  # noqa: TID251 (restricted, and only for files with a known digest)
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from engine.common.errors import UserError
from engine.common.onnx_graph import BATCH_AXIS_NAME, INPUT_NAME, GraphBuilder
from engine.pipeline.model_names import ONET_FILE, PNET_FILE, RNET_FILE

# Importing the package would import torch.
WEIGHTS_DIRECTORY = Path(
    str(importlib.metadata.distribution("facenet-pytorch").locate_file("facenet_pytorch/data"))
)
_SHA256 = {
    "pnet": "a2a71925e0b9996a42f63e47efc1ca19043e69558b5c523b978d611dfae49c8f",
    "rnet": "bbb937de72efc9ef83b186c49f5f558467a1d7e3453a8ece0d71a886633f6a86",
    "onet": "165bfbe42940416ccfb977545cf0e976d5bf321f67083ae2aaaa5c764280118d",
}
# The magic number, the protocol version and the system description.
_HEADER_PICKLE_COUNT = 3


class _Architecture(NamedTuple):
    name: str
    input_size: int | None
    """None for a fully convolutional network."""
    pool_sizes: tuple[int, ...]
    """The window of the max pooling after each convolution, or 0 for no pooling."""


_ARCHITECTURES = {
    PNET_FILE: _Architecture("pnet", None, (2, 0, 0)),
    RNET_FILE: _Architecture("rnet", 24, (3, 3, 0)),
    ONET_FILE: _Architecture("onet", 48, (3, 3, 2, 0)),
}
_OUTPUT_NAMES = ("probabilities", "offsets", "landmarks")


def convert_mtcnn_network(file_name: str) -> bytes:
    """Return the ONNX file `file_name`. Raise `UserError` if its weights have the wrong digest."""
    name, input_size, pool_sizes = _ARCHITECTURES[file_name]
    weights = read_weights(name)
    builder = GraphBuilder(name)

    def add_layer(inputs: str, layer_name: str) -> str:
        parameters = (weights[f"{layer_name}.weight"], weights[f"{layer_name}.bias"])
        if layer_name.startswith("conv"):
            return builder.add_node("Conv", inputs, *parameters)
        return builder.add_node("Gemm", inputs, *parameters, transB=1)

    features = INPUT_NAME
    for number, pool_size in enumerate(pool_sizes, 1):
        features = add_layer(features, f"conv{number}")
        features = builder.add_prelu(features, weights[f"prelu{number}.weight"])
        if pool_size:
            window = (pool_size, pool_size)
            features = builder.add_node(
                "MaxPool", features, kernel_shape=window, strides=(2, 2), ceil_mode=1
            )
    number = len(pool_sizes) + 1
    head_name = f"conv{number}"
    if input_size:
        features = builder.add_node("Transpose", features, perm=(0, 3, 2, 1))
        features = add_layer(builder.add_node("Flatten", features), f"dense{number}")
        features = builder.add_node("PRelu", features, weights[f"prelu{number}.weight"])
        head_name = f"dense{number + 1}"
    for number, output_name in enumerate(_OUTPUT_NAMES, 1):
        bias = weights.get(f"{head_name}_{number}.bias")
        if bias is not None:
            output = add_layer(features, f"{head_name}_{number}")
            if output_name == "probabilities":
                output = builder.add_node("Softmax", output, axis=1)
            grid_shape = () if input_size else ("rows", "columns")
            builder.add_output(output_name, output, (BATCH_AXIS_NAME, len(bias), *grid_shape))
    return builder.serialize_model(
        (BATCH_AXIS_NAME, 3, input_size or "height", input_size or "width")
    )


def read_weights(name: str) -> dict[str, np.ndarray]:
    """Return the state dictionary of the network `name`: "pnet", "rnet" or "onet"."""
    path = WEIGHTS_DIRECTORY / f"{name}.pt"
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != _SHA256[name]:
        raise UserError(
            f"The face detector's weights in {path} do not have the expected SHA-256 digest. "
            "Run `pip install --force-reinstall --no-deps facenet-pytorch==2.5.3`."
        )
    file = io.BytesIO(content)
    for _ in range(_HEADER_PICKLE_COUNT):
        _LayoutUnpickler(file).load()
    layouts = _LayoutUnpickler(file).load()
    storage_keys = _LayoutUnpickler(file).load()
    storages = {}
    for key in storage_keys:
        element_count = int.from_bytes(file.read(8), "little")
        storages[key] = file.read(4 * element_count)
    return {
        tensor_name: np.ndarray(
            shape, "<f4", storages[key], 4 * offset, [4 * step for step in strides]
        )
        for tensor_name, (key, offset, shape, strides, *_) in layouts.items()
    }


class _LayoutUnpickler(pickle.Unpickler):
    """Reads each tensor as a tuple of its storage key and layout. Imports no module."""

    def find_class(self, module: str, name: str) -> Any:
        return {
            ("collections", "OrderedDict"): collections.OrderedDict,
            ("torch", "FloatStorage"): None,
            ("torch._utils", "_rebuild_tensor_v2"): lambda *layout: layout,
        }[module, name]

    def persistent_load(self, storage_id: tuple[Any, ...]) -> str:
        return storage_id[2]

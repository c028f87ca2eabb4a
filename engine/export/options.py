"""The choices that determine an export's `model.onnx`."""

from typing import NamedTuple

from engine.settings.schema import ExportPrecision

MAX_BATCH_SIZE = 256


class OnnxOptions(NamedTuple):
    include_embeddings: bool = False
    precision: ExportPrecision = "fp32"
    batch_size: int | None = None
    """None for a dynamic batch dimension."""


DEFAULT_OPTIONS = OnnxOptions()

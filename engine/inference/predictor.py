"""Loads an export of any release into the pipeline's recogniser."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from engine.common.errors import UserError
from engine.pipeline.card import ExportFiles
from engine.pipeline.errors import ExportError
from engine.pipeline.networks import ModelReader, Network, load_onnx_network
from engine.pipeline.recognizer import Recognizer


class Predictor(Recognizer):
    def __init__(self, export_directory: Path, threshold: float | None = None) -> None:
        """Load an export, or raise `UserError`. `threshold` overrides that in its model card."""
        with translate_export_errors():
            files = ExportFiles(export_directory)
            if files.card.get("onnx_outputs"):
                super().__init__(files, threshold)
            else:
                super().__init__(files, threshold, *_load_format_1_models(files))


@contextlib.contextmanager
def translate_export_errors() -> Iterator[None]:
    try:
        yield
    except ExportError as error:
        raise UserError(str(error)) from None


def _load_format_1_models(files: ExportFiles) -> tuple[Network, ModelReader]:
    """Return the models of an export of 0.1.0, whose one ONNX file may have no embeddings."""
    from engine.common.tensor_files import load_arrays
    from engine.data.pipeline_models import get_model
    from engine.inference.model_card import DEPTH_MODEL_FILES, ModelCard
    from engine.models.export_reader import WEIGHTS_FILE
    from engine.models.graphs.model import build_onnx_model

    card = ModelCard.from_export(files.directory)
    weights = load_arrays(files.read_file(WEIGHTS_FILE), files.directory / WEIGHTS_FILE)
    network = load_onnx_network(build_onnx_model(card.spec, weights))
    depth_file_name = DEPTH_MODEL_FILES.get(card.preprocessing.depth)
    depth_model = files.read_file(depth_file_name) if depth_file_name else b""
    return network, lambda name: get_model(name, depth_model)

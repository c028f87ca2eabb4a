"""Supplies the crop pipeline with its ONNX models, which are converted once and then cached."""

import functools
from pathlib import Path

from engine.common.digests import compute_short_digest
from engine.data.model_cache import get_cached_model
from engine.data.store import Preprocessing
from engine.pipeline.crops import CropPipeline
from engine.pipeline.model_names import DEPTH_FILES, DETECTOR_FILES, FACEMESH_FILE, PRNET_FILE


def get_pipeline_models(
    preprocessing: Preprocessing, depth_model: bytes, include_detector: bool = False
) -> dict[str, bytes]:
    """Return the ONNX files that `preprocessing` needs, by name.

    `depth_model` is the content of the file from `fetch_depth_model`. With `include_detector`, the
    detector is included even if `preprocessing` has none, for `CropPipeline.get_landmarks`.
    """
    names = list(DETECTOR_FILES) if include_detector or preprocessing.detect == "mtcnn" else []
    models = {name: get_model(name) for name in names}
    depth_file_name = DEPTH_FILES.get(preprocessing.depth)
    if depth_file_name:
        models[depth_file_name] = get_model(depth_file_name, depth_model)
    return models


def create_crop_pipeline(preprocessing: Preprocessing, depth_model: bytes = b"") -> CropPipeline:
    """Return the pipeline for `preprocessing`. It can be inherited by a fork until it is used."""
    models = get_pipeline_models(preprocessing, depth_model)
    return CropPipeline.from_preprocessing(
        preprocessing.model_dump(), lambda name: models.get(name) or get_model(name)
    )


def get_model(name: str, depth_model: bytes = b"") -> bytes:
    """Return the ONNX file `name`. A depth model is converted from `depth_model`."""
    digest = compute_short_digest(_get_converter_digest() + compute_short_digest(depth_model))
    return get_cached_model(f"{name}-{digest}", lambda: _convert_model(name, depth_model))


@functools.cache
def _get_converter_digest() -> str:
    """Return a digest of the converters' source, which includes the digests of MTCNN's weights."""
    engine_directory = Path(__file__).parents[1]
    files = [*engine_directory.glob("data/**/*_onnx.py"), engine_directory / "common/onnx_graph.py"]
    return compute_short_digest(b"".join(file.read_bytes() for file in sorted(files)))


def _convert_model(name: str, depth_model: bytes) -> bytes:
    # These modules import onnx, which a cached model does not need.
    from engine.data.depth.facemesh_onnx import convert_facemesh
    from engine.data.depth.prnet_onnx import convert_prnet
    from engine.data.mtcnn_onnx import convert_mtcnn_network

    if name == FACEMESH_FILE:
        return convert_facemesh(depth_model)
    if name == PRNET_FILE:
        return convert_prnet(depth_model)
    return convert_mtcnn_network(name)

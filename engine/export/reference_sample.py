"""Runs an export's pipeline on a generated face, for its reference sample and its latency."""

import io
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from engine.data.generated_faces import FaceModel, render_face
from engine.data.store import Preprocessing
from engine.export.file_names import SAMPLE_DIRECTORY
from engine.export.latency import measure_call_ms
from engine.pipeline.chip_region import CHIP_SIZE, fit_chip_region
from engine.pipeline.crop_region import CropRegion
from engine.pipeline.crops import CropPipeline, FaceCrop
from engine.pipeline.networks import Network
from engine.pipeline.recognizer import convert_crops
from engine.pipeline.verifier import compute_templates

_PHOTO_FILE = "photo.png"
# MTCNN detects the face of this seed with a score above 0.99.
_SEED = 3
_FACE_IMAGE_SIZE = 128
_DECIMAL_COUNT = 6


class ExportedNetworks(NamedTuple):
    pipeline: CropPipeline
    recognizer: Network
    output_names: Sequence[str]
    verifier: Network | None


class ReferenceSample(NamedTuple):
    files: dict[str, bytes]
    """The contents by path in the export."""
    pipeline_latency_ms: float


class _StageResults(NamedTuple):
    crop: FaceCrop
    outputs: Sequence[np.ndarray]
    template: np.ndarray | None


def create_reference_sample(
    networks: ExportedNetworks, preprocessing: Preprocessing
) -> ReferenceSample:
    """Return the sample, and the time from its photo's file to the outputs of all networks."""
    files = _render_photo(preprocessing)
    with tempfile.TemporaryDirectory() as directory:
        for name, content in files.items():
            Path(directory, name).write_bytes(content)
        photo_file = Path(directory, _PHOTO_FILE)
        results = _run_stages(networks, photo_file)
        latency_ms = measure_call_ms(lambda: _run_stages(networks, photo_file))
    files |= _serialize_results(networks, results)
    return ReferenceSample(
        {f"{SAMPLE_DIRECTORY}/{name}": content for name, content in files.items()}, latency_ms
    )


def _render_photo(preprocessing: Preprocessing) -> dict[str, bytes]:
    generator = np.random.default_rng(_SEED)
    pixels, distances = render_face(FaceModel.create_random(generator), _FACE_IMAGE_SIZE, generator)
    if preprocessing.detect == "mtcnn":  # a detector expects a scene around the face
        margin = _FACE_IMAGE_SIZE // 2
        scene = np.full((2 * _FACE_IMAGE_SIZE,) * 2 + (3,), pixels[0].mean(0), np.uint8)
        scene[margin:-margin, margin:-margin] = pixels
        pixels = scene
        distances = np.pad(distances, margin)
    files = {_PHOTO_FILE: _encode_png(pixels)}
    if preprocessing.depth == "files":
        files["photo.depth.png"] = _encode_png(distances)
    return files


def _run_stages(networks: ExportedNetworks, photo_file: Path) -> _StageResults:
    (crops,) = networks.pipeline.extract_faces([photo_file])
    assert isinstance(crops, list), crops
    outputs = networks.recognizer(convert_crops(crops[0].pixels[None]))
    template = None
    if networks.verifier:
        (template,) = compute_templates(networks.verifier, networks.pipeline, crops)
    return _StageResults(crops[0], outputs, template)


def _serialize_results(networks: ExportedNetworks, results: _StageResults) -> dict[str, bytes]:
    crop = results.crop
    image_width = crop.image.rgb_image.width
    images = {"crop.png": crop.pixels[..., :3]}
    if crop.pixels.shape[2] > 3:
        images["crop_depth.png"] = crop.pixels[..., 3]
    values: dict[str, object] = {}
    if crop.box:
        values["box"] = crop.box
    if crop.box or networks.verifier:
        values["landmarks"] = _round_values(networks.pipeline.get_landmarks(crop))
    values["crop_region"] = _describe_region(
        crop.chip_region or crop.region.scale_by(crop.margin), image_width
    )
    for name, (output,) in zip(networks.output_names, results.outputs, strict=False):
        values[name] = _round_values(output)
    if results.template is not None:
        chip_region = fit_chip_region(networks.pipeline.get_landmarks(crop), image_width)
        images["chip.png"] = np.asarray(crop.image.crop_to_srgb(chip_region, CHIP_SIZE))
        values["chip_region"] = _describe_region(chip_region, image_width)
        values["template"] = _round_values(results.template)
    entries = ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in values.items())
    files = {name: _encode_png(pixels) for name, pixels in images.items()}
    return files | {"expected.json": f"{{\n{entries}\n}}\n".encode()}


def _describe_region(region: CropRegion, image_width: int) -> dict[str, float]:
    values = np.array([region.x, region.y, region.side, 0]) * image_width + (0, 0, 0, region.angle)
    return dict(zip(("x", "y", "side", "angle"), _round_values(values), strict=True))


def _round_values(values: np.ndarray) -> list[float]:
    return values.astype(float).round(_DECIMAL_COUNT).tolist()


def _encode_png(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "png", compress_level=1)
    return buffer.getvalue()

"""Creates the content of every file of an export, and completes its card."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from engine.common.digests import compute_short_digest
from engine.common.tensor_files import load_arrays
from engine.data.pipeline_models import get_pipeline_models
from engine.data.reference_request import ReferenceRequest
from engine.export.latency import measure_network_latency_ms
from engine.export.onnx_export import create_model_file
from engine.export.options import OnnxOptions
from engine.export.recognition import build_recognition
from engine.export.reference_sample import ExportedNetworks, create_reference_sample
from engine.export.standalone_files import create_standalone_files
from engine.inference.model_card import ModelCard
from engine.models.export_reader import WEIGHTS_FILE
from engine.models.graphs.model import build_onnx_model
from engine.models.spec import ModelSpec
from engine.pipeline.card import GALLERY_FILE, ONNX_FILE, VERIFIER_FILE
from engine.pipeline.crops import CropPipeline
from engine.pipeline.networks import load_onnx_network
from engine.reporting.report_builder import build_report
from engine.reporting.report_files import render_report_files
from engine.reporting.report_schema import DeploymentReport, ReportData
from engine.runs.storage.run_reader import RunReader
from engine.search.candidate import Candidate


class ExportSources(NamedTuple):
    """What was read from the run's directory."""

    reader: RunReader
    model: Candidate
    card: ModelCard
    weights: Mapping[ModelSpec, tuple[bytes, Path]]
    """The content and path of the weights file of each architecture that the report times."""
    depth_model: bytes
    reference_request: ReferenceRequest


class ExportContent(NamedTuple):
    card: ModelCard
    files: dict[str, bytes]
    report: ReportData


def create_export_content(
    sources: ExportSources,
    options: OnnxOptions,
    include_verifier: bool,
    on_notice: Callable[[str], None],
) -> ExportContent:
    """Convert, calibrate and measure the model. Raise `UserError` if it cannot be exported."""
    model = sources.model
    card = sources.card
    data = sources.reader.state.data
    assert data
    weights, weights_file = sources.weights[model.spec]
    model_file = create_model_file(model, load_arrays(weights, weights_file), data, options)
    recognition = build_recognition(
        sources.reference_request, model, card.labels, model_file, include_verifier, on_notice
    )
    has_verifier = recognition.verifier is not None
    pipeline_files = get_pipeline_models(card.preprocessing, sources.depth_model, has_verifier)
    onnx_files = {ONNX_FILE: model_file.content, **pipeline_files}
    if recognition.verifier:
        onnx_files[VERIFIER_FILE] = recognition.verifier
    card = card.model_copy(
        update={
            "threshold": recognition.threshold,
            "onnx_outputs": model_file.output_names,
            "pipeline_files": list(pipeline_files),
            "precision": options.precision,
            "batch_size": options.batch_size,
        }
    )
    networks = ExportedNetworks(
        CropPipeline.from_preprocessing(card.preprocessing.model_dump(), onnx_files.__getitem__),
        model_file.network,
        model_file.output_names,
        recognition.verifier_network,
    )
    sample = create_reference_sample(networks, card.preprocessing)
    deployment: DeploymentReport = {
        "precision": options.precision,
        "batch_size": options.batch_size,
        "model_bytes": len(model_file.content),
        "pipeline_bytes": sum(map(len, onnx_files.values())),
        "latency_ms": measure_network_latency_ms(model_file.network, model.spec),
        "pipeline_latency_ms": sample.pipeline_latency_ms,
        "score": model_file.score,
    }

    @functools.cache
    def measure_latency_ms(spec: ModelSpec) -> float:
        if spec == model.spec:
            return deployment["latency_ms"]
        content = build_onnx_model(spec, load_arrays(*sources.weights[spec]))
        return measure_network_latency_ms(load_onnx_network(content), spec)

    report = build_report(sources.reader, model, measure_latency_ms, recognition.report, deployment)
    files = {WEIGHTS_FILE: weights, **onnx_files}
    if recognition.gallery:
        digests = {name: compute_short_digest(content) for name, content in onnx_files.items()}
        files[GALLERY_FILE] = recognition.gallery.to_bytes(digests)
    files |= render_report_files(report)
    files |= sample.files | create_standalone_files(card, has_verifier)
    return ExportContent(card, files, report)

"""Decides how an export rejects strangers: its verifier, its gallery and its threshold."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from engine.common.errors import UserError
from engine.data import verifier_files
from engine.data.reference_faces import ReferenceFaces
from engine.data.reference_request import ReferenceRequest
from engine.data.store import DatasetStore, Split
from engine.export.calibration import Calibration, create_embedding_gallery
from engine.export.latency import measure_verifier_latency_ms
from engine.export.onnx_export import ModelFile
from engine.inference.centroids import create_gallery
from engine.pipeline.gallery import Gallery
from engine.pipeline.networks import Network, load_onnx_network
from engine.reporting.report_schema import RecognitionReport, VerifierCost
from engine.search.candidate import Candidate

_MAX_NOTICE_COUNT = 5


class Recognition(NamedTuple):
    threshold: float | None
    gallery: Gallery | None = None
    verifier: bytes | None = None
    """The ONNX file to export."""
    report: RecognitionReport | None = None
    verifier_network: Network | None = None


def build_recognition(
    request: ReferenceRequest,
    model: Candidate,
    labels: list[str],
    model_file: ModelFile,
    include_verifier: bool,
    on_notice: Callable[[str], None],
) -> Recognition:
    """Calibrate `model_file`, which is the exported file of `model`.

    A set of other images than faces keeps its threshold from validation, unless it has strangers.
    """
    network = model_file.scoring_network
    is_open_set = request.data.has_faces or bool(request.data.strangers)
    default_threshold = None if is_open_set else model_file.validation_threshold
    if not model.spec.head_definition.requires_labels:
        return Recognition(model_file.validation_threshold)
    if not DatasetStore(request.store_path).contains_dataset(request.dataset_id):
        if is_open_set:
            on_notice(
                f"The prepared data in {request.store_path} is missing, so this export has no "
                "verifier or threshold, and gives only the nearest person. Restore it, and export "
                "again. For a run of this release, `labtui prepare` with its settings does that."
            )
        return Recognition(default_threshold)

    verifier = _get_verifier(request.verifier, include_verifier)
    verifier_network = load_onnx_network(verifier) if verifier else None
    faces = ReferenceFaces(request, verifier_network)
    channel_count = model.spec.channel_count
    if not is_open_set:
        gallery = create_embedding_gallery(faces, network, channel_count, labels)
        return Recognition(default_threshold, gallery)

    # The test photos are scored only for the models that the run itself has scored on them.
    split: Split = "test" if model.test_result else "val"
    calibration = Calibration(faces, network, channel_count, split, request.stranger_rate)
    calibration_count, measurement_count = calibration.count_strangers()
    report: RecognitionReport = {
        "exported": "model",
        "split": split,
        "stranger_rate": request.stranger_rate,
        "calibration_strangers": calibration_count,
        "measured_strangers": measurement_count,
        "rates": [calibration.measure_recognizer()],
        "verifier": None,
    }
    if verifier and verifier_network:
        templates = faces.load_templates("train")
        gallery = create_gallery(labels, templates, faces.get_labels("train"), True)
        verified_rates, baseline_rates = calibration.measure_verifier(gallery)
        report["rates"] += [verified_rates, baseline_rates]
        report["verifier"] = _measure_verifier_cost(verifier, verifier_network)
        _report_known_strangers(calibration.find_known_strangers(gallery), on_notice)
        if include_verifier:
            report["exported"] = "verified"
            return Recognition(
                verified_rates["threshold"], gallery, verifier, report, verifier_network
            )
    gallery = create_embedding_gallery(faces, network, channel_count, labels)
    return Recognition(report["rates"][0]["threshold"], gallery, None, report)


def _get_verifier(source: bool | Path, is_required: bool) -> bytes | None:
    """Return the verifier's model. If only the report would use it, do not download it."""
    if not source:
        return None
    if is_required:
        return verifier_files.fetch_verifier(source)
    with contextlib.suppress(UserError):
        return verifier_files.fetch_verifier(source, may_download=False)
    return None


def _measure_verifier_cost(model: bytes, network: Network) -> VerifierCost:
    return {
        "params": verifier_files.PARAMETER_COUNT,
        "madds": verifier_files.MULT_ADD_COUNT,
        "bytes": len(model),
        "latency_ms": measure_verifier_latency_ms(network),
    }


def _report_known_strangers(names: dict[Path, str], on_notice: Callable[[str], None]) -> None:
    for file, name in list(names.items())[:_MAX_NOTICE_COUNT]:
        on_notice(
            f"{file} is used as a stranger, but looks like {name}. If it is that person, it makes "
            "the threshold too strict: relabel or remove it, and export again."
        )

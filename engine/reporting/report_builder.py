"""Collects a run's results into the data from which every report file is rendered."""

from collections.abc import Callable, Mapping
from typing import cast

from engine.data.store import DataSummary
from engine.models.export_reader import ExportCard
from engine.models.spec import ModelSpec
from engine.reporting.class_metrics import (
    compute_class_metrics,
    compute_test_metrics,
    list_top_confusions,
)
from engine.reporting.command_schema import CandidateStatus, RoundStatus
from engine.reporting.comparisons import (
    compare_pair,
    summarize_confirmation,
)
from engine.reporting.curves import build_curves
from engine.reporting.recognition_text import get_exported_rates
from engine.reporting.report_schema import (
    ConfirmationResult,
    DeploymentReport,
    RecognitionReport,
    ReportCandidate,
    ReportData,
    ReportDataset,
    ReportModel,
    ReportRound,
    ScoringStatus,
)
from engine.reporting.report_settings import list_paper_differences, select_shareable_settings
from engine.reporting.run_status import build_candidate_status, build_run_status, list_test_scorings
from engine.reporting.summary_text import format_summary
from engine.reporting.timeline import read_timeline
from engine.reporting.trained_models import find_best_trained_model, list_trained_pareto_front
from engine.runs.storage.run_directory import START_CARD_FILE, RunDirectory
from engine.runs.storage.run_reader import (
    RunReader,
    find_confirmation,
    find_current_confirmation,
    read_current_settings,
)
from engine.search.candidate import Candidate
from engine.search.registry import create_strategy

# Replaces every error message, since those can contain paths, hosts and user names.
_REDACTED_ERROR = "it met a fault, which `labtui status` names"


def build_report(
    reader: RunReader,
    exported_model: Candidate,
    measure_latency_ms: Callable[[ModelSpec], float],
    recognition: RecognitionReport | None = None,
    deployment: DeploymentReport | None = None,
) -> ReportData:
    """Build the report of a run that has at least one trained model.

    A report is shared outside the lab, so it copies only the status keys that it declares.
    """
    tree = reader.state.tree
    data = reader.state.data
    best = find_best_trained_model(tree)
    status = build_run_status(reader)
    assert data and best and status["data"]
    settings = read_current_settings(reader)
    strategy = create_strategy(settings, len(data.labels))
    pairs = strategy.get_comparison_pairs(tree)
    cheapest = tree.cheapest_within_noise
    assert cheapest
    labelled_result = None if data.is_unlabelled else best.test_result
    report: ReportData = {
        "answer": [],  # formatted last, from the other values
        "name": status["name"],
        "state": status["state"],
        "end_reason": _REDACTED_ERROR if status["state"] == "failed" else status["end_reason"],
        "pid": status["pid"],
        "mode": status["mode"],
        "kernels": status["kernels"],
        "seconds": status["seconds"],
        "released": status["released"],
        "data": _copy_declared_keys(status["data"], ReportDataset),
        "rounds": list(map(_redact_round, status["rounds"])),
        "best": _describe_model(best, data, measure_latency_ms),
        "front": [model.id for model in list_trained_pareto_front(tree)],
        "extensions": status["extensions"],
        "test_scorings": _list_all_test_scorings(reader),
        "cheapest": _describe_model(cheapest, data, measure_latency_ms),
        "exported": exported_model.id,
        "exported_model": _describe_model(exported_model, data, measure_latency_ms),
        "recognition": recognition,
        "deployment": deployment,
        "comparison": compare_pair(pairs[0], data.test_count) if pairs else None,
        "confirmation": _read_confirmation(reader, data.test_count),
        "people": compute_class_metrics(labelled_result, data) if labelled_result else [],
        "most_confused": list_top_confusions(labelled_result, data) if labelled_result else [],
        "fixations": best.test_result.fixation_paths if best.test_result else [],
        "without_saccades": _read_accuracy_without_saccades(reader.directory, best.spec, data),
        "curves": build_curves(tree),
        "timeline": read_timeline(reader.directory),
        "departures_from_paper": list_paper_differences(settings, strategy.describe_search()),
        "settings": select_shareable_settings(settings),
        "versions": {
            package: ", then ".join(versions) for package, versions in reader.state.versions.items()
        },
    }
    score = deployment["score"] if deployment else None
    if score and score["split"] == "test":  # a file in reduced precision has its own threshold
        for model in (report["best"], report["cheapest"], report["exported_model"]):
            if model["id"] == exported_model.id:
                model["called_unknown"] = score["called_unknown"]
    if recognition:  # the run counted these at the threshold from validation, which is not used
        for model in (report["best"], report["cheapest"], report["exported_model"]):
            is_measured = model["id"] == exported_model.id and recognition["split"] == "test"
            model["called_unknown"] = (
                get_exported_rates(recognition)["called_unknown"] if is_measured else None
            )
    report["answer"] = format_summary(report)
    return report


def _copy_declared_keys[Schema](values: Mapping[str, object], schema: type[Schema]) -> Schema:
    """Return the entries of `values` that the TypedDict `schema` declares, in its order."""
    return cast(Schema, {key: values[key] for key in schema.__annotations__})


def _redact_round(status: RoundStatus) -> ReportRound:
    return {
        "round": status["round"],
        "winner": status["winner"],
        "candidates": list(map(_redact_candidate, status["candidates"])),
    }


def _redact_candidate(status: CandidateStatus) -> ReportCandidate:
    candidate = _copy_declared_keys(status, ReportCandidate)
    if candidate["error"]:
        candidate["error"] = _REDACTED_ERROR
    return candidate


def _describe_model(
    model: Candidate, data: DataSummary, measure_latency_ms: Callable[[ModelSpec], float]
) -> ReportModel:
    labelled_result = None if data.is_unlabelled else model.test_result
    return {
        **_redact_candidate(build_candidate_status(model)),
        "round": model.round_number,
        **compute_test_metrics(model.test_result, data),
        "called_unknown": labelled_result.unknown_percent if labelled_result else None,
        "latency_ms": measure_latency_ms(model.spec),
    }


def _list_all_test_scorings(reader: RunReader) -> list[ScoringStatus]:
    """Include the confirmation's scoring, even if an extension has made its verdict obsolete."""
    confirmation = find_confirmation(reader.directory)
    return list_test_scorings(reader) + (list_test_scorings(confirmation) if confirmation else [])


def _read_confirmation(reader: RunReader, image_count: int) -> ConfirmationResult | None:
    confirmation = find_current_confirmation(reader)
    return summarize_confirmation(confirmation.state.tree, image_count) if confirmation else None


def _read_accuracy_without_saccades(
    run_directory: RunDirectory, spec: ModelSpec, data: DataSummary
) -> float | None:
    """Return the test accuracy of the transformer that a saccade policy was trained for.

    Return None unless the starting export differs from `spec` in its head alone, and was scored
    on the same data.
    """
    if not spec.head_definition.extends_pretrained_head:
        return None
    start_card = ExportCard.from_file(run_directory.path / START_CARD_FILE)
    is_comparable = (
        start_card.spec != spec
        and start_card.spec.model_copy(update={"head": spec.head}) == spec
        and start_card.data_fingerprint == data.fingerprint
    )
    return start_card.test_accuracy if is_comparable else None

"""Phrases that describe a model in the report's summary: its name, architecture and cost."""

from collections.abc import Iterable

from engine.common.text import format_millions
from engine.models.stages import StageChange
from engine.reporting.report_queries import index_candidates, is_ranked_by_latency
from engine.reporting.report_schema import ReportData, ReportModel

SPLIT_NAMES = {"test": "test", "val": "validation"}
_BUDGET_UNITS = {"max_madds": "Mult-Adds", "max_params": "parameters"}


def format_best_backbone(report: ReportData) -> str:
    spec = report["best"]["spec"]
    text = f"a {spec['backbone']} of width {spec['width']:g}"
    if spec["resolution"] != 1:
        text += f" and resolution {spec['resolution']:g}"
    teacher = report["settings"]["model"].get("teacher")
    if teacher:
        text += f", distilled from {teacher}"
    elif report["settings"]["train"]["blends"]:
        text += ", distilled from dlib's face network on blended photos"
    return text


def format_model_name(model: ReportModel, report: ReportData) -> str:
    """Return the model's label, and how it differs from the base model."""
    if model["control"] and model["round"]:
        return f"round {model['round']}'s control: the base model, trained longer"
    replica_count = len(model["spec"]["replicas"])
    base_changes = _get_base_changes(report)
    if model["label"] == "base" and not replica_count:
        return (
            "the base model" if base_changes else "the base model, with no blocks added or changed"
        )
    differences = []
    if replica_count == 1:
        differences.append("one replicated block")
    elif replica_count:
        differences.append(f"{replica_count} replicated blocks")
    differences += _format_changes(set(model["spec"]["changes"]) - set(base_changes))
    if model["spec"]["resolution"] != index_candidates(report)["base"]["spec"]["resolution"]:
        differences.append(f"resolution {model['spec']['resolution']:.2g}")
    name = model["config"] if model["label"] == "base" else model["label"]
    return f"{name}, with {'; '.join(differences) or 'some of the cuts undone'}"


def format_budget_and_base(report: ReportData) -> str:
    """Describe the budget and the base model's stage changes. Return "" if there are neither."""
    search = report["settings"]["search"]
    limits = [f"{search[key]:,} {unit}" for key, unit in _BUDGET_UNITS.items() if key in search]
    # `labtui train` accepts this setting, and ignores it.
    if "max_latency_ms" in search and is_ranked_by_latency(report):
        limits.append(f"{search['max_latency_ms']:g} ms")
    sentences = []
    if limits:
        sentences.append(f"The budget was {' and '.join(limits)}.")
    base_changes = _get_base_changes(report)
    if base_changes:
        is_as_configured = base_changes == report["settings"]["model"]["changes"]
        predicate = "is changed" if is_as_configured else "was cut to fit it"
        changes_text = "; ".join(_format_changes(base_changes))
        sentences.append(f"The base model {predicate}: it has {changes_text}.")
    return " ".join(sentences)


def format_model_cost(model: ReportModel) -> str:
    return (
        f"{model['params']:,} parameters, and a photo takes {format_millions(model['madds'])} "
        f"Mult-Adds and {model['latency_ms']:.1f} ms on one CPU core"
    )


def _get_base_changes(report: ReportData) -> list[str]:
    return index_candidates(report)["base"]["spec"]["changes"]


def _format_changes(changes: Iterable[str]) -> list[str]:
    return [change.description for change in sorted(map(StageChange.from_string, changes))]

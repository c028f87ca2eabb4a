"""The sections that follow the report's summary, in both HTML and Markdown."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from engine.reporting import tables
from engine.reporting.deployment_text import (
    create_deployment_table,
    format_latency_method,
    format_precision,
)
from engine.reporting.file_names import CLASS_METRICS_FILE
from engine.reporting.recognition_text import create_recognition_table, format_method
from engine.reporting.report_queries import (
    get_search_description,
    has_search_rounds,
    index_candidates,
    is_pretraining,
    is_ranked_by_latency,
)
from engine.reporting.report_schema import ReportData, ReportRound
from engine.reporting.scoring_text import format_test_scorings
from engine.reporting.table_model import ReportTable
from engine.training.results import KERNEL_NAMES

_STAGE_CHANGE_LEGEND = (
    "A stage is numbered by its first block: 7k5 sets the kernel size of stage 7 to 5. Likewise, "
    "n sets its number of blocks, e its expansion ratio and c its channels. In the chart, +2 means "
    "two more changes."
)


class ReportSection(NamedTuple):
    title: str
    text: str = ""
    chart_name: str | None = None
    tables: Sequence[ReportTable] = ()
    table_name: str | None = None
    """The name of the files of its one table."""
    listings: Sequence[str] = ()
    """Preformatted text."""
    text_chart: str = ""
    """Replaces the chart in Markdown."""


def build_sections(report: ReportData) -> list[ReportSection]:
    """Return the sections that apply to the run, in order."""
    is_search = has_search_rounds(report)
    sections = [
        _create_dataset_section(report),
        _create_stranger_section(report),
        _create_deployment_section(report),
        _create_confirmation_section(report),
        _create_search_section(report) if is_search else None,
        ReportSection("Accuracy by round", chart_name="rounds") if is_search else None,
        ReportSection("Training curves", chart_name="curves"),
        _create_cost_section(report) if is_search else None,
        _create_device_section(report),
        _create_round_section(report),
        _create_fixation_section(report),
        _create_confusion_section(report),
        _create_paper_section(report),
        _create_reproduction_section(report),
    ]
    return [section for section in sections if section]


def _create_dataset_section(report: ReportData) -> ReportSection:
    data = report["data"]
    labels = "with no labels" if is_pretraining(report) else f"of {data['classes']:,} people"
    text = (
        f"{data['images']:,} photos {labels}: {data['train']:,} for training, {data['val']:,} for "
        f"validation and {data['test']:,} for testing. Other files skipped: {data['skipped']:,}. "
        f"Models were selected by validation accuracy alone. {format_test_scorings(report)}"
    )
    if data["misfiled"]:
        text += f" Photos filed under two people: {data['misfiled']:,}."
    if data["straddling"]:
        text += (
            " Sets of near-duplicates in two splits, which inflate the accuracies: "
            f"{data['straddling']:,}."
        )
    return ReportSection("Dataset", text)


def _create_stranger_section(report: ReportData) -> ReportSection | None:
    recognition = report["recognition"]
    if recognition is None:
        return None
    table = create_recognition_table(report, recognition)
    return ReportSection(
        "Known people and strangers",
        format_method(recognition),
        tables=[table],
        table_name="recognition",
    )


def _create_deployment_section(report: ReportData) -> ReportSection | None:
    deployment = report["deployment"]
    if deployment is None:
        return None
    text = f"{format_precision(deployment)} {format_latency_method(deployment)}".lstrip()
    return ReportSection(
        "Size and latency",
        text,
        tables=[create_deployment_table(deployment)],
        table_name="deployment",
    )


def _create_confirmation_section(report: ReportData) -> ReportSection | None:
    if report["confirmation"] is None:
        return None
    table = tables.create_seed_table(report["confirmation"])
    return ReportSection(
        "Confirmation", "Test accuracy for each seed.", tables=[table], table_name="confirmation"
    )


def _create_search_section(report: ReportData) -> ReportSection:
    description = get_search_description(report)
    text = f"{description.summary} The percentages are validation accuracy."
    if description.uses_stage_changes:
        text += f" {_STAGE_CHANGE_LEGEND}"
    text_chart = _format_search_tree(report["rounds"])
    return ReportSection("Search", text, chart_name="tree", text_chart=text_chart)


def _format_search_tree(rounds: Sequence[ReportRound]) -> str:
    lines = []
    for search_round in rounds:
        for index, candidate in enumerate(search_round["candidates"]):
            heading = f"round {search_round['round']}" if index == 0 else ""
            symbol = "★" if candidate["id"] == search_round["winner"] else "·"
            result: str = candidate["state"]
            if candidate["state"] == "done":
                result = tables.format_accuracy(candidate["val_accuracy"])
            lines.append(f"{heading:<10}{symbol} {candidate['label']:<16} {result}")
    return "\n".join(lines)


def _create_cost_section(report: ReportData) -> ReportSection:
    lower_cost = "a lower latency" if is_ranked_by_latency(report) else "fewer Mult-Adds"
    return ReportSection(
        "Accuracy against cost",
        "The table lists the Pareto front: each model has a higher validation accuracy than every "
        f"finished model with {lower_cost}. "
        "To export one, pass its id to --model.",
        chart_name="cost",
        tables=[tables.create_pareto_front_table(report)],
        table_name="pareto_front",
    )


def _create_device_section(report: ReportData) -> ReportSection:
    table = tables.create_device_table(report["timeline"])
    text = _format_execution_modes(report)
    return ReportSection(
        "Devices", text, chart_name="timeline", tables=[table], table_name="devices"
    )


def _format_execution_modes(report: ReportData) -> str:
    """Count the models by the kernels that trained them. Runs of 0.1.0 recorded none."""
    model_counts = Counter(
        (candidate["kernels"], candidate["cuda_graph"])
        for candidate in index_candidates(report).values()
        if candidate["kernels"]
    )
    sentences = []
    for (kernels, uses_cuda_graph), model_count in model_counts.items():
        noun = "model" if model_count == 1 else "models"
        suffix = ", each step as one CUDA graph" if uses_cuda_graph else ""
        sentences.append(f"{model_count:,} {noun} trained with {KERNEL_NAMES[kernels]}{suffix}.")
    return " ".join(sentences)


def _create_round_section(report: ReportData) -> ReportSection:
    text = ""
    if any(candidate["state"] == "pruned" for candidate in index_candidates(report).values()):
        text = "A pruned candidate was stopped early. Its accuracy is from that partial training."
    round_tables = list(map(tables.create_round_table, report["rounds"]))
    return ReportSection("Rounds", text, tables=round_tables)


def _create_fixation_section(report: ReportData) -> ReportSection | None:
    if not report["fixations"]:
        return None
    text = "The centre of each fixation's sharpest crop, in order, for a few test photos."
    return ReportSection("Fixations", text, chart_name="fixations")


def _create_confusion_section(report: ReportData) -> ReportSection | None:
    if is_pretraining(report):
        return None
    title = "Most frequent confusions"
    if not report["people"]:
        return ReportSection(title, "These are listed once the test photos have been scored.")
    if not report["most_confused"]:
        return ReportSection(title, "The best model identified every test photo correctly.")
    text = (
        "Errors of the best model, before any verifier or threshold. "
        f"{CLASS_METRICS_FILE} has the accuracy for every person."
    )
    table = tables.create_confusion_table(report["most_confused"])
    return ReportSection(title, text, tables=[table], table_name="confusions")


def _create_paper_section(report: ReportData) -> ReportSection | None:
    if not report["departures_from_paper"]:
        return None
    return ReportSection(
        "Differences from the paper",
        "The paper states no optimiser or patience; those values are assumed.",
        tables=[tables.create_paper_table(report["departures_from_paper"])],
        table_name="paper_differences",
    )


def _create_reproduction_section(report: ReportData) -> ReportSection:
    versions = "".join(f", {package} {version}" for package, version in report["versions"].items())
    text = f"Data fingerprint {report['data']['fingerprint']}{versions}."
    if not is_pretraining(report):
        text += " For the same splits, set data.path to splits.csv in the run's directory."
    listings = []
    for table_name, values in report["settings"].items():
        assignments = (f"{key} = {json.dumps(value)}" for key, value in values.items())
        listings.append("\n".join([f"[{table_name}]", *assignments]))
    return ReportSection("Reproducing the run", text, listings=listings)

"""The report's tables, as rows of formatted cells."""

import json
from collections import Counter
from collections.abc import Sequence

from engine.common.text import format_millions
from engine.reporting.report_queries import index_candidates, is_ranked_by_latency
from engine.reporting.report_schema import (
    ClassConfusion,
    ConfirmationResult,
    PaperDifference,
    ReportCandidate,
    ReportData,
    ReportRound,
    TimelineSpan,
)
from engine.reporting.table_model import NumberCell, ReportTable, format_number
from engine.reporting.timeline import compute_busy_seconds

_COST_HEADINGS = "Parameters", "Mult-Adds"


def create_seed_table(confirmation: ConfirmationResult) -> ReportTable:
    rows = [
        (
            str(seed["seed"]),
            format_accuracy(seed["found"]),
            format_accuracy(seed["control"]),
            format_number(seed["found"] - seed["control"], "+.2f"),
        )
        for seed in confirmation["seeds"]
    ]
    return ReportTable(("Seed", f"{confirmation['config']} %", "Control %", "Gain"), rows)


def create_pareto_front_table(report: ReportData) -> ReportTable:
    candidates = index_candidates(report)
    models = (candidates[model_id] for model_id in report["front"])
    has_latency = is_ranked_by_latency(report)
    rows = [
        (
            model["label"],
            model["id"],
            format_accuracy(model["val_accuracy"]),
            *format_costs(model["params"], model["madds"]),
            *([format_number(model["search_latency_ms"], ".2f")] if has_latency else []),
        )
        for model in models
    ]
    headings = "Model", "Id", "Validation %", *_COST_HEADINGS, *(["ms"] if has_latency else [])
    return ReportTable(headings, rows, text_column_count=2)


def create_device_table(timeline: Sequence[TimelineSpan]) -> ReportTable:
    job_counts = Counter(span["device"] for span in timeline)
    busy_seconds = {
        name: compute_busy_seconds(span for span in timeline if span["device"] == name)
        for name in job_counts
    }
    rows = [
        (device_name, str(job_count), format_number(busy_seconds[device_name] / 60, ",.1f"))
        for device_name, job_count in job_counts.items()
    ]
    return ReportTable(("Device", "Jobs", "Busy minutes"), rows)


def create_round_table(search_round: ReportRound) -> ReportTable:
    rows = []
    winner_index = None
    for index, candidate in enumerate(search_round["candidates"]):
        result = ": ".join(filter(None, (candidate["state"], candidate["error"])))
        if result == "done" and not candidate["epochs"]:
            result = "not trained"
        # The base model has no competitor, so round 0 shows no winner.
        if search_round["round"] and candidate["id"] == search_round["winner"]:
            winner_index = index
            result = "winner"
        rows.append(
            (
                candidate["label"],
                result,
                _format_epoch_count(candidate),
                format_accuracy(candidate["val_accuracy"]),
                format_accuracy(candidate["test_accuracy"]),
                *format_costs(candidate["params"], candidate["madds"]),
            )
        )
    return ReportTable(
        ("Candidate", "Result", "Epochs", "Validation %", "Test %", *_COST_HEADINGS),
        rows,
        text_column_count=2,
        caption=f"Round {search_round['round']}",
        highlighted_row_index=winner_index,
    )


def create_candidate_table(rounds: Sequence[ReportRound]) -> ReportTable:
    """Join the tables of all `rounds`."""
    tables = {search_round["round"]: create_round_table(search_round) for search_round in rounds}
    rows = [(str(number), *row) for number, table in tables.items() for row in table.rows]
    return ReportTable(("Round", *tables[0].headings), rows, 1 + tables[0].text_column_count)


def create_confusion_table(confusions: Sequence[ClassConfusion]) -> ReportTable:
    rows = [
        (
            confusion["person"],
            confusion["taken_for"],
            str(confusion["photos"]),
            str(confusion["of"]),
        )
        for confusion in confusions
    ]
    return ReportTable(
        ("Person", "Predicted as", "Errors", "Test photos"), rows, text_column_count=2
    )


def create_paper_table(differences: Sequence[PaperDifference]) -> ReportTable:
    rows = [
        (difference["setting"], json.dumps(difference["here"]), json.dumps(difference["paper"]))
        for difference in differences
    ]
    return ReportTable(("Setting", "This run", "Paper"), rows, text_column_count=3)


def format_accuracy(accuracy: float | None) -> str:
    return format_number(accuracy, ".2f")


def format_costs(params: int, madds: int) -> tuple[str, str]:
    return format_number(params), NumberCell(madds, format_millions(madds))


def _format_epoch_count(candidate: ReportCandidate) -> str:
    if candidate["epochs"] or not candidate["step"]:
        return str(candidate["epochs"])
    # A probe leaves an accuracy but no epochs, however long it is.
    return NumberCell(0, "under 1" if candidate["val_accuracy"] is None else "probe")

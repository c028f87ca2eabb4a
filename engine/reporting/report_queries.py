"""Queries on a report that its summary, sections and charts share."""

from engine.models.heads.definitions import HEADS
from engine.reporting.report_schema import ReportCandidate, ReportData
from engine.search.description import SearchDescription
from engine.search.registry import STRATEGIES


def index_candidates(report: ReportData) -> dict[str, ReportCandidate]:
    """Return the candidates of all rounds by id, in the order of their proposal."""
    return {
        candidate["id"]: candidate
        for search_round in report["rounds"]
        for candidate in search_round["candidates"]
    }


def get_search_description(report: ReportData) -> SearchDescription:
    return STRATEGIES[report["settings"]["search"]["strategy"]].describe_search()


def has_search_rounds(report: ReportData) -> bool:
    """Return whether any round follows that of the base model."""
    return len(report["rounds"]) > 1


def is_pretraining(report: ReportData) -> bool:
    return not HEADS[report["best"]["spec"]["head"]].requires_labels


def is_ranked_by_latency(report: ReportData) -> bool:
    return index_candidates(report)["base"]["search_latency_ms"] is not None

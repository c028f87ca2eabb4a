"""Assigns each candidate the role that determines its colour in a chart."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from engine.reporting.chart_style import CandidateRole
from engine.reporting.report_schema import ReportCandidate, ReportRound


class ChartEntry(NamedTuple):
    role: CandidateRole
    round_number: int
    candidate: ReportCandidate


def iterate_entries(rounds: Sequence[ReportRound]) -> Iterator[ChartEntry]:
    for search_round in rounds:
        for candidate in search_round["candidates"]:
            role: CandidateRole = "control" if candidate["control"] else "other"
            if candidate["id"] == search_round["winner"]:
                role = "winner"
            yield ChartEntry(role, search_round["round"], candidate)

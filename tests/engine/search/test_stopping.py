"""The default stopping rule, through the replication strategy."""

from pathlib import Path

import pytest

from benchmarks.stopping import simulate_round_counts
from engine.runs.storage.run_directory import RunDirectory
from engine.settings.loading import load_settings
from tests.engine.search.simulation import (
    LOSS_PART_COUNT,
    SearchSimulator,
    SimulatedResult,
    create_settings,
    serialize_and_parse,
)

STORED_RUN = Path(__file__).parents[2] / "fixtures/format-1/mobilenet/runs/paused"


def create_results(leads, noise=0.0):
    """Return results in which round N's replicas have a loss `leads[N - 1]` below the base's.

    Each of their parts also differs from the base's by `noise`, with alternating signs.
    """

    def get_result(candidate):
        parts = [10 / LOSS_PART_COUNT] * LOSS_PART_COUNT
        if candidate.spec.replicas:
            lead = leads[candidate.round_number - 1] / LOSS_PART_COUNT
            parts = [part - lead + noise * (-1) ** index for index, part in enumerate(parts)]
        return SimulatedResult(50 + candidate.round_number, val_loss_parts=tuple(parts))

    return get_result


def run_search(get_result, **search):
    settings = create_settings("replication", **{"threshold": None, "max_rounds": 5} | search)
    return SearchSimulator(settings).run_search(get_result)


@pytest.mark.parametrize(
    ("leads", "noise", "search", "round_count", "reason"),
    [
        ([0], 0, {}, 1, "led its control by 0 "),
        ([-1], 0, {}, 1, "trailed its control by 1 "),
        ([1], 0.1, {}, 1, "led its control by 1 in validation loss, and only a lead above 1.1 "),
        ([1, 1], 0.1, {"positions": [3]}, 2, "no more than the 1 of"),  # with no selection
        ([1, 2, 2], 0.01, {}, 3, "no more than the 2 of the round before"),
        ([1, 2, 3, 4, 5], 0.01, {}, 5, "search.max_rounds"),
        ([0, 0, 0], 0, {"min_rounds": 3}, 3, "round 3"),
        ([2, 3, 3], 0, {"control": False}, 3, "led its parent by 0 "),
        ([0] * 5, 0, {"threshold": 0.5}, 5, "search.max_rounds"),
    ],
)
def test_search_ends_once_lead_is_noise_or_stops_growing(leads, noise, search, round_count, reason):
    tree = run_search(create_results(leads, noise), **search)
    assert tree.rounds[-1].number == round_count
    assert reason in tree.end_reason


def test_winner_is_compared_with_parent_after_control_fails():
    get_result = create_results([1, 2, 2])
    tree = run_search(
        lambda item: SimulatedResult(None) if item.id == "r2-control" else get_result(item)
    )
    assert "round 3 led its parent by 0 " in tree.end_reason


def test_resumed_search_ends_for_the_same_reason():
    settings = create_settings("replication", threshold=None)
    simulator = SearchSimulator(settings)
    get_result = create_results([1, 1], noise=0.01)
    expected = simulator.run_search(get_result).end_reason
    resumed = SearchSimulator(settings, serialize_and_parse(simulator.events[:-1]))
    assert resumed.run_search(get_result).end_reason == expected


def test_only_paper_preset_and_stored_runs_have_threshold_by_default():
    assert load_settings().search.threshold is None
    assert load_settings(preset="paper").search.threshold == 0.1
    assert RunDirectory(STORED_RUN).read_settings().search.threshold == 0.1


@pytest.mark.integration
def test_search_rarely_continues_without_gain_and_usually_with_one():
    options = {"search_count": 40, "image_count": 450, "seed_noise": 0}
    assert sum(count > 1 for count in simulate_round_counts(**options, true_gain=0)) <= 3
    assert sum(count > 1 for count in simulate_round_counts(**options, true_gain=0.3)) >= 36

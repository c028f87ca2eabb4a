"""Extending an ended search, for every strategy."""

import functools

import pytest

from engine.common.errors import UserError
from engine.runs.storage import events
from engine.search.registry import STRATEGIES
from engine.search.strategy import RoundFailedError
from tests.engine.search.simulation import (
    SearchSimulator,
    SimulatedResult,
    create_random_results,
    create_settings,
    serialize_and_parse,
)

SEARCH_STRATEGY_NAMES = [
    name
    for name, strategy in STRATEGIES.items()
    if strategy.describe_search().is_architecture_search
]
GET_RESULT = create_random_results(1)
STOP_EVENT = events.SearchEndedEvent(reason="stopped by the operator")


@functools.cache
def simulate_events(strategy_name):
    simulator = SearchSimulator(create_settings(strategy_name))
    simulator.run_search(GET_RESULT)
    return serialize_and_parse(simulator.events)


def open_finished_search(strategy_name):
    return SearchSimulator(create_settings(strategy_name), simulate_events(strategy_name))


def list_results(tree):
    return [
        (candidate.id, candidate.parent_id, candidate.state, candidate.history)
        for candidate in tree.candidates.values()
    ]


@pytest.mark.parametrize("strategy_name", SEARCH_STRATEGY_NAMES)
def test_each_extension_adds_its_rounds_whatever_they_gain(strategy_name):
    def get_worse_result(candidate):
        return GET_RESULT(candidate)._replace(val_accuracy=10)

    simulator = open_finished_search(strategy_name)
    tree = simulator.tree
    best = tree.best
    for round_count in (2, 1):
        expected_number = tree.rounds[-1].number + round_count
        simulator.extend_search(round_count)
        simulator.strategy.validate_extension(tree)
        simulator.run_search(get_worse_result)
        assert tree.last_won_round.number == tree.rounds[-1].number == expected_number
        assert tree.end_reason == f"round {expected_number} was the last of its extension"
    assert tree.best is best
    ((modified, control),) = simulator.strategy.get_comparison_pairs(tree)
    assert len(tree.get_lineage(modified)) == len(tree.get_lineage(control))


@pytest.mark.parametrize("strategy_name", SEARCH_STRATEGY_NAMES)
def test_extension_after_stop_at_any_event_uses_only_retained_weights(strategy_name):
    """The simulator asserts that no attempt reads a deleted checkpoint."""
    all_events = simulate_events(strategy_name)
    for event_count in range(0, len(all_events), 3):
        simulator = SearchSimulator(create_settings(strategy_name), all_events[:event_count])
        won_round = simulator.tree.last_won_round
        simulator.record_event(STOP_EVENT)
        simulator.extend_search(2)
        tree = simulator.run_search(GET_RESULT)
        assert tree.last_won_round.number == (won_round.number if won_round else 0) + 2
        assert all(search_round.winner for search_round in tree.rounds)


@pytest.mark.parametrize("strategy_name", ["replication", "expansion"])
def test_stop_and_extension_reproduce_uninterrupted_search(strategy_name):
    expected = open_finished_search(strategy_name).tree
    all_events = simulate_events(strategy_name)
    for event_count in range(len(all_events) - 1):
        simulator = SearchSimulator(create_settings(strategy_name), all_events[:event_count])
        won_round = simulator.tree.last_won_round
        simulator.record_event(STOP_EVENT)
        simulator.extend_search(expected.rounds[-1].number - (won_round.number if won_round else 0))
        assert list_results(simulator.run_search(GET_RESULT)) == list_results(expected)


def test_stopped_layernas_candidate_starts_from_nearest_retained_ancestor():
    simulator = open_finished_search("layernas")
    tree = simulator.tree
    deleted = next(
        candidate
        for candidate in tree.rounds[1].candidates
        if candidate.state == "done" and candidate not in tree.retained_candidates
    )
    proposal = events.StoredProposal(
        id="child", parent_id=deleted.id, spec=deleted.spec, params=1, madds=1
    )
    simulator.record_event(
        events.RoundOpenedEvent(train_settings=deleted.train_settings, proposals=(proposal,))
    )
    simulator.record_event(STOP_EVENT)
    simulator.extend_search(1)
    assert simulator.run_search(GET_RESULT).candidates["child"].parent_id == "base"


def test_extension_lengthens_expansion_schedule_and_probes_all_but_its_last_round():
    settings = create_settings("expansion", epochs=4)  # train.epochs is 10
    simulator = SearchSimulator(settings)
    simulator.run_search(GET_RESULT)
    simulator.extend_search(2)
    winners = [search_round.winner for search_round in simulator.run_search(GET_RESULT).rounds]
    assert [
        (winner.segment.first_epoch, winner.segment.total_epoch_count, bool(winner.probe_specs))
        for winner in winners
    ] == [(0, 10, True), (4, 10, True), (8, 10, False), (10, 18, True), (14, 18, False)]


def test_extension_requeues_failed_candidates_of_stopped_round():
    simulator = SearchSimulator(create_settings("replication", survivors=0))
    with pytest.raises(RoundFailedError, match="every candidate of round 1 failed"):
        simulator.run_search(lambda candidate: SimulatedResult(None if candidate.parent_id else 9))
    simulator.record_event(STOP_EVENT)
    simulator.extend_search(1)
    tree = simulator.run_search(lambda candidate: SimulatedResult(90))
    assert {candidate.state for candidate in tree.candidates.values()} == {"done"}


def test_replication_refuses_extension_beyond_its_round_limit():
    simulator = open_finished_search("replication")
    simulator.extend_search(100)
    with pytest.raises(UserError, match="replication allows 100 rounds"):
        simulator.strategy.validate_extension(simulator.tree)

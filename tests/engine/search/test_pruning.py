import random

import pytest

from tests.engine.search.simulation import SearchSimulator, SimulatedResult, create_settings


def run_first_round(get_accuracy, survivor_count):
    """Return the state by label. At the rung, a later position has a lower loss."""

    def get_result(candidate):
        return SimulatedResult(
            get_accuracy(candidate), rung_loss=100 - sum(candidate.spec.replicas)
        )

    settings = create_settings("replication", survivors=survivor_count, max_rounds=1)
    tree = SearchSimulator(settings).run_search(get_result)
    return {candidate.label: candidate.state for candidate in tree.rounds[1].candidates}


def list_finished_labels(states):
    return [label for label, state in states.items() if state == "done"]


def test_lowest_losses_at_rung_and_control_continue():
    states = run_first_round(lambda candidate: 0 if candidate.is_control else 90, survivor_count=2)
    assert list_finished_labels(states) == ["[13]", "[15]", "control"]


def test_pruning_uses_survivor_count_of_strategy(monkeypatch):
    monkeypatch.setattr(
        "engine.search.strategy.Strategy.count_survivors", lambda self, count: count - 1
    )
    states = run_first_round(lambda candidate: 90, survivor_count=1)
    assert list_finished_labels(states) == ["[5]", "[8]", "[13]", "[15]", "control"]


def test_best_pruned_candidate_replaces_failed_survivor():
    states = run_first_round(
        lambda candidate: None if candidate.label in ("[15]", "[13]") else 90, survivor_count=1
    )
    assert list(states.values()) == ["pruned", "pruned", "done", "failed", "failed", "done"]


@pytest.mark.parametrize("seed", range(10))
def test_decisions_with_ties_are_independent_of_completion_order(seed):
    def get_result(candidate):
        accuracy = candidate.round_number + hash((seed, candidate.spec.replicas)) % 3
        return SimulatedResult(accuracy, rung_loss=100 - accuracy)

    def summarize_search(select_candidate):
        tree = SearchSimulator(settings).run_search(get_result, select_candidate)
        winner_ids = [search_round.winner.id for search_round in tree.rounds]
        states = [candidate.state for candidate in tree.candidates.values()]
        return winner_ids, tree.best.id, states

    settings = create_settings("replication", survivors=2, min_rounds=3)
    expected = summarize_search(lambda candidates: candidates[0])
    assert summarize_search(random.Random(seed).choice) == expected


def test_survivor_starts_again_from_its_parent():
    starts = []

    def get_result(candidate):
        if candidate.rung_metrics:
            starts.append((candidate.file, candidate.step, candidate.probe_step_count))
        return SimulatedResult(90)

    SearchSimulator(create_settings("replication", survivors=2, max_rounds=1)).run_search(
        get_result
    )
    assert starts == 2 * [(None, 0, 1)]

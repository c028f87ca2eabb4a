import itertools

import pytest

from engine.common.errors import UserError
from engine.models.spec import ModelSpec
from engine.runs.storage.conversion import convert_to_event
from engine.search.compact_space import iterate_reduced_specs, list_reduction_kinds
from engine.search.registry import create_strategy
from engine.settings.loading import validate_settings
from engine.training.checkpoint_id import CheckpointId
from engine.training.metrics import EpochMetrics
from tests.engine.search.simulation import (
    SearchSimulator,
    SimulatedResult,
    create_settings,
    get_simulated_latency_ms,
)

BASE_MS = get_simulated_latency_ms(create_strategy(create_settings("compact"), 10).base_spec)


def run_search(**search):
    """Accuracy is 90 % down to 0.45 of the base model's latency, and then falls with latency."""

    def get_result(candidate):
        fraction = get_simulated_latency_ms(candidate.spec) / BASE_MS
        return SimulatedResult(90 - fraction**-1 / 10 if fraction > 0.45 else 80 + fraction)

    settings = create_settings("compact", **{"max_rounds": 10} | search)
    return SearchSimulator(settings).run_search(get_result)


def test_children_are_a_fifth_faster_than_their_parent_and_distil_it():
    tree = run_search(max_rounds=2)
    for previous_round, search_round in itertools.pairwise(tree.rounds):
        *children, control = search_round.candidates
        assert len({child.spec for child in children}) == len(children) > 2
        assert all(child.latency_ms < 0.8 * previous_round.winner.latency_ms for child in children)
        assert all(child.distils_parent for child in children) and not control.distils_parent
    assert tree.candidates["r1-resolution"].label.endswith("px]")


def test_search_ends_two_rounds_below_noise_and_selects_fastest_within_noise():
    tree = run_search()
    *_, last_accurate, first_inaccurate, _ = (item.winner for item in tree.rounds)
    assert "2 rounds in succession" in tree.end_reason
    assert last_accurate.val_accuracy > 89 > 81 > first_inaccurate.val_accuracy
    assert tree.best.spec == tree.base.spec
    accurate_models = [model for model in tree.candidates.values() if model.val_accuracy > 89]
    assert tree.selected_candidate.latency_ms == min(model.latency_ms for model in accurate_models)
    assert tree.selected_candidate in tree.get_test_candidates()


def test_best_model_meets_max_latency_although_slower_ones_are_more_accurate():
    tree = run_search(max_latency_ms=0.25 * BASE_MS)
    assert tree.best.latency_ms <= 0.25 * BASE_MS and tree.best.val_accuracy < 81
    assert "max_latency_ms" not in tree.end_reason


def test_end_reason_says_that_no_model_meets_max_latency():
    tree = run_search(max_latency_ms=0.001, max_rounds=1)
    assert tree.end_reason.endswith("no model meets search.max_latency_ms = 0.001")


def test_max_latency_is_refused_by_a_search_that_would_ignore_it():
    with pytest.raises(UserError, match='max_latency_ms, which needs strategy "compact"'):
        validate_settings({"search": {"max_latency_ms": 1}})


def test_small_cnn_is_refused():
    with pytest.raises(UserError, match="cannot reduce small_cnn"):
        create_strategy(create_settings("compact", "small_cnn"), 10).plan_first_round()


@pytest.mark.parametrize("backbone", ["mobilenet_v1", "mobilenet_v2", "mobilenet_v3_small"])
def test_every_reduction_is_cheaper_and_valid_as_settings(backbone):
    base_spec = ModelSpec(
        backbone=backbone, input="rgb", width=1, size=100, classes=5, replicas=[5]
    )
    for kind in list_reduction_kinds(base_spec):
        specs = [base_spec, *iterate_reduced_specs(base_spec, kind)]
        assert all(b.mult_add_count < a.mult_add_count for a, b in itertools.pairwise(specs))
        assert 5 in specs[-1].get_replicable_positions()
        model = specs[-1].model_dump(include={"changes", "resolution"})
        assert validate_settings({"model": model}).model.resolution == 0.56


def test_base_model_is_not_one_of_the_two_inaccurate_winners():
    accuracies = {0: 80, 1: 80, 2: 90}

    def get_result(candidate):
        return SimulatedResult(90 if candidate.is_control else accuracies[candidate.round_number])

    tree = SearchSimulator(create_settings("compact", max_rounds=2)).run_search(get_result)
    assert tree.selected_candidate.round_number == 2


def test_untrained_base_model_is_no_teacher():
    simulator = SearchSimulator(create_settings("compact", max_rounds=2))
    tree = simulator.tree
    simulator.record_event(convert_to_event(simulator.strategy.get_next_decision(tree)))
    metrics = EpochMetrics(train_loss=None, val_loss=2, val_accuracy=10, threshold=0)
    tree.base.record_checkpoint(CheckpointId.from_string("checkpoints/0/1"), 0, 0, (metrics,))
    tree.base.mark_done()
    simulator.run_search(lambda candidate: SimulatedResult(90))
    assert [item.winner.distils_parent for item in tree.rounds] == [False, False, True]


def test_equal_changes_in_another_order_are_trained_once(monkeypatch):
    def get_latency_ms(spec):
        """Only the resolution saves time, so each child first exhausts other reductions."""
        return spec.resolution**2

    monkeypatch.setattr("tests.engine.search.simulation.get_simulated_latency_ms", get_latency_ms)
    simulator = SearchSimulator(create_settings("compact", "mobilenet_v3_small", max_rounds=1))
    tree = simulator.run_search(lambda candidate: SimulatedResult(90))
    specs = [candidate.spec for candidate in tree.rounds[1].candidates]
    assert len({(frozenset(spec.changes), spec.resolution) for spec in specs}) == len(specs)

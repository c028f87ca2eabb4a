"""The contract of `Strategy`, tested against every registered strategy."""

import functools
import random
import typing

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from engine.common.errors import UserError
from engine.search.registry import STRATEGIES, create_strategy
from engine.search.strategy import RoundFailedError
from engine.settings.loading import validate_settings
from engine.settings.schema import Settings, StrategyName
from tests.engine.search.simulation import (
    CLASS_COUNT,
    FAILURE_REASON,
    SearchSimulator,
    SimulatedResult,
    create_random_results,
    create_settings,
    serialize_and_parse,
)

SEEDS = range(3)
COST_PROPERTIES = {"max_madds": "mult_add_count", "max_params": "parameter_count"}


@pytest.fixture(params=STRATEGIES)
def strategy_name(request):
    return request.param


@functools.cache
def simulate_search(strategy_name, seed):
    simulator = SearchSimulator(create_settings(strategy_name))
    simulator.run_search(create_random_results(seed))
    return simulator


def summarize_decisions(tree):
    return {
        "winners": [search_round.winner.id for search_round in tree.rounds],
        "candidates": [
            (candidate.id, candidate.parent_id, candidate.spec)
            for candidate in tree.candidates.values()
        ],
        "best": tree.best.id,
        "pareto_front": [model.id for model in tree.pareto_front],
        "end_reason": tree.end_reason,
    }


def test_registry_has_every_name_that_the_settings_allow():
    assert tuple(STRATEGIES) == typing.get_args(StrategyName)


@pytest.mark.integration
@pytest.mark.parametrize("strategy_name", STRATEGIES)
@hypothesis_settings(max_examples=8)
@given(
    seed=st.integers(),
    backbone=st.sampled_from(["mobilenet_v1", "mobilenet_v2", "mobilenet_v3_small", "resnet18"]),
    limit_key=st.sampled_from(list(COST_PROPERTIES)),
    budget_fraction=st.sampled_from([0.1, 0.7, 1, 1.03, 1.2]),
)
def test_search_stays_within_budget_or_refuses_to_start(
    strategy_name, seed, backbone, limit_key, budget_fraction
):
    cost_property = COST_PROPERTIES[limit_key]
    base_spec = create_strategy(create_settings(strategy_name, backbone), CLASS_COUNT).base_spec
    limit = int(budget_fraction * getattr(base_spec, cost_property))
    simulator = SearchSimulator(create_settings(strategy_name, backbone, **{limit_key: limit}))
    try:
        tree = simulator.run_search(create_random_results(seed))
    except UserError as error:
        assert f"search.{limit_key}" in str(error)
        assert budget_fraction < (0.7 if strategy_name == "layernas" else 1)
    else:
        assert all(
            getattr(model.spec, cost_property) <= limit for model in tree.candidates.values()
        )


@pytest.mark.integration
def test_decisions_are_equal_after_resume_at_any_event_in_any_order(strategy_name):
    uninterrupted = simulate_search(strategy_name, seed=1)
    expected = summarize_decisions(uninterrupted.tree)
    events = serialize_and_parse(uninterrupted.events)
    for event_count in range(len(events)):
        resumed = SearchSimulator(create_settings(strategy_name), events[:event_count])
        tree = resumed.run_search(create_random_results(1), random.Random(event_count).choice)
        assert summarize_decisions(tree) == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_pareto_front_has_every_undominated_model_and_is_retained(strategy_name, seed):
    tree = simulate_search(strategy_name, seed).tree
    points = {
        (model.cost, model.val_accuracy)
        for model in tree.candidates.values()
        if model.state == "done"
    }

    def is_dominated(point):
        return any(other[0] <= point[0] and other[1] >= point[1] for other in points - {point})

    expected = sorted(point for point in points if not is_dominated(point))
    assert [(model.cost, model.val_accuracy) for model in tree.pareto_front] == expected
    assert set(tree.pareto_front) <= set(tree.retained_candidates)


@pytest.mark.parametrize("seed", SEEDS)
def test_comparison_pair_is_equally_trained_and_scored_on_test_split(strategy_name, seed):
    simulator = simulate_search(strategy_name, seed)
    tree = simulator.tree
    pairs = simulator.strategy.get_comparison_pairs(tree)
    assert len(pairs) == int(simulator.strategy.describe_search().is_architecture_search)
    for modified, control in pairs:
        assert modified.spec != control.spec == tree.base.spec
        assert len(tree.get_lineage(modified)) == len(tree.get_lineage(control))
        assert {modified, control} <= set(tree.get_test_candidates())


def test_search_without_control_has_no_comparison_pair(strategy_name):
    simulator = SearchSimulator(create_settings(strategy_name, control=False))
    tree = simulator.run_search(create_random_results(0))
    assert simulator.strategy.get_comparison_pairs(tree) == []


def test_description_matches_simulated_search(strategy_name):
    simulator = simulate_search(strategy_name, seed=0)
    description = simulator.strategy.describe_search()
    specs = {candidate.spec for candidate in simulator.tree.candidates.values()}
    assert description.summary == STRATEGIES[strategy_name].SUMMARY
    assert description.is_architecture_search == (len(specs) > 1)
    assert description.uses_stage_changes == any(spec.changes for spec in specs)
    assert set(description.paper_tables) <= set(Settings.model_fields)


def test_forecast_range_includes_simulated_round_count(strategy_name):
    simulator = simulate_search(strategy_name, seed=0)
    last_round_number = simulator.tree.rounds[-1].number
    for round_number in range(last_round_number + 1):
        forecast = simulator.strategy.forecast_rounds(round_number)
        remaining_count = last_round_number - round_number
        assert forecast.min_round_count <= remaining_count <= forecast.max_round_count
        assert forecast.control_count < forecast.candidate_count


def test_resolved_defaults_are_valid_and_resolve_to_themselves(strategy_name):
    settings = create_settings(strategy_name, "resnet18")
    values = create_strategy(settings, CLASS_COUNT).resolve_defaults()
    frozen_settings = validate_settings(settings.model_dump(), {"search": values})
    assert create_strategy(frozen_settings, CLASS_COUNT).resolve_defaults() == values


@pytest.mark.parametrize(
    ("survivors", "contender_count", "expected"), [(2, 5, 2), (2, 1, 1), (0, 5, 5)]
)
def test_survivor_count_is_limited_by_setting(strategy_name, survivors, contender_count, expected):
    strategy = create_strategy(create_settings(strategy_name, survivors=survivors), CLASS_COUNT)
    assert strategy.count_survivors(contender_count) == expected


def test_failure_of_base_model_raises_with_its_error(strategy_name):
    simulator = SearchSimulator(create_settings(strategy_name))
    with pytest.raises(RoundFailedError, match=f"base model.*{FAILURE_REASON}"):
        simulator.run_search(lambda candidate: SimulatedResult(None))

import itertools

import pytest

from engine.common.errors import UserError
from engine.search.registry import create_strategy
from engine.search.strategy import RoundFailedError
from engine.settings.loading import load_settings
from tests.engine.search.simulation import (
    CLASS_COUNT,
    FAILURE_REASON,
    SearchSimulator,
    SimulatedResult,
    create_settings,
)

# The paper's winner of each round, with its accuracy.
PUBLISHED_ACCURACIES = {
    "[5]": 92.26,
    "[5,15]": 93.96,
    "[5,15,15]": 94.51,
    "[5,15,15,13]": 94.76,
    "[5,15,15,13,5]": 94.92,
    "[5,15,15,13,5,8]": 94.97,
}


def run_search(get_accuracy, *assignments, preset=None):
    """Return the tree of a search without pruning. An accuracy of None is a failure."""
    simulator = SearchSimulator(load_settings(assignments=assignments, preset=preset))
    return simulator.run_search(lambda candidate: SimulatedResult(get_accuracy(candidate)))


def create_replication(backbone="mobilenet_v2", **search):
    return create_strategy(create_settings("replication", backbone, **search), CLASS_COUNT)


@pytest.fixture(scope="module")
def tree_with_best_control():
    def get_accuracy(candidate):
        return (85 if candidate.is_control else 80) + candidate.round_number

    simulator = SearchSimulator(create_settings("replication", survivors=0))
    return simulator.run_search(lambda candidate: SimulatedResult(get_accuracy(candidate)))


def test_paper_preset_reproduces_published_search():
    tree = run_search(
        lambda candidate: PUBLISHED_ACCURACIES.get(candidate.spec.config, 50), preset="paper"
    )
    rounds = tree.rounds[1:]
    assert [search_round.winner.spec.config for search_round in rounds] == [*PUBLISHED_ACCURACIES]
    assert tree.best.spec.config == "[5,15,15,13,5,8]"
    assert all(len(search_round.candidates) == 5 for search_round in rounds)


def test_worse_round_ends_search_without_replacing_best_model():
    tree = run_search(lambda candidate: {"base": 80, "[8]": 90}.get(candidate.label, 70))
    assert len(tree.rounds) == 3
    assert tree.best.label == "[8]"


def test_gain_equal_to_threshold_ends_search():
    tree = run_search(
        lambda candidate: 90.1 + (0.1 + 1e-13) * candidate.round_number, "search.threshold=0.1"
    )
    assert len(tree.rounds) == 2


def test_control_continues_from_previous_control(tree_with_best_control):
    controls = [search_round.control for search_round in tree_with_best_control.rounds[1:]]
    assert [control.parent_id for control in controls] == ["base", "r1-control", "r2-control"]
    assert not any(control.spec.replicas for control in controls)


def test_candidates_continue_from_previous_winner_with_equal_settings(tree_with_best_control):
    for previous_round, search_round in itertools.pairwise(tree_with_best_control.rounds):
        candidates = search_round.candidates
        parent_ids = {candidate.parent_id for candidate in candidates if not candidate.is_control}
        assert parent_ids == {previous_round.winner.id}
        assert len({candidate.train_settings for candidate in candidates}) == 1


def test_control_can_be_best_model_but_never_wins_round(tree_with_best_control):
    tree = tree_with_best_control
    assert not any(search_round.winner.is_control for search_round in tree.rounds)
    test_ids = [candidate.id for candidate in tree.get_test_candidates()]
    assert test_ids == ["r3-control", tree.rounds[3].winner.id, "base"]


def test_cheaper_model_wins_tie():
    tree = run_search(lambda candidate: 90)
    search_round = tree.rounds[1]
    assert tree.best.id == "base"
    assert search_round.winner.madds == min(
        candidate.madds for candidate in search_round.candidates if not candidate.is_control
    )


def test_failed_candidate_does_not_win():
    expected_winner = run_search(lambda candidate: 90).rounds[1].winner
    tree = run_search(lambda candidate: None if candidate.id == expected_winner.id else 90)
    assert tree.rounds[1].winner.id != expected_winner.id


def test_failure_of_every_candidate_raises_with_round_and_error():
    with pytest.raises(RoundFailedError, match=f"round 1.*{FAILURE_REASON}"):
        run_search(lambda candidate: None if candidate.spec.replicas else 90)


@pytest.mark.parametrize(("survivors", "expected"), [(0, None), (4, 0.25), (5, None)])
def test_round_has_probes_only_if_they_can_prune(survivors, expected):
    assert create_replication(survivors=survivors).forecast_rounds(0).rung_fraction == expected


@pytest.mark.parametrize(
    ("backbone", "search", "expected"),
    [
        ("mobilenet_v2", {}, (3, 5, 8, 13, 15)),
        ("mobilenet_v2", {"positions": [8]}, (8,)),
        ("resnet18", {}, (2, 4, 6, 8)),
    ],
)
def test_default_positions_depend_on_backbone(backbone, search, expected):
    assert create_replication(backbone, **search).resolve_defaults()["positions"] == expected


def test_unreplicable_position_is_rejected_with_setting_name():
    with pytest.raises(UserError, match=r"search\.positions: position 4"):
        create_replication(positions=[3, 4]).plan_first_round()

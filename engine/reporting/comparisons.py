"""Compares models: with a control, across a confirmation's seeds, and by cost."""

import statistics

from engine.reporting.report_schema import (
    ConfirmationResult,
    ConfirmationVerdict,
    ControlComparison,
    SeedAccuracies,
)
from engine.reporting.statistics import (
    compute_gain_interval,
    compute_mean_gain_interval,
)
from engine.search.confirmation import ConfirmationStrategy
from engine.search.strategy import ComparisonPair
from engine.search.tree import SearchTree
from engine.settings.schema import MIN_SEED_COUNT


def compare_pair(pair: ComparisonPair, image_count: int) -> ControlComparison | None:
    """Compare the results on `image_count` test images. Return None unless both are scored."""
    modified_result = pair.modified.test_result
    control_result = pair.control.test_result
    if not (modified_result and control_result):
        return None
    return {
        "winner": pair.modified.id,
        "config": pair.modified.config,
        "control": pair.control.id,
        "winner_test_accuracy": modified_result.accuracy,
        "control_test_accuracy": control_result.accuracy,
        "gain": modified_result.accuracy - control_result.accuracy,
        "interval": compute_gain_interval(
            modified_result.misclassifications, control_result.misclassifications, image_count
        ),
    }


def summarize_confirmation(tree: SearchTree, image_count: int) -> ConfirmationResult | None:
    """Return the result of a confirmation run, or None unless every seed has been scored.

    Its verdict is the only result that may state that a search helped. A partial confirmation has
    none, because the operator could choose the verdict by choosing when to stop it.
    """
    pairs = ConfirmationStrategy.get_comparison_pairs(tree)
    if len(pairs) < MIN_SEED_COUNT:
        return None
    seeds: list[SeedAccuracies] = []
    error_pairs = []
    for pair in pairs:
        modified_result = pair.modified.test_result
        control_result = pair.control.test_result
        if not (modified_result and control_result):
            return None
        seeds.append(
            {
                "seed": pair.modified.seed,
                "found": modified_result.accuracy,
                "control": control_result.accuracy,
            }
        )
        error_pairs.append((modified_result.misclassifications, control_result.misclassifications))
    lower_bound, upper_bound = compute_mean_gain_interval(error_pairs, image_count)
    modified, control = pairs[0]  # all pairs have the same architectures and schedule
    is_only_replicated = (
        modified.spec.model_copy(update={"replicas": control.spec.replicas}) == control.spec
    )
    return {
        "config": modified.config,
        "cause": "replication" if is_only_replicated else "the change",
        "epochs": modified.train_settings.epochs,
        "seeds": seeds,
        "found": statistics.fmean(seed["found"] for seed in seeds),
        "control": statistics.fmean(seed["control"] for seed in seeds),
        "gain": (lower_bound + upper_bound) / 2,
        "interval": (lower_bound, upper_bound),
        "verdict": _get_verdict(lower_bound, upper_bound),
    }


def _get_verdict(lower_bound: float, upper_bound: float) -> ConfirmationVerdict:
    if lower_bound > 0:
        return "gain"
    return "loss" if upper_bound < 0 else "noise"

"""Measures how often a gain is claimed for simulated candidates: python -m benchmarks.claims

The real strategies and the report's comparisons run on simulated models.
"""

from collections import Counter
from typing import Any

import numpy as np

from benchmarks.simulated_search import simulate_search
from engine.reporting.comparisons import compare_pair, summarize_confirmation
from engine.search.strategy import Strategy
from engine.search.tree import SearchTree

SEARCH_COUNT = 1000
# Test image count, seed noise and true gain.
CASES = (450, 0.1, 0), (6000, 0.1, 0), (6000, 0.02, 0), (6000, 0.02, 0.15)


def count_gain_claims(
    search_count: int, image_count: int, seed_noise: float, true_gain: float = 0
) -> Counter[str]:
    """Return how many searches claim a gain, by each of two criteria.

    `seed_noise` is the standard deviation of a model's ability. `true_gain` is added to the ability
    of each model that has replicas.
    """
    generator = np.random.default_rng(0)

    def run_search(difficulties: np.ndarray, settings: dict[str, Any]) -> SearchTree:
        return simulate_search(
            generator,
            difficulties,
            settings,
            seed_noise,
            lambda spec: true_gain * bool(spec.replicas),
        )

    claim_counts: Counter[str] = Counter()
    for _ in range(search_count):
        difficulties = generator.normal(size=(2, image_count))  # validation and test
        tree = run_search(difficulties, {})
        best = tree.selected_candidate
        assert best
        confirmation = {"run": "", "replicas": best.spec.replicas, "seeds": 3}
        confirmation_tree = run_search(difficulties, {"confirms": confirmation})
        (pair,) = Strategy.get_comparison_pairs(tree)
        lower_bound, _ = compare_pair(pair, image_count)["interval"]
        verdict = summarize_confirmation(confirmation_tree, image_count)["verdict"]
        claim_counts["one search's interval"] += lower_bound > 0
        claim_counts["the report"] += verdict == "gain"
    return claim_counts


def main() -> None:
    for image_count, seed_noise, true_gain in CASES:
        claim_counts = count_gain_claims(SEARCH_COUNT, image_count, seed_noise, true_gain)
        percentages = ", ".join(
            f"{criterion} {100 * count / SEARCH_COUNT:.1f} %"
            for criterion, count in claim_counts.items()
        )
        case = f"{image_count:,} test photos, seed noise {seed_noise}, true gain {true_gain}"
        print(f"{case}: {percentages}", flush=True)


if __name__ == "__main__":
    main()

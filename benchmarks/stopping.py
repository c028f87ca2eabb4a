"""Measures when each stopping rule ends a simulated search: python -m benchmarks.stopping"""

import statistics

import numpy as np

from benchmarks.simulated_search import simulate_search

SEARCH_COUNT = 400
# Only this many replicas have the true gain, so the ideal search has one round more.
USEFUL_REPLICA_COUNT = 3
# Validation image count, seed noise and true gain per replica.
CASES = (
    (450, 0, 0),
    (450, 0.02, 0),
    (450, 0.1, 0),
    (6000, 0.02, 0),
    (6000, 0.1, 0),
    (450, 0.02, 0.05),
    (450, 0.02, 0.15),
    (6000, 0.02, 0.05),
)
RULES = {"paired loss": None, "threshold 0.1": 0.1}


def simulate_round_counts(
    search_count: int,
    image_count: int,
    seed_noise: float,
    true_gain: float,
    threshold: float | None = None,
) -> list[int]:
    """Return the number of the last round of each search."""
    generator = np.random.default_rng(0)
    trees = (
        simulate_search(
            generator,
            generator.normal(size=(2, image_count)),
            {"search": {"threshold": threshold}},
            seed_noise,
            lambda spec: true_gain * min(len(spec.replicas), USEFUL_REPLICA_COUNT),
        )
        for _ in range(search_count)
    )
    return [tree.rounds[-1].number for tree in trees]


def main() -> None:
    for image_count, seed_noise, true_gain in CASES:
        print(f"{image_count:,} validation photos, seed noise {seed_noise}, true gain {true_gain}")
        for name, threshold in RULES.items():
            counts = simulate_round_counts(
                SEARCH_COUNT, image_count, seed_noise, true_gain, threshold
            )
            percent = 100 * sum(count > 1 for count in counts) / SEARCH_COUNT
            mean_count = statistics.fmean(counts)
            print(f"  {name}: {percent:.1f} % pass round 1; {mean_count:.2f} rounds", flush=True)


if __name__ == "__main__":
    main()

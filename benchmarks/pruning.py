"""Compares rules for pruning, by replaying the rounds that `benchmarks.pruning_record` wrote.

python -m benchmarks.pruning [--seeds 1 2]
"""

import argparse
import itertools
import json
import math
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

from scipy.stats import spearmanr

TABLE_FILE = Path(__file__).with_name("pruning_rounds.jsonl")
RUNG_FRACTION = 0.25
CURVE_POINT_COUNT = 16

type Row = dict[str, Any]

# All candidates of a round see the same batches, so subtracting the control's loss changes no rank.
RULES: dict[str, Callable[[Row], float]] = {
    "Validation loss at the rung": lambda row: row["rung"],
    "With a moving average of the weights": lambda row: row["average"],
    "With recalibrated BatchNorm": lambda row: row["recalibrated"],
    "Paired training loss": lambda row: sum(row["curve"][: int(RUNG_FRACTION * CURVE_POINT_COUNT)]),
    "An annealed probe": lambda row: row["probe"]["loss"],
    "A probe of only the new block": lambda row: row["new_block"]["loss"],
}


def count_kept_winners(search_round: Row, survivors: list[Row]) -> tuple[bool, bool, float]:
    """Return whether `survivors` have the winner, or one within noise, and the points lost."""
    best_accuracy = max(row["val_accuracy"] for row in search_round["candidates"].values())
    regret = best_accuracy - max(row["val_accuracy"] for row in survivors)
    standard_error = math.sqrt(best_accuracy * (100 - best_accuracy) / search_round["val_count"])
    return regret == 0, regret <= standard_error, regret


def format_outcomes(outcomes: list[tuple[bool, bool, float]]) -> str:
    kept, within_noise, regret = map(statistics.fmean, zip(*outcomes, strict=True))
    return f"{kept:8.0%}{within_noise:8.0%}{regret:8.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+")
    seeds = parser.parse_args().seeds
    rounds = [json.loads(line) for line in TABLE_FILE.read_text().splitlines()]
    rounds = [item for item in rounds if not seeds or item["seed"] in seeds]
    print(f"{len(rounds)} rounds. For 1 and 2 survivors: winner kept, within noise, points lost")
    print("Last: the rank correlation with the final validation loss")
    chance = (
        [
            count_kept_winners(item, list(survivors))
            for item in rounds
            for survivors in itertools.combinations(item["candidates"].values(), count)
        ]
        for count in (1, 2)
    )
    print(f"{'Chance':<40}{''.join(map(format_outcomes, chance))}")
    for name, get_loss in RULES.items():
        try:
            rankings = [sorted(item["candidates"].values(), key=get_loss) for item in rounds]
        except KeyError:  # recorded with --few-rules
            continue
        outcomes = (
            [
                count_kept_winners(item, ranking[:count])
                for item, ranking in zip(rounds, rankings, strict=True)
            ]
            for count in (1, 2)
        )
        correlation = statistics.fmean(
            spearmanr(range(len(ranking)), [row["val_loss"] for row in ranking]).statistic
            for ranking in rankings
        )
        print(f"{name:<40}{''.join(map(format_outcomes, outcomes))}{correlation:+8.2f}")


if __name__ == "__main__":
    main()

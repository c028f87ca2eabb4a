"""Runs the real strategies on simulated models.

A model's margin on an image is its ability, which varies with the seed, minus the image's
difficulty and noise. The image is correct if the margin is positive, and its loss is logistic.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from engine.models.spec import ModelSpec
from engine.search.candidate import Candidate
from engine.search.registry import create_strategy
from engine.search.tree import SearchTree
from engine.settings.loading import validate_settings
from engine.training.checkpoint_id import CheckpointId
from engine.training.metrics import LOSS_PART_COUNT, EpochMetrics
from engine.training.results import ScoringResult

# These two values give an accuracy of about 92 %.
MEAN_ABILITY = 1.5
IMAGE_NOISE = 0.4
# The logit per unit of margin.
LOGIT_SCALE = 2


def simulate_search(
    generator: np.random.Generator,
    difficulties: np.ndarray,
    settings: dict[str, Any],
    seed_noise: float,
    get_true_gain: Callable[[ModelSpec], float],
) -> SearchTree:
    """Return the ended search. `difficulties` has a row for validation and a row for test.

    `seed_noise` is the standard deviation of a model's ability, to which its true gain is added.
    """
    strategy = create_strategy(validate_settings(settings), class_count=10)
    tree = SearchTree()
    while decision := strategy.get_next_decision(tree):
        tree.apply_decision(decision)
        for candidate in tree.open_candidates:
            if candidate.is_unfinished:
                gain = get_true_gain(candidate.spec)
                ability = MEAN_ABILITY + gain + generator.normal(0, seed_noise)
                noise = generator.normal(0, IMAGE_NOISE, difficulties.shape)
                _record_results(candidate, ability - difficulties - noise)
    return tree


def _record_results(candidate: Candidate, margins: np.ndarray) -> None:
    is_wrong = margins < 0
    val_accuracy, test_accuracy = 100 * (1 - is_wrong.mean(1))
    losses = np.log1p(np.exp(-LOGIT_SCALE * margins[0]))
    part_starts = np.linspace(0, len(losses), LOSS_PART_COUNT, endpoint=False, dtype=int)
    loss_parts = np.add.reduceat(losses, part_starts) / len(losses)
    metrics = EpochMetrics(
        train_loss=1, val_loss=losses.mean(), val_accuracy=val_accuracy, threshold=0
    )
    misclassifications = dict.fromkeys(np.flatnonzero(is_wrong[1]).tolist(), 0)
    candidate.record_checkpoint(CheckpointId(0, ""), 1, 1, (metrics,))
    candidate.mark_done(val_loss_parts=tuple(loss_parts.tolist()))
    candidate.record_test_result(
        ScoringResult(accuracy=test_accuracy, misclassifications=misclassifications)
    )

"""Verification metrics. The fields of `PairEvaluation` are the keys of `verify --pairs --json`.

A pair with an unusable photo never improves a figure: it is an error in each accuracy, a reject if
it shows one person, and is left out of the false accept rate if it shows two.
"""

import math
import statistics
from dataclasses import dataclass

import numpy as np

from engine.evaluation.rates import NEVER_ACCEPTED, Curve, Rate, compute_curve, count_accepts


@dataclass(frozen=True, slots=True)
class PairResult:
    first: str
    second: str
    same_person: bool
    fold: int
    similarity: float | None
    """None if one of the photos is unusable."""


@dataclass(frozen=True)
class FoldResult:
    threshold: float
    """The most accurate threshold on the other folds."""
    accuracy: Rate


@dataclass(frozen=True)
class CrossValidation:
    accuracy: float
    """The mean of the folds, in per cent."""
    standard_error: float
    folds: list[FoldResult]


@dataclass(frozen=True)
class ThresholdMetrics:
    threshold: float
    accuracy: Rate
    true_accepts: Rate
    false_accepts: Rate


@dataclass(frozen=True)
class PairEvaluation:
    same_pairs: int
    different_pairs: int
    unusable_pairs: int
    cross_validation: CrossValidation | None
    """None unless the usable pairs are of both kinds, and in two or more folds."""
    at_threshold: ThresholdMetrics | None
    """None without a threshold."""
    curve: Curve | None
    unusable_photos: dict[str, str]
    """The reasons by path."""
    pairs: list[PairResult]


def compute_pair_evaluation(
    pairs: list[PairResult], threshold: float | None, unusable_photos: dict[str, str]
) -> PairEvaluation:
    scores = np.array(
        [NEVER_ACCEPTED if pair.similarity is None else pair.similarity for pair in pairs]
    )
    is_same = np.array([pair.same_person for pair in pairs])
    is_usable = scores != NEVER_ACCEPTED
    positive_scores = scores[is_same]
    negative_scores = scores[~is_same & is_usable]
    at_threshold = None
    if threshold is not None:
        at_threshold = ThresholdMetrics(
            threshold,
            _compute_accuracy(scores, is_same, threshold),
            Rate.from_mask(positive_scores >= threshold),
            Rate.from_mask(negative_scores >= threshold),
        )
    folds = np.array([pair.fold for pair in pairs])
    return PairEvaluation(
        same_pairs=int(is_same.sum()),
        different_pairs=int((~is_same).sum()),
        unusable_pairs=int((~is_usable).sum()),
        cross_validation=_cross_validate(scores, is_same, folds),
        at_threshold=at_threshold,
        curve=compute_curve(positive_scores, negative_scores),
        unusable_photos=unusable_photos,
        pairs=pairs,
    )


def _compute_accuracy(scores: np.ndarray, is_same: np.ndarray, threshold: float) -> Rate:
    return Rate.from_mask(((scores >= threshold) == is_same) & (scores != NEVER_ACCEPTED))


def _cross_validate(
    scores: np.ndarray, is_same: np.ndarray, folds: np.ndarray
) -> CrossValidation | None:
    """Score each fold at the threshold that is most accurate on the others, as LFW's View 2."""
    is_usable = scores != NEVER_ACCEPTED
    if len(np.unique(folds[is_usable])) < 2 or len(np.unique(is_same[is_usable])) < 2:
        return None
    results = []
    for fold in np.unique(folds):
        is_held_out = folds == fold
        is_fitted = ~is_held_out & is_usable
        threshold = _fit_threshold(scores[is_fitted & is_same], scores[is_fitted & ~is_same])
        accuracy = _compute_accuracy(scores[is_held_out], is_same[is_held_out], threshold)
        results.append(FoldResult(threshold, accuracy))
    accuracies = [result.accuracy.percent or 0.0 for result in results]
    standard_error = statistics.stdev(accuracies) / math.sqrt(len(accuracies))
    return CrossValidation(statistics.fmean(accuracies), standard_error, results)


def _fit_threshold(positive_scores: np.ndarray, negative_scores: np.ndarray) -> float:
    """Return the midpoint of the highest interval of thresholds that has the best accuracy."""
    counts = count_accepts(positive_scores, negative_scores)
    index = int((counts.true_counts - counts.false_counts).argmax())
    if index == 0:  # rejecting every pair is best
        return math.nextafter(counts.thresholds[1], math.inf)
    return float(counts.thresholds[index : index + 2].mean())

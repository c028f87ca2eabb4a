"""Rates with confidence intervals, and the curve of true against false accepts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from engine.reporting.statistics import compute_accuracy_interval

NEVER_ACCEPTED = -np.inf
"""The score of a sample that counts towards a total, but that no threshold accepts."""
_FALSE_ACCEPT_PERCENTS = (0.01, 0.1, 1.0, 5.0, 10.0)


@dataclass(frozen=True)
class Rate:
    """A proportion in per cent, with Wilson's 95 % interval. Both are None if `total` is 0."""

    count: int
    total: int
    percent: float | None
    interval: tuple[float, float] | None

    @classmethod
    def from_counts(cls, count: int, total: int) -> Self:
        if not total:
            return cls(0, 0, None, None)
        percent = 100 * count / total
        lower, upper = compute_accuracy_interval(total - count, total)
        # At 0 and 100 %, rounding errors can move a bound past the rate or out of range.
        interval = (max(0.0, min(lower, percent)), min(100.0, max(upper, percent)))
        return cls(count, total, percent, interval)

    @classmethod
    def from_mask(cls, mask: Sequence[bool] | np.ndarray) -> Self:
        return cls.from_counts(int(np.count_nonzero(mask)), len(mask))


@dataclass(frozen=True, slots=True)
class CurvePoint:
    threshold: float | None
    """The least accepted score, or None at the point that accepts nothing."""
    true_accept_percent: float
    false_accept_percent: float


@dataclass(frozen=True)
class OperatingPoint:
    """The most true accepts at a false accept rate of at most `target_percent`."""

    target_percent: float
    threshold: float | None
    true_accepts: Rate
    false_accepts: Rate


@dataclass(frozen=True)
class Curve:
    points: list[CurvePoint]
    """By descending threshold, without the points inside a horizontal or vertical segment."""
    operating_points: list[OperatingPoint]
    """Only for the targets that allow at least one false accept, as the others are unmeasurable."""
    area: float
    """The area under the curve, from 0 to 1."""


class AcceptCounts(NamedTuple):
    """The samples that each threshold accepts. `thresholds` descends from infinity."""

    thresholds: np.ndarray
    true_counts: np.ndarray
    false_counts: np.ndarray

    def get_threshold(self, index: int) -> float | None:
        return float(self.thresholds[index]) if index else None


def count_accepts(positive_scores: np.ndarray, negative_scores: np.ndarray) -> AcceptCounts:
    """Count the scores that are at least each of the distinct scores."""
    thresholds = np.unique(np.concatenate([positive_scores, negative_scores, [np.inf]]))[::-1]
    thresholds = thresholds[thresholds != NEVER_ACCEPTED]
    return AcceptCounts(
        thresholds,
        len(positive_scores) - np.searchsorted(np.sort(positive_scores), thresholds),
        len(negative_scores) - np.searchsorted(np.sort(negative_scores), thresholds),
    )


def compute_curve(
    positive_scores: Sequence[float] | np.ndarray, negative_scores: Sequence[float] | np.ndarray
) -> Curve | None:
    """Return the curve, or None without both kinds of scores."""
    positive_count = len(positive_scores)
    negative_count = len(negative_scores)
    if not (positive_count and negative_count):
        return None
    counts = count_accepts(np.asarray(positive_scores), np.asarray(negative_scores))
    true_percents = 100 * counts.true_counts / positive_count
    false_percents = 100 * counts.false_counts / negative_count
    is_corner = np.ones(len(counts.thresholds), bool)
    for percents in (true_percents, false_percents):
        is_corner[1:-1] &= percents[:-2] != percents[2:]
    points = [
        CurvePoint(
            counts.get_threshold(index), float(true_percents[index]), float(false_percents[index])
        )
        for index in np.flatnonzero(is_corner).tolist()
    ]
    operating_points = []
    for target_percent in _FALSE_ACCEPT_PERCENTS:
        if 100 / negative_count <= target_percent:
            # Of the thresholds with the most true accepts, this is the highest.
            index = int(counts.true_counts[false_percents <= target_percent].argmax())
            operating_points.append(
                OperatingPoint(
                    target_percent,
                    counts.get_threshold(index),
                    Rate.from_counts(int(counts.true_counts[index]), positive_count),
                    Rate.from_counts(int(counts.false_counts[index]), negative_count),
                )
            )
    # If some negatives are never accepted, the curve ends early, and continues horizontally.
    area = np.trapezoid([*true_percents, true_percents[-1]], [*false_percents, 100]) / 100**2
    return Curve(points, operating_points, float(area))

"""Computes the threshold that a given fraction of strangers' scores reach."""

import math

import numpy as np

from engine.pipeline.verifier import SAME_PERSON_SIMILARITY, compute_similarity_matrix

FIXED_VERIFIER_THRESHOLD = 0.55
"""A distance of 0.45 from the centroid."""


def can_resolve_rate(score_count: int, rate: float) -> bool:
    """Return whether a new score exceeds the highest of `score_count` with at most `rate`."""
    return (score_count + 1) * rate >= 1


def compute_threshold(stranger_scores: np.ndarray, rate: float) -> float:
    """Return a threshold that a new stranger's score reaches with a probability of `rate`.

    With too few scores to resolve `rate`, extrapolate with a Gumbel distribution: each score is a
    maximum over the known people.
    """
    scores = np.sort(stranger_scores.astype(float))
    if can_resolve_rate(len(scores), rate):
        # A new score exceeds the k-th highest of n with a probability of k / (n + 1).
        return math.nextafter(scores[-math.floor((len(scores) + 1) * rate)], math.inf)
    scale = scores.std(ddof=1) * math.sqrt(6) / math.pi
    quantile = scores.mean() - scale * (np.euler_gamma + math.log(-math.log1p(-rate)))
    return math.nextafter(max(quantile, scores[-1]), math.inf)


def compute_impostor_scores(
    templates: np.ndarray, labels: np.ndarray, centroids: np.ndarray
) -> np.ndarray:
    """Return each known photo's highest similarity to the verifier's centroid of another person.

    The verifier was not trained with these labels, so to the rest of the gallery each person is a
    real stranger. Misfiled photos and people with two labels are omitted.
    """
    scores = []
    # One person at a time, as a matrix of all pairs would need gigabytes for 10,000 people.
    for label, centroid in enumerate(centroids):
        rows = np.vstack([centroid, templates[labels == label]])
        matrix = compute_similarity_matrix(rows, centroids)
        is_other_person = matrix[0] < SAME_PERSON_SIMILARITY
        similarities = matrix[1:]
        other_scores = similarities[:, is_other_person].max(1, initial=-np.inf)
        scores.append(other_scores[other_scores < similarities[:, label]])
    all_scores = np.concatenate(scores)
    return all_scores[np.isfinite(all_scores)]

"""Averages a person's templates into a centroid, without those of other people's photos."""

from collections.abc import Sequence

import numpy as np

from engine.pipeline.gallery import CENTROID_DTYPE, Gallery, Person
from engine.pipeline.verifier import PAIR_THRESHOLD, compute_similarity_matrix


def find_consistent_templates(templates: np.ndarray) -> np.ndarray:
    """Return a mask of the verifier's `templates` that match the most central one."""
    similarities = compute_similarity_matrix(templates, templates)
    return similarities[similarities.sum(1).argmax()] >= PAIR_THRESHOLD


def compute_centroid(templates: np.ndarray, is_verifier: bool) -> np.ndarray:
    """Return the centroid of the verifier's templates, or of the recogniser's unit embeddings."""
    if is_verifier:
        mask = find_consistent_templates(templates)
        # Without a majority, nothing tells which photos are wrong.
        return (templates[mask] if mask.mean() > 0.5 else templates).mean(0).astype(CENTROID_DTYPE)
    total = templates.sum(0)
    return (total / max(np.linalg.norm(total), 1e-12)).astype(CENTROID_DTYPE)


def create_gallery(
    names: Sequence[str], templates: np.ndarray, labels: np.ndarray, is_verifier: bool
) -> Gallery:
    """Return the gallery of a model's classes. `labels` has each template's index in `names`."""
    people = [
        Person(name, label, compute_centroid(templates[labels == label], is_verifier))
        for label, name in enumerate(names)
    ]
    return Gallery(people, is_verifier)

import numpy as np
import pytest

from engine.export.thresholds import compute_impostor_scores, compute_threshold
from engine.inference.centroids import compute_centroid


@pytest.mark.parametrize(("score_count", "rate"), [(20, 0.01), (99, 0.01), (500, 0.01), (60, 0.1)])
def test_new_strangers_reach_the_threshold_at_about_the_rate(score_count, rate):
    generator = np.random.default_rng(0)
    # Each score is a maximum over 40 known people.
    scores = generator.normal(size=(60_000, 40)).max(1)
    samples = generator.choice(scores, (400, score_count))
    actual = np.mean([(scores >= compute_threshold(sample, rate)).mean() for sample in samples])
    assert 0.5 * rate < actual < 1.25 * rate


def test_tied_scores_do_not_reach_their_threshold():
    assert compute_threshold(np.ones(200, np.float32), 0.01) > 1


def test_impostor_scores_omit_misfiled_photos_and_second_labels():
    centroids = np.array([[0, 0], [1, 0], [1, 0.1]], np.float32)  # the last two are one person
    templates = np.array([[0.1, 0], [0.95, 0], [1, 0], [1, 0.1]], np.float32)
    scores = compute_impostor_scores(templates, np.array([0, 0, 1, 2]), centroids)
    assert scores == pytest.approx([0.1, 0, -0.005], abs=1e-3)


def test_centroid_ignores_a_minority_of_other_faces():
    templates = np.array([[0, 0], [0.2, 0], [0.1, 0], [0, 1]], np.float32)
    assert compute_centroid(templates, True) == pytest.approx([0.1, 0], abs=1e-3)
    assert compute_centroid(templates[2:], True) == pytest.approx([0.05, 0.5], abs=1e-3)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.pipeline.chip_region import _CHIP_LANDMARKS, CHIP_SIZE, fit_chip_region
from engine.pipeline.gallery import CENTROID_DTYPE, Gallery, Person
from engine.pipeline.verifier import (
    compute_similarity,
    compute_similarity_matrix,
)

CENTROIDS = np.eye(5, dtype=CENTROID_DTYPE)
TEMPLATES = CENTROIDS.astype(np.float32)
TRAINED = [Person(name, index, CENTROIDS[index]) for index, name in enumerate("abcd")]
ENROLLED = Person("new", None, CENTROIDS[4])
LOGITS = np.array([[4.0, 3.0, 2.0, 1.0]], np.float32)


def match_face(people, template_index, has_verifier=True):
    [match] = Gallery(people, has_verifier).match_faces(LOGITS, TEMPLATES[[template_index]])
    return match


def test_highest_logit_is_the_match_without_a_verifier():
    expected_confidence = np.exp(4) / np.exp([4, 3, 2, 1]).sum()
    assert match_face(TRAINED, 1, False) == ("a", pytest.approx(expected_confidence), 4)


def test_verifier_selects_only_from_the_shortlist():
    assert match_face(TRAINED, 2)[::2] == ("c", 1)
    assert match_face(TRAINED, 3)[::2] == ("a", pytest.approx(1 - 2**0.5))


def test_model_decides_between_two_classes_of_one_person():
    twin = Person("twin", 0, CENTROIDS[1] * 0.875)
    assert match_face([twin, *TRAINED[1:]], 1)[::2] == ("twin", 0.875)


@pytest.mark.parametrize("has_verifier", [True, False])
def test_removed_person_is_never_the_match(has_verifier):
    assert match_face(TRAINED[1:], 0, has_verifier).name == "b"


def test_enrolled_person_matches_only_if_closest():
    assert match_face([*TRAINED, ENROLLED], 4) == ("new", None, 1)
    assert match_face([*TRAINED, ENROLLED], 4, has_verifier=False) == ("new", None, None)
    assert match_face([*TRAINED, ENROLLED], 1).name == "b"
    assert match_face([ENROLLED], 1).name == "new"


@given(st.integers(0, 1000))
def test_similarity_matrix_equals_pairwise_similarities(seed):
    first, second = np.random.default_rng(seed).normal(size=(2, 4, 16))
    expected = compute_similarity(first[:, None], second)
    assert compute_similarity_matrix(first, second) == pytest.approx(expected)


@given(st.floats(0.2, 5), st.floats(-3, 3))
def test_chip_region_inverts_a_similarity_transform(scale, angle):
    points = scale * np.exp(1j * angle) * (_CHIP_LANDMARKS - CHIP_SIZE / 2 * (1 + 1j)) + 400 + 300j
    region = fit_chip_region(np.column_stack([points.real, points.imag]), 1000)
    expected = 0.4, 0.3, scale * CHIP_SIZE / 1000, angle
    assert (region.x, region.y, region.side, region.angle) == pytest.approx(expected, abs=1e-9)

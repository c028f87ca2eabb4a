"""Compares the figures with scikit-learn's on the same scores."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, sem
from sklearn import metrics
from sklearn.model_selection import PredefinedSplit

from engine.evaluation.error_sheet import select_worst_errors
from engine.evaluation.identification import PhotoResult, compute_evaluation
from engine.evaluation.rates import Rate, compute_curve
from engine.evaluation.verification import PairResult, compute_pair_evaluation

PEOPLE = ["a", "b", "c", "d"]
THRESHOLD = 0.5
# Few distinct values, so that ties are frequent.
SCORE_LISTS = st.lists(st.integers(-8, 8).map(lambda value: value / 4), min_size=1, max_size=40)
SEEDS = range(3)


def create_photo(person, nearest, score, *, trained_on=False, threshold=THRESHOLD):
    is_named = None not in (score, threshold) and score >= threshold
    label = nearest if is_named else None
    return PhotoResult("path", person, person in PEOPLE, label, nearest, score, trained_on)


def generate_photos(seed):
    """Return photos of known people and strangers, with tied scores and some without a face."""
    generator = np.random.default_rng(seed)
    photos = []
    for person in generator.choice([*PEOPLE, "x", "y", "z"], 400).tolist():
        is_correct = person in PEOPLE and generator.random() < 0.7
        nearest = person if is_correct else str(generator.choice(PEOPLE))
        score = round(generator.normal(0.7 if is_correct else 0.3, 0.2), 2)
        has_face = generator.random() > 0.05
        photos.append(create_photo(person, *((nearest, score) if has_face else (None, None))))
    return photos


def assert_curve_matches(curve, is_positive, scores, true_scale=1.0):
    false_rates, true_rates, thresholds = metrics.roc_curve(
        is_positive, scores, drop_intermediate=False
    )
    true_rates = true_scale * true_rates
    expected = dict(zip(thresholds, zip(true_rates, false_rates, strict=True), strict=True))
    for point in curve.points:
        threshold = np.inf if point.threshold is None else point.threshold
        actual = (point.true_accept_percent / 100, point.false_accept_percent / 100)
        assert actual == pytest.approx(expected[threshold])
    # An equal area shows that only redundant points were omitted.
    area = true_scale * metrics.roc_auc_score(is_positive, scores)
    false_percents = [point.false_accept_percent for point in curve.points]
    true_percents = [point.true_accept_percent for point in curve.points]
    assert metrics.auc(false_percents, true_percents) / 1e4 == pytest.approx(area)
    assert curve.area == pytest.approx(area)
    for point in curve.operating_points:
        expected_rate = true_rates[false_rates <= point.target_percent / 100].max()
        assert point.true_accepts.percent == pytest.approx(100 * expected_rate)
        threshold = np.inf if point.threshold is None else point.threshold
        actual = (point.true_accepts.percent / 100, point.false_accepts.percent / 100)
        assert actual == pytest.approx(expected[threshold])


@given(SCORE_LISTS, SCORE_LISTS)
def test_curve_matches_scikit_learn(positive_scores, negative_scores):
    is_positive = [True] * len(positive_scores) + [False] * len(negative_scores)
    curve = compute_curve(positive_scores, negative_scores)
    assert_curve_matches(curve, is_positive, positive_scores + negative_scores)


@pytest.mark.parametrize(
    ("negative_count", "expected"), [(9, []), (99, [5, 10]), (1000, [0.1, 1, 5, 10])]
)
def test_operating_point_needs_enough_negatives(negative_count, expected):
    curve = compute_curve([1], np.arange(negative_count))
    assert [point.target_percent for point in curve.operating_points] == expected


@pytest.mark.parametrize(("count", "total"), [(0, 7), (3, 7), (7, 7), (999, 1000)])
def test_interval_matches_scipy(count, total):
    expected = binomtest(count, total).proportion_ci(method="wilson")
    rate = Rate.from_counts(count, total)
    assert rate.interval == pytest.approx((100 * expected.low, 100 * expected.high), abs=1e-4)
    assert 0 <= rate.interval[0] <= rate.percent <= rate.interval[1] <= 100


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
@pytest.mark.parametrize("seed", SEEDS)
def test_identification_matches_scikit_learn(seed):
    photos = generate_photos(seed)
    evaluation = compute_evaluation(photos, PEOPLE, THRESHOLD, {})

    known = [photo for photo in photos if photo.known]
    people = [photo.person for photo in known]
    nearest = [photo.nearest or "-" for photo in known]
    labels = [photo.label or "-" for photo in known]
    strangers = [photo for photo in photos if not photo.known and photo.nearest]
    is_named = [bool(photo.label) for photo in strangers]
    assert [
        evaluation.known.nearest_correct.percent / 100,
        evaluation.known.identified.percent / 100,
        evaluation.balanced_accuracy / 100,
        evaluation.strangers.named.percent / 100,
        *(person.identified.percent / 100 for person in evaluation.people),
    ] == pytest.approx(
        [
            metrics.accuracy_score(people, nearest),
            metrics.accuracy_score(people, labels),
            metrics.balanced_accuracy_score(people, nearest),
            metrics.zero_one_loss([False] * len(strangers), is_named),
            *metrics.recall_score(people, labels, labels=PEOPLE, average=None),
        ]
    )

    # The curve is the ROC of the correctly matched photos, scaled by their proportion.
    correct = [photo for photo in known if photo.nearest == photo.person]
    assert_curve_matches(
        evaluation.curve,
        [photo.known for photo in correct + strangers],
        [photo.score for photo in correct + strangers],
        len(correct) / len(known),
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_confusions_match_scikit_learn(seed):
    photos = generate_photos(seed)
    names = [*PEOPLE, "x", "y", "z"]
    named_counts, nearest_counts = np.zeros((2, len(names), len(names)), int)
    for item in compute_evaluation(photos, PEOPLE, THRESHOLD, {}).confusions:
        cell = (names.index(item.person), names.index(item.taken_for))
        named_counts[cell] = item.named
        nearest_counts[cell] = item.photos

    def compute_off_diagonal(answers):
        people = [photo.person for photo in photos]
        matrix = metrics.confusion_matrix(people, [name or "-" for name in answers], labels=names)
        return matrix - np.diag(matrix.diagonal())

    assert (named_counts == compute_off_diagonal(photo.label for photo in photos)).all()
    expected = compute_off_diagonal(photo.nearest for photo in photos)
    assert (nearest_counts == expected)[: len(PEOPLE)].all()


def test_each_known_photo_has_one_outcome():
    known = compute_evaluation(generate_photos(0), PEOPLE, THRESHOLD, {}).known
    rates = (known.identified, known.misnamed, known.called_unknown, known.no_face)
    assert all(rate.count for rate in rates)
    assert sum(rate.count for rate in rates) == known.identified.total


def test_photo_without_face_improves_no_rate():
    photos = [create_photo(person, "a", 0.9) for person in "ax"]
    photos += [create_photo(person, None, None) for person in "ax"]
    evaluation = compute_evaluation(photos, PEOPLE, THRESHOLD, {})
    assert evaluation.known.identified.percent == 50
    assert evaluation.strangers.named.percent == 100
    assert evaluation.known.no_face.count == evaluation.strangers.no_face.count == 1
    assert evaluation.absent_people == ["b", "c", "d"]


def test_match_without_score_is_named_at_no_threshold():
    photos = [create_photo(person, "a", score) for person in "ax" for score in (0.9, None)]
    evaluation = compute_evaluation(photos, PEOPLE, THRESHOLD, {})
    last_point = evaluation.curve.points[-1]
    assert evaluation.known.nearest_correct.percent == 100
    assert last_point.true_accept_percent == evaluation.known.identified.percent == 50
    assert last_point.false_accept_percent == evaluation.strangers.named.percent == 50


@pytest.mark.parametrize(("include_trained", "expected"), [(False, 0), (True, 50)])
def test_trained_photos_are_scored_only_on_request(include_trained, expected):
    photos = [create_photo("a", "a", 0.9, trained_on=True), create_photo("a", "b", 0.9)]
    evaluation = compute_evaluation(photos, PEOPLE, THRESHOLD, {}, include_trained=include_trained)
    assert evaluation.known.identified.percent == expected
    assert evaluation.trained_on.photos == 1
    assert evaluation.photos == photos


def test_model_without_threshold_has_curve_but_no_rates_of_naming():
    photos = [create_photo(person, "a", 0.9, threshold=None) for person in "abx"]
    evaluation = compute_evaluation(photos, PEOPLE, None, {})
    assert evaluation.known.identified is evaluation.strangers.named is None
    assert evaluation.known.nearest_correct.percent == 50
    assert evaluation.curve.points[-1].true_accept_percent == 50
    assert list(select_worst_errors(evaluation).values()) == [[photos[1]], [photos[2]]]


def test_worst_errors_are_the_most_confident():
    photos = generate_photos(0)
    evaluation = compute_evaluation(photos, PEOPLE, THRESHOLD, {})
    misnamed, strangers, rejected = select_worst_errors(evaluation).values()
    assert all(photo.known and photo.label not in (None, photo.person) for photo in misnamed)
    stranger_scores = [photo.score for photo in photos if photo.label and not photo.known]
    assert [photo.score for photo in strangers] == sorted(stranger_scores, reverse=True)[:16]
    known_scores = [photo.score for photo in photos if photo.nearest and photo.known]
    assert [photo.score for photo in rejected] == sorted(known_scores)[:16]


@pytest.mark.parametrize("seed", SEEDS)
def test_verification_matches_scikit_learn(seed):
    is_same = np.arange(600) % 2 == 0
    folds = np.arange(600) // 60
    scores = np.random.default_rng(seed).normal(0.3 + 0.3 * is_same, 0.12).round(2)
    pairs = [
        PairResult("first", "second", *values)
        for values in zip(is_same.tolist(), folds.tolist(), scores.tolist(), strict=True)
    ]
    evaluation = compute_pair_evaluation(pairs, THRESHOLD, {})

    assert_curve_matches(evaluation.curve, is_same, scores)
    _, false_count, _, true_count = metrics.confusion_matrix(is_same, scores >= THRESHOLD).ravel()
    assert evaluation.at_threshold.true_accepts.count == true_count
    assert evaluation.at_threshold.false_accepts.count == false_count
    validation = evaluation.cross_validation
    accuracies = []
    splits = PredefinedSplit(folds).split()
    for fold, (fitted, held_out) in zip(validation.folds, splits, strict=True):
        false_rates, true_rates, _ = metrics.roc_curve(is_same[fitted], scores[fitted])
        is_accepted = scores >= fold.threshold
        fitted_accuracy = metrics.accuracy_score(is_same[fitted], is_accepted[fitted])
        assert fitted_accuracy == pytest.approx((1 + true_rates - false_rates).max() / 2)
        accuracies.append(100 * metrics.accuracy_score(is_same[held_out], is_accepted[held_out]))
    assert validation.accuracy == pytest.approx(np.mean(accuracies))
    assert validation.standard_error == pytest.approx(sem(accuracies))


def test_unusable_pair_improves_no_figure():
    cases = [(True, 0.9), (False, 0.1), (True, None), (False, None)]
    pairs = [PairResult("a", "b", same, fold, score) for fold in (0, 1) for same, score in cases]
    evaluation = compute_pair_evaluation(pairs, THRESHOLD, {})
    assert evaluation.unusable_pairs == 4
    assert evaluation.cross_validation.accuracy == evaluation.at_threshold.accuracy.percent == 50
    assert evaluation.at_threshold.true_accepts == Rate.from_counts(2, 4)
    assert evaluation.at_threshold.false_accepts == Rate.from_counts(0, 2)


@pytest.mark.parametrize("cases", [[(True, 0.9)] * 4, [(True, None), (False, None)] * 2])
def test_pairs_without_both_usable_kinds_have_no_curve_or_cross_validation(cases):
    pairs = [PairResult("a", "b", same, fold, score) for fold, (same, score) in enumerate(cases)]
    evaluation = compute_pair_evaluation(pairs, None, {})
    assert evaluation.curve is evaluation.cross_validation is evaluation.at_threshold is None

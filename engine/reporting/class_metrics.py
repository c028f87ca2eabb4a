"""Per-class metrics of a model on the test split."""

import statistics
from collections import Counter, defaultdict

from engine.data.store import DataSummary
from engine.reporting.report_schema import AccuracyMetrics, ClassConfusion, ClassMetrics
from engine.reporting.statistics import compute_accuracy_interval
from engine.training.results import ScoringResult

_MAX_CONFUSION_COUNT = 10


def compute_class_metrics(test_result: ScoringResult, data: DataSummary) -> list[ClassMetrics]:
    """Return one row per class, in label order."""
    wrong_predictions: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for (label, predicted_label), count in _count_confusions(test_result, data).items():
        wrong_predictions[label][data.labels[predicted_label]] = count
    return [
        _create_class_row(class_name, image_count, wrong_predictions[label])
        for label, (class_name, image_count) in enumerate(
            zip(data.labels, data.tested, strict=True)
        )
    ]


def compute_test_metrics(
    test_result: ScoringResult | None, data: DataSummary | None
) -> AccuracyMetrics:
    """Return the accuracy's interval and, for labelled data, the balanced accuracy."""
    if not (test_result and data):
        return {"test_interval": None, "balanced_accuracy": None}
    error_count = len(test_result.misclassifications)
    balanced_accuracy = (
        None if data.is_unlabelled else _compute_balanced_accuracy(test_result, data)
    )
    return {
        "test_interval": compute_accuracy_interval(error_count, data.test_count),
        "balanced_accuracy": balanced_accuracy,
    }


def list_top_confusions(test_result: ScoringResult, data: DataSummary) -> list[ClassConfusion]:
    """Return the most frequent confusions. Of equal counts, the smaller class comes first."""
    counts = _count_confusions(test_result, data)
    label_pairs = sorted(counts, key=lambda pair: (-counts[pair], data.tested[pair[0]]))
    return [
        {
            "person": data.labels[label],
            "taken_for": data.labels[predicted_label],
            "photos": counts[label, predicted_label],
            "of": data.tested[label],
        }
        for label, predicted_label in label_pairs[:_MAX_CONFUSION_COUNT]
    ]


def _create_class_row(
    class_name: str, image_count: int, wrong_predictions: Counter[str]
) -> ClassMetrics:
    accuracy = 100 * (1 - wrong_predictions.total() / image_count) if image_count else None
    return {
        "person": class_name,
        "test_photos": image_count,
        "test_accuracy": accuracy,
        "most_taken_for": wrong_predictions.most_common(1)[0][0] if wrong_predictions else None,
    }


def _compute_balanced_accuracy(test_result: ScoringResult, data: DataSummary) -> float:
    """Return the mean accuracy of the classes that have test images."""
    accuracies = (row["test_accuracy"] for row in compute_class_metrics(test_result, data))
    return statistics.fmean(accuracy for accuracy in accuracies if accuracy is not None)


def _count_confusions(test_result: ScoringResult, data: DataSummary) -> Counter[tuple[int, int]]:
    """Count the misclassified images by true label and predicted label."""
    # The test split is sorted by label.
    labels = [label for label, image_count in enumerate(data.tested) for _ in range(image_count)]
    return Counter(
        (labels[image_index], predicted_label)
        for image_index, predicted_label in test_result.misclassifications.items()
    )

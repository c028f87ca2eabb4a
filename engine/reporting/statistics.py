"""95 % confidence intervals for accuracies and for gains in accuracy.

All cover the sampling of test images. Only `compute_mean_gain_interval` also covers the seed.
"""

import math
import statistics
from collections import Counter
from collections.abc import Collection, Sequence

_Z_95 = 1.959964


def compute_accuracy_interval(error_count: float, image_count: int) -> tuple[float, float]:
    """Return Wilson's interval for an accuracy, in per cent."""
    correct_count = image_count - error_count
    adjusted_count = image_count + _Z_95**2
    center = (correct_count + _Z_95**2 / 2) / adjusted_count
    adjusted_variance = correct_count * error_count / image_count + _Z_95**2 / 4
    half_width = _Z_95 * math.sqrt(adjusted_variance) / adjusted_count
    return 100 * (center - half_width), 100 * (center + half_width)


def compute_gain_interval(
    model_errors: Collection[int], control_errors: Collection[int], image_count: int
) -> tuple[float, float]:
    """Return Agresti and Min's interval for a paired difference, in percentage points.

    `model_errors` and `control_errors` are the indices of the misclassified images.
    """
    win_count = len(set(control_errors) - set(model_errors)) + 0.5
    loss_count = len(set(model_errors) - set(control_errors)) + 0.5
    adjusted_count = image_count + 2
    difference = win_count - loss_count
    half_width = _Z_95 * math.sqrt(win_count + loss_count - difference**2 / adjusted_count)
    return (
        100 * (difference - half_width) / adjusted_count,
        100 * (difference + half_width) / adjusted_count,
    )


def compute_mean_gain_interval(
    error_pairs: Sequence[tuple[Collection[int], Collection[int]]], image_count: int
) -> tuple[float, float]:
    """Return the interval for the mean gain over several seeds, in percentage points.

    Each of `error_pairs` holds one seed's misclassified indices: the model's, then the control's.
    The variation between seeds (Student's t) and that between images add in quadrature.
    """
    from scipy.special import stdtrit  # slow to import, and only several seeds need it

    seed_count = len(error_pairs)
    seed_gains = []
    net_wins_by_image: Counter[int] = Counter()
    for model_errors, control_errors in error_pairs:
        seed_gains.append((len(control_errors) - len(model_errors)) / image_count)
        # As lists, since a Counter would read the values of a mapping as counts.
        net_wins_by_image.update(list(control_errors))
        net_wins_by_image.subtract(list(model_errors))
    mean_gain = statistics.fmean(seed_gains)
    square_sum = sum((win_count / seed_count) ** 2 for win_count in net_wins_by_image.values())
    image_variance = max(0, square_sum / image_count - mean_gain**2)
    half_width = math.hypot(
        stdtrit(seed_count - 1, 0.975) * statistics.stdev(seed_gains) / math.sqrt(seed_count),
        _Z_95 * math.sqrt(image_variance / image_count),
    )
    # Both variances are zero if no answer differs, which does not show that none ever would.
    _, min_half_width_points = compute_gain_interval((), (), image_count)
    half_width_points = max(100 * half_width, min_half_width_points)
    return 100 * mean_gain - half_width_points, 100 * mean_gain + half_width_points

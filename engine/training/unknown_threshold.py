"""The least logit that gets a label, for images that have no real unknown classes to go by."""

import numpy as np

# The fraction of simulated unknown-class images that may exceed the threshold.
_FALSE_ACCEPT_RATE = 0.02
# The fraction of correctly classified images that the threshold rejects at a minimum.
_FALSE_REJECT_RATE = 0.1


@np.errstate(invalid="ignore")  # the logits of a diverged model are infinite
def compute_unknown_threshold(
    max_logits: np.ndarray, max_other_logits: np.ndarray, is_correct: np.ndarray
) -> float:
    """Return the threshold. `max_other_logits` is each image's maximum without its true class."""
    # Without its true class's logit, an image simulates an unknown class. On a good model real
    # unknown classes score higher than that, so the correct images set a lower bound too.
    lower_bounds = [np.quantile(max_other_logits, 1 - _FALSE_ACCEPT_RATE)]
    if is_correct.any():
        lower_bounds.append(np.quantile(max_logits[is_correct], _FALSE_REJECT_RATE))
    return float(max(lower_bounds))

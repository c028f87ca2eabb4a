"""The two stopping rules. Each returns why the last round ends the search, or else None."""

import math
from statistics import NormalDist

from engine.search.candidate import Candidate
from engine.search.tree import SearchRound, SearchTree

# One-sided, for a whole round.
_SIGNIFICANCE_LEVEL = 0.05
# A gain equal to search.threshold must not exceed it through floating-point error.
_GAIN_TOLERANCE = 1e-9


def apply_paired_loss_rule(tree: SearchTree) -> str | None:
    """Continue only if the winner leads its control by more than noise, and by more than before.

    The control has the base architecture, so one early gain would otherwise pass every later test.
    A round without a control compares the winner with its parent.
    """
    previous_round, last_round = tree.rounds[-2:]
    reference = last_round.control or previous_round.winner
    assert last_round.winner and reference
    differences = _subtract_losses(reference, last_round.winner)
    lead = math.fsum(differences)
    contender_count = sum(not candidate.is_control for candidate in last_round.candidates)
    noise_margin = _compute_noise_margin(differences, contender_count)
    comparison = (
        f"the winner of round {last_round.number} {'led' if lead >= 0 else 'trailed'} its "
        f"{'control' if last_round.control else 'parent'} by {abs(lead):.3g} in validation loss"
    )
    if lead <= noise_margin:
        return f"{comparison}, and only a lead above {noise_margin:.3g} is more than noise"
    previous_lead = _compute_lead(previous_round)
    if last_round.control and lead <= previous_lead:
        return f"{comparison}, no more than the {previous_lead:.3g} of the round before"
    return None


def apply_threshold_rule(tree: SearchTree, threshold: float) -> str | None:
    """Continue only if the winner gains more than `threshold` points over the previous winner."""
    previous_round, last_round = tree.rounds[-2:]
    assert last_round.winner and previous_round.winner
    gain = last_round.winner.best_epoch.val_accuracy - previous_round.winner.best_epoch.val_accuracy
    if gain <= threshold + _GAIN_TOLERANCE:
        return (
            f"round {last_round.number} changed validation accuracy by {gain:+.2f} points, "
            f"and the search goes on only above {threshold:+g}"
        )
    return None


def _compute_noise_margin(differences: list[float], contender_count: int) -> float:
    """Return the critical value of `sum(differences)` in a sign-flip test, by its normal limit.

    The winner was selected among `contender_count` candidates on the same images, so the level has
    Bonferroni's correction.
    """
    quantile = NormalDist().inv_cdf(1 - _SIGNIFICANCE_LEVEL / contender_count)
    return quantile * math.hypot(*differences)


def _compute_lead(search_round: SearchRound) -> float:
    """Return the control's validation loss minus the winner's, or 0 if there is no control."""
    if not (search_round.control and search_round.winner):
        return 0
    return math.fsum(_subtract_losses(search_round.control, search_round.winner))


def _subtract_losses(minuend: Candidate, subtrahend: Candidate) -> list[float]:
    pairs = zip(minuend.val_loss_parts, subtrahend.val_loss_parts, strict=True)
    return [first - second for first, second in pairs]

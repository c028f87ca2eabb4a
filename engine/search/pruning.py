"""Pruning by a short, annealed probe of each candidate.

All candidates wait at the rung, which is the probe's end, so their order of arrival has no effect.
"""

from collections.abc import Sequence

from engine.search.candidate import Candidate
from engine.search.decisions import CandidatesPruned


def decide_pruning(candidates: Sequence[Candidate], survivor_count: int) -> CandidatesPruned | None:
    """Prune all but the best `survivor_count` of `candidates`, once all have reached the rung.

    If a survivor fails later, a new decision restores the best pruned candidate. Return None if
    a candidate has yet to reach the rung, or if the decision would change nothing.
    """
    if any(map(_is_before_rung, candidates)):
        return None
    ranking = _rank_at_rung(candidates)
    pruned_ids = tuple(
        candidate.id
        for candidate in ranking[survivor_count:]
        if candidate.state in ("waiting", "pruned")
    )
    is_any_waiting = any(candidate.is_waiting_at_rung for candidate in ranking)
    already_pruned_ids = tuple(candidate.id for candidate in ranking if candidate.state == "pruned")
    if is_any_waiting or pruned_ids != already_pruned_ids:
        return CandidatesPruned(pruned_ids=pruned_ids)
    return None


def _is_before_rung(candidate: Candidate) -> bool:
    return (
        candidate.is_rung_pending and candidate.is_unfinished and not candidate.is_waiting_at_rung
    )


def _rank_at_rung(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Sort the candidates that have rung metrics and have not failed, best first."""
    # Accuracy changes in steps of one image, so siblings often tie on it. Loss separates them.
    losses = {
        candidate: candidate.rung_metrics.val_loss
        for candidate in candidates
        if candidate.rung_metrics and candidate.state != "failed"
    }
    return sorted(losses, key=lambda candidate: (losses[candidate], candidate.madds))

"""Numbers a candidate's epochs along its lineage, so that its curve continues its parent's."""

from engine.search.candidate import Candidate
from engine.search.tree import SearchTree
from engine.training.metrics import EpochMetrics


def count_inherited_epochs(tree: SearchTree, candidate: Candidate) -> int:
    """Return the number of epochs for which the ancestors of `candidate` were trained."""
    return sum(ancestor.epoch_count for ancestor in tree.get_lineage(candidate)[1:])


def number_epochs(candidate: Candidate, start_epoch: int) -> list[tuple[int, EpochMetrics]]:
    """Pair each entry of the candidate's history with its epoch, counted from `start_epoch`."""
    epoch_count = candidate.epoch_count
    # An evaluation without training is in the history, but is not an epoch.
    return [
        (start_epoch + min(number, epoch_count), metrics)
        for number, metrics in enumerate(candidate.history, 1)
    ]

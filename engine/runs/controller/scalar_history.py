"""Folds a journal into each candidate's scalars, in the order in which they were recorded."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from engine.runs.storage.curves import count_inherited_epochs, number_epochs
from engine.runs.storage.events import AttemptEvent, JournalEntry, SearchExtended
from engine.runs.storage.state import RunState
from engine.search.candidate import Candidate
from engine.search.tree import SearchTree


class Scalar(NamedTuple):
    tag: str
    step: int
    """The epoch, counted from the start of the base model's training."""
    value: float


@dataclass
class ScalarSeries:
    """One candidate's scalars. Within one `revision`, `wall_times` is only appended to."""

    candidate: Candidate
    revision: int = 0
    wall_times: dict[Scalar, float] = field(default_factory=dict)


class ScalarHistory:
    def __init__(self) -> None:
        self._state = RunState()
        self._series_by_id: dict[str, ScalarSeries] = {}

    def apply_entry(self, entry: JournalEntry) -> list[ScalarSeries]:
        """Return the series that `entry` has changed."""
        tree = self._state.tree
        event = entry.event
        candidates = []
        if isinstance(event, SearchExtended):  # it restarts the stopped candidates
            candidates = tree.open_candidates
        elif isinstance(event, AttemptEvent) and event.attempt_number in self._state.attempts:
            candidates = [tree.candidates[self._state.attempts[event.attempt_number].candidate_id]]
        self._state.apply_entry(entry)
        all_series = (
            self._series_by_id.setdefault(candidate.id, ScalarSeries(candidate))
            for candidate in candidates
        )
        return [series for series in all_series if self._update_series(series, entry.time)]

    def _update_series(self, series: ScalarSeries, wall_time: float) -> bool:
        """Return whether it has changed. Discarded training starts a new revision."""
        scalars = dict.fromkeys(_iterate_scalars(self._state.tree, series.candidate))
        if scalars.keys() == series.wall_times.keys():
            return False
        if not series.wall_times.keys() <= scalars.keys():
            series.revision += 1
            series.wall_times = {
                scalar: time for scalar, time in series.wall_times.items() if scalar in scalars
            }
        for scalar in scalars:
            series.wall_times.setdefault(scalar, wall_time)
        return True


def _iterate_scalars(tree: SearchTree, candidate: Candidate) -> Iterator[Scalar]:
    start_epoch = count_inherited_epochs(tree, candidate)
    for epoch, metrics in number_epochs(candidate, start_epoch):
        if metrics.train_loss is not None:
            yield Scalar("loss/train", epoch, metrics.train_loss)
        yield Scalar("loss/validation", epoch, metrics.val_loss)
        yield Scalar("accuracy/validation", epoch, metrics.val_accuracy)
    if rung_metrics := candidate.rung_metrics:
        epoch = start_epoch + math.ceil(candidate.rung_epochs)
        yield Scalar("rung/validation_loss", epoch, rung_metrics.val_loss)
        yield Scalar("rung/validation_accuracy", epoch, rung_metrics.val_accuracy)
    if candidate.test_result:
        epoch = start_epoch + candidate.epoch_count
        yield Scalar("accuracy/test", epoch, candidate.test_result.accuracy)

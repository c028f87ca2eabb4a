"""Estimate the time left in a search. Any round may be its last, so the result is a range."""

import heapq
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from engine.data.store import DataSummary
from engine.runs.storage.live_status import TimeLeft
from engine.runs.storage.state import RunState
from engine.search.candidate import Candidate
from engine.search.registry import create_strategy
from engine.search.strategy import Strategy
from engine.search.tree import SearchTree
from engine.settings.schema import Settings
from engine.training.jobs import plan_batches
from engine.training.metrics import find_best_epoch_index
from engine.training.results import JobProgress

# The time to validate on an image, as a fraction of the time to train on it.
_VALIDATION_COST = 0.35


class _JobDuration(NamedTuple):
    seconds_to_rung: float | None
    """None if the job does not stop at a rung."""
    seconds_after_rung: float


def estimate_time_left(
    settings: Settings, state: RunState, progress: Mapping[str, JobProgress], device_count: int
) -> TimeLeft | None:
    """Assume that `device_count` is constant. Return None until a throughput has been measured.

    Jobs that share a device end when they would one after another, each at their total throughput.
    """
    tree = state.tree
    if not (state.data and device_count and tree.open_candidates) or tree.end_reason:
        return None
    costs = []
    for search_round in tree.rounds[-2:]:
        for candidate in search_round.candidates:
            live = progress.get(candidate.id)
            images_per_s = (live or candidate).images_per_s
            job_count = live.mean_job_count if live else state.get_mean_job_count(candidate.id)
            if images_per_s:
                madds_per_s = images_per_s * job_count * candidate.madds
                costs.append(len(candidate.device_names) / madds_per_s)
    if not costs:
        return None
    strategy = create_strategy(settings, len(state.data.labels))
    cost = statistics.median(costs)
    min_seconds, max_seconds = (
        _SearchSimulation(
            strategy, state.data, tree, progress, device_count, cost, stops_early
        ).estimate_seconds()
        for stops_early in (True, False)
    )
    return TimeLeft(min_seconds=min_seconds, max_seconds=max_seconds)


@dataclass(frozen=True)
class _SearchSimulation:
    strategy: Strategy
    data: DataSummary
    tree: SearchTree
    progress: Mapping[str, JobProgress]
    device_count: int
    device_seconds_per_madd: float
    stops_early: bool
    """Every job and the search itself stop as early as the settings allow."""

    def estimate_seconds(self) -> int:
        is_ddp = self.strategy.settings.search.mode == "ddp"
        unfinished = [
            candidate for candidate in self.tree.open_candidates if candidate.is_unfinished
        ]
        running = [candidate for candidate in unfinished if candidate.state == "running"]
        waiting = [candidate for candidate in unfinished if candidate.state == "waiting"]
        group_sizes = (len(candidate.device_names) for candidate in running)
        group_size = min(
            self.device_count, max(group_sizes, default=self.device_count if is_ddp else 1)
        )
        jobs = [self._estimate_job(candidate, group_size) for candidate in running + waiting]
        open_round_seconds = self._simulate_round(jobs, group_size)
        return math.ceil(open_round_seconds + self._estimate_later_rounds(group_size))

    def _estimate_later_rounds(self, group_size: int) -> float:
        reference = self.tree.open_candidates[0]
        forecast = self.strategy.forecast_rounds(reference.round_number)
        if self.strategy.settings.search.mode == "hybrid" and not reference.round_number:
            # The base model has every device, which the later candidates divide among themselves.
            group_size = max(1, self.device_count // forecast.candidate_count)
        epoch_seconds = self._estimate_epoch_seconds(reference, group_size)
        job_seconds = self._count_epochs(forecast.epoch_count, 0) * epoch_seconds
        control_job = contender_job = _JobDuration(None, job_seconds)
        if forecast.rung_fraction:
            rung_epochs = forecast.rung_fraction * forecast.epoch_count
            seconds_to_rung = min(job_seconds, rung_epochs * epoch_seconds)
            contender_job = _JobDuration(seconds_to_rung, job_seconds)
        contender_count = forecast.candidate_count - forecast.control_count
        jobs = [contender_job] * contender_count + [control_job] * forecast.control_count
        round_count = self.tree.count_extension_rounds()
        if round_count is None:
            round_count = forecast.min_round_count if self.stops_early else forecast.max_round_count
        return round_count * self._simulate_round(jobs, group_size)

    def _simulate_round(self, jobs: Sequence[_JobDuration], group_size: int) -> float:
        """Schedule jobs up to the rung, then jobs with no rung, and then the rung's survivors."""
        end_times = [0.0] * (self.device_count // group_size)
        rung_jobs = [job for job in jobs if job.seconds_to_rung is not None]
        for job in rung_jobs:
            heapq.heapreplace(end_times, end_times[0] + (job.seconds_to_rung or 0))
        pruning_time = max(end_times)
        for job in jobs:
            if job.seconds_to_rung is None:
                heapq.heapreplace(end_times, end_times[0] + job.seconds_after_rung)
        for job in rung_jobs[: self.strategy.count_survivors(len(rung_jobs))]:
            heapq.heapreplace(end_times, max(end_times[0], pruning_time) + job.seconds_after_rung)
        return max(end_times)

    def _estimate_job(self, candidate: Candidate, group_size: int) -> _JobDuration:
        progress = self.progress.get(candidate.id, candidate)
        _, steps_per_epoch = plan_batches(candidate.train_settings, self.data.train)
        current_epoch = progress.step / steps_per_epoch
        best_index = find_best_epoch_index(progress.history) if progress.history else 0
        last_epoch = self._count_epochs(candidate.train_settings.epochs, best_index)
        epoch_seconds = self._estimate_epoch_seconds(candidate, group_size)
        if not candidate.is_rung_pending:
            return _JobDuration(None, max(0, last_epoch - current_epoch) * epoch_seconds)
        rung_epoch = max(current_epoch, min(last_epoch, candidate.rung_epochs))
        return _JobDuration(
            seconds_to_rung=(rung_epoch - current_epoch) * epoch_seconds,
            seconds_after_rung=last_epoch * epoch_seconds,
        )

    def _count_epochs(self, planned_count: int, best_epoch_index: int) -> int:
        patience = self.strategy.settings.train.patience
        if self.stops_early and patience:
            return min(planned_count, best_epoch_index + 1 + patience)
        return planned_count

    def _estimate_epoch_seconds(self, candidate: Candidate, group_size: int) -> float:
        image_count = self.data.train + _VALIDATION_COST * self.data.val
        return image_count * candidate.madds * self.device_seconds_per_madd / group_size

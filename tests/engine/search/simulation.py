"""Drives a strategy with simulated results, through the journal's events, as a controller would."""

import random
from typing import NamedTuple

from engine.runs.storage import events
from engine.runs.storage.conversion import convert_to_event, create_test_event
from engine.runs.storage.state import RunState
from engine.search.decisions import LatenciesMeasured, LatencyRequest
from engine.search.registry import create_strategy
from engine.settings.loading import validate_settings

CLASS_COUNT = 10
VAL_IMAGE_COUNT = 400
FAILURE_REASON = "the loss diverged"
LOSS_PART_COUNT = 16
_MAX_EVENT_COUNT = 1000


class SimulatedResult(NamedTuple):
    val_accuracy: float | None
    """None is a failure, which occurs after the rung if there is one."""
    rung_loss: float = 1
    score_ratios: tuple[float, ...] = ()
    val_loss_parts: tuple[float, ...] | None = None
    """By default, equal parts of a loss that is proportional to the error rate."""


def create_settings(strategy_name, backbone="mobilenet_v2", **search):
    defaults = {
        "strategy": strategy_name,
        "trials": 16,
        "max_rounds": 3,
        "survivors": 2,
        "threshold": 0.1,
    }
    return validate_settings(
        {
            "train": {"threads": 1, "base_threads": 1},
            "model": {"backbone": backbone},
            "data": {"size": 64},
            "search": defaults | search,
        }
    )


def create_random_results(seed):
    """Return a function that gives each candidate a random result, determined by its id."""

    def get_result(candidate):
        generator = random.Random(f"{seed} {candidate.id}")
        can_fail = candidate.round_number == 1 and candidate.id.endswith(("-3", ".2"))
        if can_fail and generator.random() < 0.5:
            return SimulatedResult(None, rung_loss=generator.random())
        return SimulatedResult(
            val_accuracy=60 + 2 * candidate.round_number + generator.randrange(4),
            rung_loss=generator.random(),
            score_ratios=tuple(1 + generator.random() / 8 for _ in candidate.probe_specs),
        )

    return get_result


def get_simulated_latency_ms(spec):
    """Weights cost time too, so latency and Mult-Adds rank models differently."""
    return (spec.mult_add_count + 5 * spec.parameter_count) / 3e7


class SearchSimulator:
    """Starts like a controller that resumes from `previous_events`."""

    def __init__(self, settings, previous_events=()):
        self.strategy = create_strategy(settings, CLASS_COUNT)
        self.events = []
        self._deleted_files = set()
        self._state = RunState()
        self.tree = self._state.tree
        self.tree.val_image_count = VAL_IMAGE_COUNT
        for event in previous_events:
            self.record_event(event)
        self.record_event(
            events.ControllerStarted(host="", pid=1, mode="concurrent", servers=(), versions={})
        )

    def run_search(self, get_result, select_candidate=lambda candidates: candidates[0]):
        """Train one candidate at a time until the search ends, and return the tree."""
        while not self.tree.end_reason:
            assert len(self.events) < _MAX_EVENT_COUNT, "the search does not end"
            decision = self.strategy.get_next_decision(self.tree)
            if decision:
                self._record_decision(decision)
                continue
            runnable = [
                candidate
                for candidate in self.tree.open_candidates
                if candidate.is_unfinished and not candidate.is_waiting_at_rung
            ]
            candidate = select_candidate(runnable)
            attempt = self._start_attempt(candidate)
            self.record_event(_create_result_event(attempt, candidate, get_result(candidate)))
        return self.tree

    def extend_search(self, round_count):
        """End the run, delete its obsolete checkpoints, and journal an extension."""
        self.record_event(events.ControllerEnded(state="finished"))
        self._deleted_files |= {
            candidate.file
            for candidate in self.tree.candidates.values()
            if candidate.file and candidate not in self.tree.retained_candidates
        }
        self.record_event(events.SearchExtended(round_count=round_count))

    def record_test_result(self, candidate, result):
        attempt = self._start_attempt(candidate)
        self.record_event(create_test_event(result, attempt))

    def record_event(self, event):
        self.events.append(event)
        self._state.apply_entry(events.JournalEntry(time=0, event=event))

    def _record_decision(self, decision):
        if isinstance(decision, LatencyRequest):
            specs = self.tree.base.spec, *decision.specs
            decision = LatenciesMeasured(
                latencies_ms=[(spec, get_simulated_latency_ms(spec)) for spec in specs],
                max_latency_ms=decision.max_latency_ms,
            )
        retained_ids = {model.id for model in self.tree.retained_candidates}
        for proposal in getattr(decision, "proposals", ()):
            assert proposal.parent_id in {None, *retained_ids}, "the parent's weights are deleted"
        self.record_event(convert_to_event(decision))

    def _start_attempt(self, candidate):
        parent = self.tree.candidates.get(candidate.parent_id)
        if parent and candidate.is_unfinished:
            assert parent.file not in {None, *self._deleted_files}, "the parent has no weights"
        assert candidate.file not in self._deleted_files, "the checkpoint is deleted"
        attempt = self._state.last_attempt_number + 1
        self.record_event(
            events.AttemptStarted(
                attempt_number=attempt, candidate_id=candidate.id, device_names=("server1:0",)
            )
        )
        return attempt


def serialize_and_parse(journal_events):
    """Return the events as a new controller would read them from the journal."""
    lines = (events.JournalEntry(time=0, event=event).model_dump_json() for event in journal_events)
    return [events.JournalEntry.model_validate_json(line).event for line in lines]


def _create_result_event(attempt, candidate, result):
    if result.val_accuracy is None and not candidate.is_rung_pending:
        return events.AttemptAbandoned(
            attempt_number=attempt, reason=FAILURE_REASON, recovery="give_up"
        )
    metrics = events.StoredEpoch(
        train_loss=1, val_loss=result.rung_loss, val_accuracy=result.val_accuracy or 0, threshold=0
    )
    fields = {
        "attempt_number": attempt,
        "file": f"checkpoints/{attempt}/1",
        "step": 1,
        "step_count": 1,
        "images_per_s": 1,
    }
    if candidate.is_rung_pending:
        return events.CheckpointRecorded(
            **fields | {"file": ""}, is_final=False, new_epochs=(), rung_metrics=metrics
        )
    default_parts = (1 - result.val_accuracy / 100,) * LOSS_PART_COUNT
    return events.CheckpointRecorded(
        **fields,
        is_final=True,
        new_epochs=(metrics,),
        score_ratios=result.score_ratios,
        val_loss_parts=result.val_loss_parts or default_parts,
    )

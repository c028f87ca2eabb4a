"""Convert decisions and worker messages to the journal's events, and back."""

from typing import Any

from engine.common.records import Record
from engine.runs.storage.events import (
    CandidatesPrunedEvent,
    CheckpointRecorded,
    DecisionEvent,
    LatenciesMeasuredEvent,
    RoundOpenedEvent,
    RoundWonEvent,
    SearchEndedEvent,
    StoredEpoch,
    StoredExecutionMode,
    StoredTestResult,
    TestScored,
)
from engine.search.decisions import (
    CandidatesPruned,
    Decision,
    LatenciesMeasured,
    RoundOpened,
    RoundWon,
    SearchEnded,
)
from engine.training.results import CheckpointSaved, ScoringResult

_EVENT_TYPES: dict[type[Decision], type[Any]] = {
    RoundOpened: RoundOpenedEvent,
    CandidatesPruned: CandidatesPrunedEvent,
    RoundWon: RoundWonEvent,
    SearchEnded: SearchEndedEvent,
    LatenciesMeasured: LatenciesMeasuredEvent,
}
_DECISION_TYPES: dict[type[DecisionEvent], type[Any]] = {
    event_type: decision_type for decision_type, event_type in _EVENT_TYPES.items()
}


def convert_record[Target: Record](source: Record, target_type: type[Target]) -> Target:
    """Copy the fields of `target_type` from the attributes of the same names, recursively."""
    return target_type.model_validate(source, from_attributes=True, by_alias=False, by_name=True)


def convert_to_event(decision: Decision) -> DecisionEvent:
    return convert_record(decision, _EVENT_TYPES[type(decision)])


def convert_to_decision(event: DecisionEvent) -> Decision:
    return convert_record(event, _DECISION_TYPES[type(event)])


def create_checkpoint_event(
    message: CheckpointSaved, attempt_number: int, recorded_epoch_count: int
) -> CheckpointRecorded:
    """Return the event for `message`, without the epochs that the journal already has."""
    progress = message.progress
    new_epochs = progress.history[recorded_epoch_count:]
    rung_metrics = message.rung_metrics
    return CheckpointRecorded(
        attempt_number=attempt_number,
        file=message.file,
        is_final=message.is_final,
        step=progress.step,
        step_count=progress.step_count,
        new_epochs=tuple(convert_record(epoch, StoredEpoch) for epoch in new_epochs),
        images_per_s=progress.images_per_s,
        mean_job_count=progress.mean_job_count,
        all_reduce_seconds=message.all_reduce_seconds,
        rung_metrics=convert_record(rung_metrics, StoredEpoch) if rung_metrics else None,
        score_ratios=message.score_ratios,
        val_loss_parts=message.val_loss_parts,
        execution_mode=convert_record(message.execution_mode, StoredExecutionMode),
    )


def create_test_event(message: ScoringResult, attempt_number: int) -> TestScored:
    result = convert_record(message, StoredTestResult)
    return TestScored(attempt_number=attempt_number, result=result)

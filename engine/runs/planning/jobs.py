"""Derive the jobs that a run's state calls for, and the recovery from a candidate's error."""

import math
from collections.abc import Sequence

from engine.cluster.cost_model import JobRequirements, StepTiming
from engine.cluster.device_ids import DeviceId, DeviceType
from engine.runs.storage.events import Recovery
from engine.runs.storage.inputs import InputModels
from engine.runs.storage.state import RunState
from engine.search.candidate import Candidate
from engine.settings.resolved import ResolvedTrainSettings
from engine.training.checkpoint_id import get_attempt_directory
from engine.training.jobs import Job, ScoringJob, TeacherModel, TrainingJob, plan_batches

MAX_TRY_COUNT = 2
_GPU_THREAD_COUNT = 2
_MIN_SHARED_JOB_COUNT = 1.5


def list_waiting_jobs(state: RunState) -> list[JobRequirements]:
    """Return the candidates that need training or, once the search has ended, a test score."""
    tree = state.tree
    if tree.end_reason:
        active_ids = {attempt.candidate_id for attempt in state.attempts.values()}
        candidates = [
            candidate
            for candidate in tree.get_test_candidates()
            if not candidate.test_result
            and candidate.id not in active_ids
            and candidate.error_count < MAX_TRY_COUNT
        ]
    else:
        candidates = [
            candidate
            for candidate in tree.open_candidates
            if candidate.state == "waiting" and not candidate.is_waiting_at_rung
        ]
    return [_get_requirements(candidate, state) for candidate in candidates]


def get_group_sizes(state: RunState) -> tuple[int | None, int | None]:
    """Return the group sizes of the latest round and the previous one, or None before any job.

    Scoring uses the latest round's size, and so its workers.
    """
    sizes = [
        max(len(candidate.device_names) for candidate in search_round.candidates) or None
        for search_round in state.tree.rounds[-2:]
    ]
    previous_size, latest_size = [None, None, *sizes][-2:]
    return latest_size, previous_size


def list_step_timings(train_settings: ResolvedTrainSettings, state: RunState) -> list[StepTiming]:
    """Return the journalled timings that can predict a later job, the oldest first."""
    timings = []
    for candidate_id, throughput in state.throughputs.items():
        candidate = state.tree.candidates[candidate_id]
        device_ids = tuple(map(DeviceId.from_string, throughput.device_names))
        lacks_all_reduce = len(device_ids) > 1 and throughput.all_reduce_seconds is None
        is_base_on_cpu_slot = (
            len(device_ids) == 1 and device_ids[0].type == "cpu" and not candidate.round_number
        )
        has_more_threads = train_settings.base_threads != train_settings.threads
        if lacks_all_reduce or (is_base_on_cpu_slot and has_more_threads):
            continue
        job = _get_requirements(candidate, state)
        images_per_s = throughput.images_per_s * throughput.mean_job_count
        timings.append(
            StepTiming(
                job=job,
                device_ids=device_ids,
                step_seconds=job.batch_size / images_per_s,
                all_reduce_seconds=throughput.all_reduce_seconds or 0,
                is_shared=throughput.mean_job_count >= _MIN_SHARED_JOB_COUNT,
            )
        )
    return timings


def get_max_thread_counts(train_settings: ResolvedTrainSettings) -> dict[DeviceType, int]:
    """Return the highest value of `select_thread_count` for each type of device."""
    cpu_thread_count = max(train_settings.threads, train_settings.base_threads)
    return {"cpu": cpu_thread_count, "cuda": _GPU_THREAD_COUNT}


def select_thread_count(
    train_settings: ResolvedTrainSettings, state: RunState, device_ids: Sequence[DeviceId]
) -> int:
    if device_ids[0].type == "cuda":
        return _GPU_THREAD_COUNT
    is_base_training_alone = len(state.tree.candidates) == len(device_ids) == 1
    if is_base_training_alone and not state.tree.end_reason:
        return train_settings.base_threads
    return train_settings.threads


def create_job(
    candidate: Candidate,
    state: RunState,
    input_models: InputModels,
    attempt_number: int,
    thread_count: int,
) -> Job:
    """Return the job that scores `candidate` if it is done, and else the one that trains it."""
    if candidate.state == "done":
        assert candidate.file
        return ScoringJob(
            number=attempt_number,
            spec=candidate.spec,
            train_settings=candidate.train_settings,
            micro_batch_count=candidate.micro_batch_count,
            thread_count=thread_count,
            weights_file=candidate.file,
            threshold=candidate.best_epoch.threshold,
        )
    parent = state.tree.candidates[candidate.parent_id] if candidate.parent_id else None
    teacher = input_models.teacher
    if candidate.distils_parent and teacher is None:
        assert parent and parent.file
        class_indices = tuple(range(parent.spec.classes))
        teacher = TeacherModel(
            spec=parent.spec, weights_file=parent.file, logit_indices=class_indices
        )
    return TrainingJob(
        number=attempt_number,
        spec=candidate.spec,
        train_settings=candidate.train_settings,
        micro_batch_count=candidate.micro_batch_count,
        thread_count=thread_count,
        round_number=candidate.round_number,
        parent_file=parent.file if parent else input_models.start_weights_file,
        checkpoint_file=candidate.file,
        rung_step=get_rung_step(candidate, state),
        segment=candidate.segment,
        probe_specs=candidate.probe_specs,
        teacher=teacher,
        output_directory=get_attempt_directory(attempt_number),
    )


def get_rung_step(candidate: Candidate, state: RunState) -> int | None:
    if not candidate.is_rung_pending:
        return None
    assert state.data
    _, steps_per_epoch = plan_batches(candidate.train_settings, state.data.train)
    return math.ceil(candidate.rung_epochs * steps_per_epoch)


def can_split_batch(candidate: Candidate, state: RunState, rank_count: int) -> bool:
    """Return whether its micro-batches are still larger than `MIN_MICRO_BATCH_SIZE`."""
    max_part_count = _get_requirements(candidate, state).max_rank_count
    return candidate.micro_batch_count * rank_count < max_part_count


def select_error_recovery(candidate: Candidate) -> Recovery:
    """Return the recovery from one more error of the candidate's own."""
    return "give_up" if candidate.error_count + 1 >= MAX_TRY_COUNT else "retry"


def _get_requirements(candidate: Candidate, state: RunState) -> JobRequirements:
    assert state.data
    batch_size, steps_per_epoch = plan_batches(candidate.train_settings, state.data.train)
    rung_step = get_rung_step(candidate, state)
    last_step = rung_step or candidate.train_settings.epochs * steps_per_epoch
    return JobRequirements(
        job_id=candidate.id,
        madds=candidate.madds,
        params=candidate.params,
        batch_size=batch_size,
        step_count=max(1, last_step - candidate.step),
        blocks_other_jobs=bool(rung_step),
        # Scoring has no steps to interleave, and a split batch did not fit even alone.
        needs_whole_device=candidate.state == "done" or candidate.micro_batch_count > 1,
    )

"""Estimate the duration of a search that has not started, with the forecast of a live one."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from engine.cluster.cost_model import ASSUMED_HARDWARE, JobRequirements
from engine.cluster.device_ids import DeviceId, DeviceSlot, DeviceType
from engine.common.errors import UserError
from engine.data.sources.file_counts import FileCounts
from engine.data.splits import HELD_OUT_FRACTION
from engine.data.store import DataSummary
from engine.runs.planning.forecast import estimate_time_left
from engine.runs.storage.live_status import TimeLeft
from engine.runs.storage.registry import list_runs
from engine.runs.storage.run_reader import RunReader
from engine.runs.storage.state import RunState
from engine.search.registry import create_strategy
from engine.settings.schema import Settings
from engine.training.jobs import plan_batches
from labtui.formatting.status_text import format_time_range

_MAX_READ_RUN_COUNT = 5
_MIN_CLASS_COUNT = 2


class MeasuredSpeed(NamedTuple):
    """The training throughput of one device in an earlier run."""

    run_name: str
    server_name: str
    device_type: DeviceType
    madds_per_s: float


def read_measured_speeds(runs_path: Path) -> list[MeasuredSpeed]:
    """Return the speed of each candidate of the latest runs, the most recent first."""
    speeds = []
    for directory in list_runs(runs_path)[:_MAX_READ_RUN_COUNT]:
        with contextlib.suppress(UserError, OSError):
            state = RunReader.from_directory(directory).state
            for candidate in reversed(state.tree.candidates.values()):
                if candidate.images_per_s and candidate.device_names:
                    device_id = DeviceId.from_string(candidate.device_names[0])
                    speed = candidate.images_per_s * candidate.madds / len(candidate.device_names)
                    speed *= state.get_mean_job_count(candidate.id)
                    speeds.append(
                        MeasuredSpeed(directory.name, device_id.server_name, device_id.type, speed)
                    )
    return speeds


def format_duration_estimate(
    settings: Settings,
    device_ids: Sequence[DeviceId],
    file_counts: FileCounts,
    speeds: Sequence[MeasuredSpeed],
) -> str:
    """Return the estimate and its basis: a speed of the same kind of device, or else a guess."""
    kinds = {(device_id.server_name, device_id.type) for device_id in device_ids}
    matches = (speed for speed in speeds if (speed.server_name, speed.device_type) in kinds)
    speed = next(matches, None)
    duration = estimate_duration(settings, device_ids, file_counts, speed)
    time_range = format_time_range(duration)
    if not file_counts.is_complete:
        time_range += " or more"
    basis = f"the speed of {speed.run_name}" if speed else "an assumed speed"
    return f"Estimate: {time_range}, at {basis}."


def estimate_duration(
    settings: Settings,
    device_ids: Sequence[DeviceId],
    file_counts: FileCounts,
    speed: MeasuredSpeed | None,
) -> TimeLeft:
    """Return the training time, which excludes preparation and the start of workers."""
    class_count = max(_MIN_CLASS_COUNT, file_counts.class_count)
    data = DataSummary.model_construct(  # type: ignore[call-arg]  # the forecast reads only these
        labels=[""] * class_count,
        train=max(1, estimate_training_image_count(file_counts)),
        val=int(file_counts.file_count * HELD_OUT_FRACTION),
    )
    state = RunState(data=data)
    state.tree.apply_decision(create_strategy(settings, class_count).plan_first_round())
    base = state.tree.base
    group = device_ids[:1] if settings.search.mode == "concurrent" else device_ids
    base.start_attempt(tuple(map(str, group)))

    hardware = ASSUMED_HARDWARE[group[0].type]
    if speed:
        hardware = replace(hardware, madds_per_s=speed.madds_per_s, min_step_seconds=0)
    batch_size, _ = plan_batches(settings.train, data.train)
    step = JobRequirements(base.id, base.madds, base.params, batch_size, step_count=1)
    step_seconds = hardware.estimate_job_seconds(step, (DeviceSlot(group[0]),))
    base.record_throughput(len(group) * batch_size / step_seconds)
    duration = estimate_time_left(settings, state, {}, len(device_ids))
    assert duration
    return duration


def estimate_training_image_count(file_counts: FileCounts) -> int:
    """Return the number of files that remain after the validation and test splits."""
    return int(file_counts.file_count * (1 - 2 * HELD_OUT_FRACTION))

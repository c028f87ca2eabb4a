"""Predict how a round's candidates would be placed on a set of devices."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from engine.cluster.cost_model import JobRequirements, StepTiming
from engine.cluster.device_ids import DeviceId, DeviceSlot, SlotGroup
from engine.cluster.placement import PlacementRequest, assign_devices
from engine.search.registry import create_strategy
from engine.search.strategy import Strategy
from engine.settings.schema import Settings
from engine.training.jobs import plan_batches

ASSUMED_TRAINING_IMAGE_COUNT = 10_000
"""Stands in for the size of a dataset that is not prepared yet."""


class RoundLayout(NamedTuple):
    candidate_count: int
    concurrent_job_count: int
    group_size: int
    max_round_count: int


def plan_round_layout(
    settings: Settings,
    slots: Sequence[DeviceSlot],
    train_image_count: int,
    after_round: int = 0,
    communication_domains: Mapping[DeviceId, str] | None = None,
    timings: Sequence[StepTiming] = (),
) -> RoundLayout:
    """Return the layout of the round that follows `after_round`, with all `slots` free."""
    strategy = create_strategy(settings, class_count=2)
    forecast = strategy.forecast_rounds(after_round)
    job = _create_requirements(strategy, train_image_count, forecast.epoch_count)
    jobs = [replace(job, job_id=str(index)) for index in range(forecast.candidate_count)]
    request = PlacementRequest(
        jobs, slots, communication_domains=communication_domains or {}, timings=timings
    )
    groups = assign_devices(settings.search.mode, request).values()
    return RoundLayout(
        candidate_count=forecast.candidate_count,
        concurrent_job_count=len(groups),
        group_size=max(map(len, groups), default=0),
        max_round_count=forecast.max_round_count,
    )


def plan_base_group(
    settings: Settings, slots: Sequence[DeviceSlot], communication_domains: Mapping[DeviceId, str]
) -> SlotGroup | None:
    """Predict the base model's slots before its dataset is known. None if `slots` is empty."""
    strategy = create_strategy(settings, class_count=2)
    job = _create_requirements(strategy, ASSUMED_TRAINING_IMAGE_COUNT, settings.train.epochs)
    request = PlacementRequest([job], slots, communication_domains=communication_domains)
    return assign_devices(settings.search.mode, request).get(job.job_id)


def _create_requirements(
    strategy: Strategy, train_image_count: int, epoch_count: int
) -> JobRequirements:
    spec = strategy.base_spec
    batch_size, steps_per_epoch = plan_batches(strategy.settings.train, train_image_count)
    step_count = max(1, epoch_count) * steps_per_epoch
    return JobRequirements("", spec.mult_add_count, spec.parameter_count, batch_size, step_count)

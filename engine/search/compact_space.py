"""The reductions that the strategy `compact` can apply, each of which makes a model smaller."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

from engine.models.spec import ModelSpec
from engine.models.stages import BLOCK_COUNT, CHANNEL_COUNT, EXPANSION_RATIO, StageChange, StagePlan
from engine.settings.schema import MIN_RESOLUTION

type Reduction = Callable[[ModelSpec], ModelSpec | None]
"""Returns the spec that is one step smaller, or None at the reduction's limit."""
type _ChangeGetter = Callable[[StagePlan], StageChange | None]

# A backbone with a total stride of 32 has a single output pixel at this side.
_MIN_INPUT_SIZE = 32
_MAX_RESOLUTION_STEP_COUNT = 16
_MIN_EXPANSION_RATIO = 2
_MIN_CHANNEL_COUNT = 16


def list_reduction_kinds(spec: ModelSpec) -> dict[str, list[Reduction]]:
    """Return the reductions of each kind, with those of later stages first."""
    positions = [stage.position for stage in reversed(spec.get_stages())]
    late_positions = positions[: math.ceil(len(positions) / 2)]
    early_positions = positions[len(late_positions) :]
    return {
        "late-blocks": _bind_stages(_remove_block, late_positions),
        "late-channels": _bind_stages(_narrow_stage, late_positions),
        "resolution": [_lower_resolution],
        "early-blocks": _bind_stages(_remove_block, early_positions),
        "early-channels": _bind_stages(_narrow_stage, early_positions),
    }


def iterate_reduced_specs(spec: ModelSpec, kind: str) -> Iterator[ModelSpec]:
    """Yield ever smaller specs: by the reductions of `kind` in turn, then by the other kinds'."""
    kinds = list_reduction_kinds(spec)
    for reductions in (kinds.pop(kind), *kinds.values()):
        previous_spec = None
        while spec != previous_spec:
            previous_spec = spec
            for reduce_spec in reductions:
                reduced_spec = reduce_spec(spec)
                if reduced_spec and _is_valid_reduction(reduced_spec, spec):
                    spec = reduced_spec
                    yield spec


def _is_valid_reduction(reduced_spec: ModelSpec, spec: ModelSpec) -> bool:
    return reduced_spec.mult_add_count < spec.mult_add_count and reduced_spec.has_all_originals


def _bind_stages(get_change: _ChangeGetter, positions: Sequence[int]) -> list[Reduction]:
    return [functools.partial(_reduce_stage, get_change, position) for position in positions]


def _reduce_stage(get_change: _ChangeGetter, position: int, spec: ModelSpec) -> ModelSpec | None:
    (stage,) = (stage for stage in spec.get_stages() if stage.position == position)
    change = get_change(stage)
    return spec.with_change(change) if change else None


def _remove_block(stage: StagePlan) -> StageChange | None:
    block_count = len(stage.blocks) - 1
    return StageChange(stage.position, BLOCK_COUNT, block_count) if block_count else None


def _narrow_stage(stage: StagePlan) -> StageChange | None:
    """Narrow the expansion first, as weight transfer then keeps its most important channels."""
    if EXPANSION_RATIO in stage.hyperparameters:
        expansion = stage.blocks[-1].convs[0]
        ratio = round(expansion.out_channels / expansion.in_channels)
        if ratio > _MIN_EXPANSION_RATIO:
            return StageChange(
                stage.position, EXPANSION_RATIO, min(ratio - 1, round(2 * ratio / 3))
            )
    # onnxruntime's fastest convolutions need a multiple of 8 or 16 channels.
    channel_count = 16 * (3 * stage.channel_count // 64)
    if CHANNEL_COUNT in stage.hyperparameters and channel_count >= _MIN_CHANNEL_COUNT:
        return StageChange(stage.position, CHANNEL_COUNT, channel_count)
    return None


def _lower_resolution(spec: ModelSpec) -> ModelSpec | None:
    step = 8 * math.ceil(spec.size / (8 * _MAX_RESOLUTION_STEP_COUNT))
    input_size = step * ((spec.input_size - 1) // step)
    if input_size < max(_MIN_INPUT_SIZE, MIN_RESOLUTION * spec.size):
        return None
    return spec.model_copy(update={"resolution": round(input_size / spec.size, 4)})

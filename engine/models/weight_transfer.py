"""Copies a parent's weights into a child network by block id, and initialises the new blocks."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from engine.models.block_id import BLOCK_KEY_PREFIX, DEPTH_STEM_ID, STEM_ID, BlockId
from engine.models.block_plan import BlockPlan
from engine.models.network import Network

# The axis of the expanded channels in each tensor of an inverted residual block.
_EXPANSION_AXES = {
    "convs.0.weight": 0,
    "convs.1.weight": 0,
    "convs.1.squeeze.weight": 1,
    "convs.1.excite.weight": 0,
    "convs.1.excite.bias": 0,
    "convs.2.weight": 1,
    **{
        f"norms.{index}.{name}": 0
        for index in (0, 1)
        for name in ("weight", "bias", "running_mean", "running_var")
    },
}


@torch.no_grad()
def transfer_weights(parent_state: Mapping[str, Tensor], child: Network) -> None:
    """Initialise `child` in place. An empty `parent_state` means training from scratch."""
    child_state = child.state_dict()
    parent_state = {**parent_state, **_sort_narrowed_expansions(parent_state, child)}
    for key in child_state.keys() & parent_state.keys():
        _copy_overlap(parent_state[key], child_state[key])
    inherited_ids = {
        BlockId.from_tensor_key(key) for key in parent_state if key.startswith(BLOCK_KEY_PREFIX)
    }
    for plan in child.block_plans:
        if plan.id in inherited_ids:
            continue
        is_replica = plan.id.kind == "replica"
        if plan.id == DEPTH_STEM_ID and parent_state:
            _initialize_depth_stem(child_state)
        elif plan.is_residual and not (is_replica and child.spec.replica == "random"):
            # This applies to original blocks too, which then learn faster from scratch.
            _initialize_residual_identity(plan, child_state)
        elif parent_state and plan.preserves_shape and not is_replica:
            # A MobileNetV1 block that the parent had removed.
            _initialize_dirac_identity(plan, child_state)


def narrow_to_shape(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """Return a view no larger than `shape`: the leading channels, and the centre of a kernel."""
    for axis, (length, max_length) in enumerate(zip(tensor.shape, shape, strict=True)):
        view_length = min(length, max_length)
        start = (length - view_length) // 2 if axis > 1 else 0
        tensor = tensor.narrow(axis, start, view_length)
    return tensor


def _sort_narrowed_expansions(
    parent_state: Mapping[str, Tensor], child: Network
) -> dict[str, Tensor]:
    """Return the tensors of each block whose expansion `child` narrows, with sorted channels.

    The sorted block computes the same function, and its leading channels contribute the most.
    """
    sorted_tensors = {}
    for plan in child.block_plans:
        owner_prefix = (BlockId(plan.id.position) if plan.is_tied else plan.id).key_prefix
        projection = parent_state.get(f"{owner_prefix}convs.2.weight")
        if projection is None or projection.shape[1] <= plan.convs[0].out_channels:
            continue
        activation_scales = parent_state[f"{owner_prefix}norms.1.weight"].abs()
        order = (activation_scales * projection.flatten(1).norm(dim=0)).argsort(
            descending=True, stable=True
        )
        for name, axis in _EXPANSION_AXES.items():
            key = plan.id.key_prefix + name
            if key in parent_state:
                sorted_tensors[key] = parent_state[key].index_select(axis, order)
    return sorted_tensors


def _copy_overlap(source: Tensor, target: Tensor) -> None:
    """Copy the region that both tensors have, so that a larger `target` gives the same outputs."""
    if target.ndim > 1:
        # The inherited output channels must ignore new input channels and new kernel elements.
        target[: len(source)].zero_()
    narrow_to_shape(target, source.shape).copy_(narrow_to_shape(source, target.shape))


def _initialize_depth_stem(state: Mapping[str, Tensor]) -> None:
    """Give the depth stem the colour stem's filters for a grey image, and as large a gain.

    Training hardly changes that gain, so the network would ignore a stem that starts weaker.
    """
    colour_weight = state[STEM_ID.format_weight_key(0)]
    state[DEPTH_STEM_ID.format_weight_key(0)].copy_(colour_weight.sum(1, keepdim=True))
    colour_gain = state[f"{STEM_ID.key_prefix}norms.0.weight"].abs().mean()
    state[f"{DEPTH_STEM_ID.key_prefix}norms.0.weight"].fill_(colour_gain)


def _initialize_residual_identity(plan: BlockPlan, state: Mapping[str, Tensor]) -> None:
    """Zero the block's last BatchNorm, so that only the shortcut contributes."""
    prefix = plan.id.key_prefix
    original_id = plan.id.original_id
    if original_id and plan.is_tied:
        # The shared convolutions were trained with the original's statistics and scales.
        for key, tensor in state.items():
            if key.startswith(prefix):
                tensor.copy_(state[original_id.key_prefix + key.removeprefix(prefix)])
    for tensor_name in ("weight", "bias"):
        state[f"{prefix}norms.{len(plan.convs) - 1}.{tensor_name}"].zero_()


def _initialize_dirac_identity(plan: BlockPlan, state: Mapping[str, Tensor]) -> None:
    for index, conv in enumerate(plan.convs):
        group_count = conv.out_channels if conv.is_depthwise else 1
        torch.nn.init.dirac_(state[plan.id.format_weight_key(index)], group_count)

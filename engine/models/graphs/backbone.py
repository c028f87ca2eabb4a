"""The graph of `Network.apply_backbone`."""

import itertools

import numpy as np

from engine.models.backbones import small_cnn
from engine.models.block_plan import BlockPlan, PoolKind
from engine.models.graphs.layers import LayerBuilder, Section
from engine.models.input_statistics import get_input_statistics
from engine.models.spec import ModelSpec


def add_backbone(builder: LayerBuilder, spec: ModelSpec, images: str) -> str:
    """Return one vector of `spec.feature_count` values for each image or glimpse."""
    plans = spec.get_blocks()
    stem_count = 2 if spec.input == "rgb+d" else 1
    stem_plans = plans[:stem_count][::-1]  # the depth stem is first, but reads the last channels
    stem_inputs = _add_stem_inputs(builder, spec, images, stem_plans)
    with builder.enter_section(Section.BACKBONE):
        stems = [_add_block(builder, *pair) for pair in zip(stem_plans, stem_inputs, strict=True)]
        output = builder.add_node("Add", *stems) if stem_count == 2 else stems[0]
        block_outputs = {stem_plans[0].id: output}
        for plan in plans[stem_count:]:
            output = _add_block(builder, plan, output)
            block_outputs[plan.id] = output
    if not spec.flat_head:
        return builder.add_node("Flatten", builder.add_node("GlobalAveragePool", output))
    return _add_flat_head(builder, block_outputs[spec.flat_head.early_block.id], output)


def _add_stem_inputs(
    builder: LayerBuilder, spec: ModelSpec, images: str, stem_plans: tuple[BlockPlan, ...]
) -> list[str]:
    """Normalize and resize `images`, and return the channels that each stem reads."""
    mean, deviation = np.array(get_input_statistics(spec), np.float32)[..., None, None]
    inputs = builder.add_node("Mul", builder.add_node("Sub", images, mean), 1 / deviation)
    if spec.view == "whole" and spec.input_size != spec.size:
        sizes = builder.add_node("Shape", inputs, end=2)
        sizes = builder.add_node("Concat", sizes, np.array([spec.input_size] * 2), axis=0)
        inputs = builder.add_node("Resize", inputs, "", "", sizes, mode="linear")
    if len(stem_plans) == 1:
        return [inputs]
    boundaries = itertools.accumulate((plan.in_channels for plan in stem_plans), initial=0)
    return [
        builder.add_node("Slice", inputs, np.array([start]), np.array([end]), np.array([1]))
        for start, end in itertools.pairwise(boundaries)
    ]


def _add_block(builder: LayerBuilder, plan: BlockPlan, inputs: str) -> str:
    shortcut = _add_pool(builder, inputs, plan.pool)
    output = shortcut
    for index in range(len(plan.convs)):
        output = _add_layer(builder, plan, index, output)
    if plan.projection:
        shortcut = _add_layer(builder, plan, len(plan.convs), shortcut)
    if not plan.is_residual:
        return output
    total = builder.add_node("Add", shortcut, output)
    return builder.add_activation(total, plan.residual_activation)


def _add_layer(builder: LayerBuilder, plan: BlockPlan, index: int, inputs: str) -> str:
    """Add `plan.all_convs[index]`, with its BatchNorm, activation and gate."""
    conv = plan.all_convs[index]
    key = f"blocks.{plan.id.original_id if plan.is_tied else plan.name}.convs.{index}"
    norm_key = f"blocks.{plan.name}.norms.{index}" if conv.has_batch_norm else ""
    group_count = conv.in_channels if conv.is_depthwise else 1
    output = builder.add_convolution(inputs, key, norm_key, conv.stride, group_count)
    output = builder.add_activation(output, conv.activation)
    if not conv.squeeze_channels:
        return output
    means = builder.add_node("GlobalAveragePool", output)
    squeezed = builder.add_node("Relu", builder.add_convolution(means, f"{key}.squeeze"))
    gate = builder.add_hard_sigmoid(builder.add_convolution(squeezed, f"{key}.excite"))
    return builder.add_node("Mul", output, gate)


def _add_pool(builder: LayerBuilder, inputs: str, pool: PoolKind | None) -> str:
    match pool:
        case None:
            return inputs
        case "2x2":
            return builder.add_max_pool(inputs, 2)
        case "3x3":
            return builder.add_max_pool(inputs, 3, stride=2, padding=1)
        case "global":
            return builder.add_node("GlobalAveragePool", inputs)


def _add_flat_head(builder: LayerBuilder, early_output: str, late_output: str) -> str:
    early_output = builder.add_max_pool(early_output, small_cnn.DOWNSAMPLING_FACTOR)
    mixed = builder.add_node(
        "Add",
        builder.add_convolution(early_output, "flat_head.early"),
        builder.add_convolution(builder.add_max_pool(late_output, 2), "flat_head.late"),
    )
    features = builder.add_node("Flatten", builder.add_activation(mixed, "leaky"))
    features = builder.add_linear(features, "flat_head.dense.2")
    features = builder.add_batch_norm(features, "flat_head.dense.3")
    return builder.add_batch_norm(builder.add_activation(features, "leaky"), "flat_head.dense.6")

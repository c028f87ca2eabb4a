"""Compares the CPU backend's layers with PyTorch's in float64."""

import copy

import numba
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from engine.kernels.backend import ACTIVATIONS, TORCH_BACKEND, SequentialBlock
from engine.kernels.cpu.backend import NumbaBackend
from tests.engine.kernels.layers import create_block, create_depthwise_layer, create_layer

# On first use, numba compiles the kernels and starts multiprocessing's resource tracker.
pytestmark = pytest.mark.integration

batch_shapes = st.tuples(st.integers(5, 7), st.integers(2, 19), st.integers(2, 19))


def run_blocks(backend, blocks, x, is_training):
    """Return the output, every gradient and every running statistic, in float64."""
    blocks = copy.deepcopy(blocks)
    layers = [layer for block in blocks for layer in block.layers]
    modules = nn.ModuleList(module for layer in layers for module in layer[:2])
    modules.to("cpu", x.dtype).train(is_training)
    x = x.clone().requires_grad_()
    output = backend.apply_blocks(x, blocks)
    output_gradient = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    gradients = torch.autograd.grad(output, (x, *modules.parameters()), output_gradient.to(output))
    statistics = [buffer for buffer in modules.buffers() if buffer.is_floating_point()]
    return [tensor.detach().double() for tensor in (output, *gradients, *statistics)]


def assert_matches_torch(blocks, x, is_training=True):
    actual = run_blocks(NumbaBackend(), blocks, x, is_training)
    expected = run_blocks(TORCH_BACKEND, blocks, x.double(), is_training)
    # A gradient that BatchNorm cancels is only rounding error, so the tolerance has a floor.
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        assert (actual_tensor - expected_tensor).norm() < 2e-3 * (expected_tensor.norm() + 1)


def create_images(batch_shape, channel_count):
    return torch.randn(batch_shape[0], channel_count, *batch_shape[1:])


@given(
    batch_shape=batch_shapes,
    channel_counts=st.tuples(*[st.sampled_from([3, 8, 24, 32, 56, 136])] * 2),
    kernel_size=st.sampled_from([1, 1, 3]),
    activation=st.sampled_from(list(ACTIVATIONS)),
    input_mean=st.sampled_from([0, 30]),
)
def test_dense_layer_matches_torch(
    batch_shape, channel_counts, kernel_size, activation, input_mean
):
    torch.manual_seed(sum(batch_shape))
    layer = create_layer(*channel_counts, kernel_size, activation=activation)
    x = create_images(batch_shape, channel_counts[0]) + input_mean
    assert_matches_torch([SequentialBlock((layer,), is_residual=False)], x)


@given(
    batch_shape=batch_shapes,
    channel_count=st.sampled_from([8, 12, 16, 48]),
    kernel_size=st.sampled_from([3, 5]),
    stride=st.sampled_from([1, 2]),
)
def test_depthwise_layer_matches_torch(batch_shape, channel_count, kernel_size, stride):
    torch.manual_seed(sum(batch_shape))
    layer = create_depthwise_layer(channel_count, stride, kernel_size)
    x = create_images(batch_shape, channel_count)
    assert_matches_torch([SequentialBlock((layer,), is_residual=False)], x)


@pytest.mark.parametrize("is_training", [True, False])
@pytest.mark.parametrize("part_count", [1, 3, 8])
def test_consecutive_blocks_match_torch(monkeypatch, is_training, part_count):
    monkeypatch.setattr(numba, "get_num_threads", lambda: part_count)
    torch.manual_seed(0)
    blocks = [create_block(8, 48, 16, stride=2), create_block(16, 96, 16), create_block(16, 96, 96)]
    assert_matches_torch(blocks, create_images((5, 21, 18), 8), is_training)


def test_relu6_propagates_nan():
    x = torch.randn(4, 8, 2, 2)
    x[1, 3, 0, 0] = torch.nan
    layer = create_depthwise_layer(8)
    nn.ModuleList(layer[:2]).cpu()
    assert NumbaBackend().apply_layer(x, layer)[:, 3].isnan().all()

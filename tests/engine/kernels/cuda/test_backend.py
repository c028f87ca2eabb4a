"""Compares the Triton kernels with PyTorch, on small shapes that the interpreter can run."""

import pytest
import torch

from engine.kernels.augmentation import RANDOM_VALUES_PER_IMAGE
from engine.kernels.backend import TORCH_BACKEND, SequentialBlock, Stems
from engine.kernels.cuda import backend
from engine.kernels.cuda.tiles import MatrixTile, StripTile
from tests.engine.kernels.cuda.reference import (
    TRITON_BACKEND,
    assert_matches_torch,
    collect_results,
)
from tests.engine.kernels.interpreter import optimize_interpreter
from tests.engine.kernels.layers import create_block, create_depthwise_layer, create_layer
from tests.engine.kernels.tiles import force_tiles
from tests.support.gpu import KERNEL_DEVICE, KERNEL_MARKS

pytestmark = KERNEL_MARKS


@pytest.fixture(autouse=True)
def prepare_test(monkeypatch):
    optimize_interpreter(monkeypatch)
    torch.manual_seed(0)


def create_pointwise_block(channel_count):
    return SequentialBlock((create_layer(channel_count, channel_count),), is_residual=False)


@pytest.mark.parametrize(
    "tile",
    [
        MatrixTile(32, 16, 16, 4, 2, 4),
        MatrixTile(32, 16, 16, 4, 2, 4, includes_weight_gradient=1),
        MatrixTile(32, 32, 32, 4, 2, 2),
    ],
    ids=["several chunks", "with weight gradient", "single chunk"],
)
def test_pointwise_tile_matches_torch(monkeypatch, tile):
    """There are more row tiles than programs, and the last tile on each axis is partial."""
    force_tiles(monkeypatch, tile, strip_tile=None)
    residual_layers = create_layer(18, 20), create_layer(20, 18, activation=None)
    blocks = [
        SequentialBlock((create_layer(12, 18, activation=None),), is_residual=False),
        SequentialBlock(residual_layers, is_residual=True),
    ]
    assert_matches_torch(torch.randn(2, 12, 7, 5), blocks)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(
    ("tile", "width"),
    [
        (StripTile(8, 8, 1, 4, 1, 8), 5),
        (StripTile(16, 16, 2, 4, 3, 1), 8),
        (StripTile(8, 16, 4, 4, 2, 1), 10),
    ],
    ids=["several programs on each axis", "whole strips", "partial strips"],
)
def test_depthwise_tile_matches_torch(monkeypatch, tile, width, stride):
    force_tiles(monkeypatch, MatrixTile(128, 16, 16, 4, 1, 1), tile)
    layers = create_layer(8, 12), create_depthwise_layer(12, stride)
    x = torch.randn(3, 8, 5, width)
    assert_matches_torch(x, [SequentialBlock(layers, is_residual=False)])


@pytest.mark.parametrize(
    ("shape", "channel_counts", "stride"),
    [
        ((1, 1), (8, 48, 8), 1),
        ((1, 1), (5, 19, 7), 2),
        ((1, 6), (24, 24, 16), 1),
        ((9, 1), (24, 24, 16), 2),
        ((2, 2), (8, 48, 8), 2),
        ((6, 7), (5, 19, 7), 2),
    ],
    ids=str,
)
def test_block_matches_torch_on_edge_case_shape(shape, channel_counts, stride):
    # With fewer values per channel, a variance can be too small for float32 to resolve.
    x = torch.randn(8, channel_counts[0], *shape)
    assert_matches_torch(x, [create_block(*channel_counts, stride)])


def create_tied_blocks():
    original = create_block(8, 24, 8)
    replica = create_block(8, 24, 8)
    tied_layers = tuple(
        replica_layer._replace(convolution=original_layer.convolution)
        for replica_layer, original_layer in zip(replica.layers, original.layers, strict=True)
    )
    return [original, replica._replace(layers=tied_layers)]


def create_residual_depthwise_blocks():
    separable_layers = create_depthwise_layer(8), create_layer(8, 8)
    separable_block = SequentialBlock(separable_layers, is_residual=False)
    return [separable_block, create_block(8, 8, 8), create_pointwise_block(8)]


def create_residual_after_relu6_blocks():
    return [create_pointwise_block(8), create_block(8, 16, 8)]


def create_partly_fusable_blocks():
    unfusable_block = create_block(8, 16, 8, kernel_size=5)
    return [create_pointwise_block(8), unfusable_block, create_block(8, 16, 8)]


@pytest.mark.parametrize(
    "create_blocks",
    [
        create_tied_blocks,
        create_residual_depthwise_blocks,
        create_residual_after_relu6_blocks,
        create_partly_fusable_blocks,
    ],
)
def test_block_sequence_matches_torch(create_blocks):
    assert_matches_torch(torch.randn(2, 8, 3, 4), create_blocks())


@pytest.mark.parametrize(
    ("channel_counts", "image_size", "input_side"),
    [((3,), 9, 9), ((4,), 10, 10), ((3, 1), 12, 7)],
    ids=["rgb", "rgbd", "rgb+d, resized"],
)
def test_stems_match_torch(channel_counts, image_size, input_side):
    mean, deviation = 50 + 50 * torch.rand(2, 1, sum(channel_counts), 1, 1).to(KERNEL_DEVICE)
    layers = tuple(create_layer(count, 24, kernel_size=3, stride=2) for count in channel_counts)
    images = 255 * torch.rand(3, sum(channel_counts), image_size, image_size)
    stems = Stems(layers, mean, deviation, input_side)
    assert_matches_torch(images, [create_block(24, 24, 8)], stems)


def test_statistics_of_nearly_constant_channels_match_torch():
    """Pretrained weights have channels whose mean is far larger than their standard deviation."""
    block = SequentialBlock((create_layer(8, 16),), is_residual=False)
    x = 3 + 0.1 * torch.randn(4, 8, 6, 6)
    block.layers[0].convolution.weight.data[:4] *= 1e-6
    expected = collect_results(TORCH_BACKEND, torch.float64, x, [block])
    actual = collect_results(TRITON_BACKEND, torch.float32, x, [block])
    torch.testing.assert_close(actual[0], expected[0], rtol=0, atol=0.01)
    torch.testing.assert_close(actual[-3:], expected[-3:], rtol=1e-4, atol=1e-5)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_nan_weight_propagates_through_residual_block():
    blocks = [create_block(8, 16, 8), create_pointwise_block(8)]
    blocks[0].layers[-1].convolution.weight.data[0] = torch.nan
    x = torch.randn(2, 8, 3, 3).to(KERNEL_DEVICE)
    assert TRITON_BACKEND.apply_blocks(x, blocks).isnan().all()


@pytest.mark.parametrize(
    ("batch_size", "last_operation"), [(2, "PermuteBackward0"), (3, "AddBackward0")]
)
def test_batch_above_offset_limit_falls_back_to_torch(monkeypatch, batch_size, last_operation):
    monkeypatch.setattr(backend, "_MAX_ELEMENT_COUNT", 2 * 16 * 3 * 3)
    x = torch.randn(batch_size, 8, 3, 3).to(KERNEL_DEVICE)
    output = TRITON_BACKEND.apply_blocks(x, [create_block(8, 16, 8)])
    assert output.grad_fn.name() == last_operation


@pytest.mark.parametrize("channel_count", [3, 4])
@pytest.mark.parametrize("flip_only", [False, True])
def test_gather_images_matches_torch(channel_count, flip_only):
    pixels = torch.randint(256, (6, 23, 23, 4), dtype=torch.uint8).to(KERNEL_DEVICE)
    rows = torch.tensor([5, 0, 3, 3]).to(KERNEL_DEVICE)
    random_values = 2 * torch.rand(4, RANDOM_VALUES_PER_IMAGE).to(KERNEL_DEVICE) - 1
    random_values[0] = 1
    random_values[1] = -1
    arguments = pixels[..., :channel_count], rows, random_values, flip_only
    actual = TRITON_BACKEND.gather_images(*arguments)
    torch.testing.assert_close(actual, TORCH_BACKEND.gather_images(*arguments), rtol=0, atol=0.01)

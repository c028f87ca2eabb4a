import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from engine.models.backbones import BACKBONES
from engine.models.network import Network
from engine.models.stages import BLOCK_COUNT, StageChange
from engine.search.layernas_space import LayerSearchSpace
from tests.engine.models.builders import create_images, create_spec


def count_parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize(
    ("backbone", "width", "resolution", "mult_add_count", "parameter_count"),
    [
        ("mobilenet_v1", 1.0, 1, 568_740_352, 4_231_976),
        ("mobilenet_v1", 0.75, 1, 325_400_448, 2_585_560),
        ("mobilenet_v1", 0.5, 1, 149_497_088, 1_331_592),
        ("mobilenet_v1", 0.25, 1, 41_030_272, 470_072),
        ("mobilenet_v1", 1.0, 0.57, 186_400_768, 4_231_976),
        ("mobilenet_v2", 1.0, 1, 300_774_272, 3_504_872),
        ("mobilenet_v2", 0.5, 1, 97_131_840, 1_968_680),
        ("mobilenet_v2", 1.4, 1, 582_195_824, 6_108_776),
    ],
)
def test_costs_equal_published_values(backbone, width, resolution, mult_add_count, parameter_count):
    spec = create_spec(
        backbone=backbone, width=width, resolution=resolution, input="rgb", size=224, classes=1000
    )
    assert spec.mult_add_count == mult_add_count
    assert spec.parameter_count == parameter_count


def test_small_cnn_has_published_parameter_counts_before_and_after_growth():
    spec = create_spec(backbone="small_cnn", input="rgb", width=1, classes=10)
    assert spec.parameter_count == count_parameters(Network(spec)) == 9_024
    for stage in range(3):
        grown_spec = spec.with_change(StageChange(stage, BLOCK_COUNT, 2))
        assert grown_spec.parameter_count == 9_024 + 2_336


@pytest.mark.parametrize(
    ("position", "added_count"),
    [(3, 8_832), (5, 14_848), (8, 54_272), (13, 118_272), (15, 320_000)],
)
def test_replica_adds_parameters_of_one_block(position, added_count):
    spec = create_spec(width=1)
    assert spec.with_replica(position).parameter_count == spec.parameter_count + added_count


def test_replicable_positions_are_residual_blocks():
    assert create_spec(width=1).get_replicable_positions() == [3, 5, 6, 8, 9, 10, 12, 13, 15, 16]


def test_replicas_follow_their_original():
    blocks = create_spec(input="rgb", replicas=(5, 3, 3)).get_blocks()
    assert [block.name for block in blocks[3:10]] == ["3", "3r1", "3r2", "4", "5", "5r1", "6"]


def test_change_replaces_earlier_change_with_same_target():
    spec = create_spec(changes=("7k5", "4n2"))
    assert spec.with_change(StageChange.from_string("7k7")).changes == ("4n2", "7k7")


def test_change_to_backbone_default_is_removed_and_shown_as_reverted():
    base_spec = create_spec(changes=("7k5", "4n2"))
    spec = base_spec.with_change(StageChange.from_string("7k3")).with_replica(8)
    assert spec.config == "[8,4n2]"
    assert spec.format_relative_config(base_spec.changes, 1) == "[8,-7k5]"


@st.composite
def generate_specs(draw):
    spec = create_spec(
        backbone=draw(st.sampled_from(list(BACKBONES))),
        input=draw(st.sampled_from(["rgb", "rgbd", "rgb+d"])),
        width=draw(st.sampled_from([0.25, 0.35, 0.75])),
        resolution=draw(st.sampled_from([1, 0.6])),
        size=draw(st.integers(32, 70)),
        replica=draw(st.sampled_from(["identity", "tied", "random"])),
    )
    space = LayerSearchSpace(spec)
    positions = spec.get_replicable_positions()
    if positions:
        for position in draw(st.lists(st.sampled_from(positions), max_size=3)):
            spec = spec.with_replica(position)
    for layer_index in draw(st.lists(st.sampled_from(space.layer_indices), max_size=5)):
        spec = draw(st.sampled_from(space.list_variants(spec, layer_index)))
    return spec


@pytest.mark.integration
@settings(max_examples=30)
@given(generate_specs())
def test_spec_costs_equal_measured_network_costs(spec):
    assert sum(block.id.kind == "replica" for block in spec.get_blocks()) == len(spec.replicas)
    network = Network(spec).eval()
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        network(create_images(spec, 1))
    assert counter.get_total_flops() == 2 * spec.mult_add_count
    assert count_parameters(network) == spec.parameter_count

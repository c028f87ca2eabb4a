import pytest
import torch

from engine.models.backbones import BACKBONES
from engine.models.network import Network
from engine.models.spec import ModelSpec
from engine.models.stages import (
    BLOCK_COUNT,
    CHANNEL_COUNT,
    EXPANSION_RATIO,
    KERNEL_SIZE,
    StageChange,
)
from engine.models.weight_transfer import transfer_weights
from tests.engine.models.builders import create_images, create_perturbed_network, create_spec


def create_child(parent, spec):
    child = Network(spec)
    transfer_weights(parent.state_dict(), child)
    return child.eval()


def grow_spec(spec):
    """Increase every hyperparameter of every stage, and add two replicas."""
    grown_spec = spec
    for stage in spec.get_stages():
        values = {
            BLOCK_COUNT: len(stage.blocks) + 2,
            KERNEL_SIZE: 7,
            EXPANSION_RATIO: 12,
            CHANNEL_COUNT: stage.channel_count + 4,
        }
        for hyperparameter in stage.hyperparameters:
            change = StageChange(stage.position, hyperparameter, values[hyperparameter])
            grown_spec = grown_spec.with_change(change)
    for position in spec.get_replicable_positions()[:2]:
        grown_spec = grown_spec.with_replica(position)
    return grown_spec


@pytest.mark.parametrize("replica_kind", ["identity", "tied", "random"])
@pytest.mark.parametrize("input_name", ["rgb", "rgbd", "rgb+d"])
def test_only_random_replica_changes_outputs(replica_kind, input_name):
    spec = create_spec(input=input_name, replica=replica_kind, replicas=(3,))
    images = create_images(spec)
    parent = create_perturbed_network(spec, images)
    expected = parent(images)
    for position in (3, 15):
        child = create_child(parent, spec.with_replica(position))
        assert torch.equal(child(images), expected) == (replica_kind != "random")


@pytest.mark.integration
@pytest.mark.parametrize("backbone", BACKBONES)
def test_growth_preserves_outputs_and_new_blocks_get_gradients(backbone):
    spec = create_spec(backbone=backbone)
    images = create_images(spec)
    parent = create_perturbed_network(spec, images)
    child = create_child(parent, grow_spec(spec))
    assert child.spec.parameter_count > 1.5 * spec.parameter_count
    torch.testing.assert_close(child(images), parent(images), rtol=1e-3, atol=1e-4)

    child.train()(images).square().sum().backward()
    for name in child.blocks.keys() - parent.blocks.keys():
        assert child.blocks[name].norms[-1].weight.grad.any()


def test_restored_mobilenet_v1_block_starts_as_identity():
    spec = create_spec(backbone="mobilenet_v1", changes=("6n5",))
    images = create_images(spec)
    parent = create_perturbed_network(spec, images)
    child = create_child(parent, create_spec(backbone="mobilenet_v1"))
    torch.testing.assert_close(child(images), parent(images), rtol=0, atol=1e-3)


def test_smaller_child_inherits_leading_channels_and_kernel_centre():
    parent = Network(create_spec(changes=("7k5",)))
    parent.blocks["8"].convs[2].weight.data.fill_(1)  # all channels contribute equally
    child = create_child(parent, create_spec(changes=("7n2", "7e3")))
    child_weight = child.blocks["8"].convs[1].weight
    parent_weight = parent.blocks["8"].convs[1].weight
    assert "9" not in child.blocks
    assert torch.equal(child_weight, parent_weight[: len(child_weight), :, 1:4, 1:4])


def test_new_depth_channel_preserves_outputs():
    images = create_images(create_spec(input="rgbd"))
    parent = create_perturbed_network(create_spec(input="rgb"), images)
    child = create_child(parent, create_spec(input="rgbd"))
    torch.testing.assert_close(child(images), parent(images))


def test_new_depth_stem_has_the_gain_of_the_colour_stem_and_gets_gradients():
    spec = create_spec(input="rgb+d")
    images = create_images(spec)
    child = create_child(create_perturbed_network(create_spec(input="rgb"), images), spec)
    child.train()(images).square().sum().backward()
    assert child.blocks["depth"].convs[0].weight.grad.any()
    depth_gain, colour_gain = (child.blocks[name].norms[0].weight for name in ("depth", "0"))
    torch.testing.assert_close(depth_gain.mean(), colour_gain.abs().mean())


@pytest.mark.parametrize(
    "fields",
    [{}, {"replicas": (3,), "replica": "tied"}, {"backbone": "mobilenet_v3_large", "width": 0.5}],
    ids=str,
)
def test_narrower_expansion_drops_only_the_channels_that_contribute_nothing(fields):
    torch.manual_seed(0)
    spec = ModelSpec(**{"input": "rgb", "width": 0.25, "size": 32, "classes": 3} | fields)
    stage = 2 if spec.backbone == "mobilenet_v2" else 4
    parent = Network(spec.with_change(StageChange(stage, EXPANSION_RATIO, 6)))
    child = Network(spec.with_change(StageChange(stage, EXPANSION_RATIO, 3)))
    for plan in parent.block_plans:
        if plan.stage == stage:
            block = parent.blocks[plan.name]
            for tensor in (block.norms[1].weight, block.norms[1].bias):
                tensor.data.uniform_(0.5, 1)[::2] = 0
    transfer_weights(parent.state_dict(), child)
    images = 255 * torch.rand(16, 3, 32, 32)
    outputs = [network.apply_backbone(images) for network in (parent, child)]
    assert child.spec.parameter_count < parent.spec.parameter_count
    torch.testing.assert_close(*outputs, atol=1e-2, rtol=0)

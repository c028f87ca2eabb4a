"""Trains the policy on images whose first glimpse shows where to find the label."""

import pytest
import torch

from engine.kernels.augmentation import RANDOM_VALUES_PER_IMAGE
from engine.models.factory import create_network
from engine.settings.schema import TrainSettings
from engine.training.batches import ImageBatch, RawBatch
from engine.training.objectives.base import ClassificationObjective
from engine.training.objectives.saccades import SaccadeObjective
from engine.training.process_group import ProcessGroup
from engine.training.step_executor import StepExecutor
from tests.engine.models.builders import create_fixation_spec, shrink_transformer

pytestmark = pytest.mark.integration

GROUP = ProcessGroup(torch.device("cpu"))
BATCH_SIZE = 16
TRANSFORMER_STEP_COUNT = 100
# Over seeds 0 to 2, the policy then scores 83 to 100 %, and random fixations about 30 %.
POLICY_STEP_COUNT = 160


def create_cued_batch(image_count):
    """Return images with a patch in one corner, whose colour is the label.

    A white cue near the centre is offset towards that corner.
    """
    labels, corners = torch.randint(4, (2, image_count))
    colours = 255.0 * torch.tensor([(1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0)])
    images = torch.zeros(image_count, 3, 64, 64)
    for image, label, corner in zip(images, labels, corners.tolist(), strict=True):
        x, y = divmod(corner, 2)
        image[:, 24 + 8 * y : 32 + 8 * y, 24 + 8 * x : 32 + 8 * x] = 255
        image[:, 52 * y : 52 * y + 12, 52 * x : 52 * x + 12] = colours[label, :, None, None]
    return ImageBatch(images, labels)


def train_objective(objective, step_count, learning_rate):
    executor = StepExecutor(objective.train(), TrainSettings(augment="flip"), GROUP, use_fused=True)
    no_flip_values = torch.ones(BATCH_SIZE, RANDOM_VALUES_PER_IMAGE)
    for step in range(step_count):
        images, labels = create_cued_batch(BATCH_SIZE)
        pixels = images.byte().permute(0, 2, 3, 1)
        batch = RawBatch(pixels, torch.arange(BATCH_SIZE), labels, no_flip_values)
        executor.run_step(batch, BATCH_SIZE, learning_rate * (1 - step / step_count))
    objective.eval()


def compute_two_glimpse_features(network, images, second_coordinates):
    """Return the classifier's input for fixations at the centre and at `second_coordinates`."""
    coordinates = torch.stack([torch.full_like(second_coordinates, 0.5), second_coordinates], 1)
    return network.aggregate_fixations(network.extract_features(images, coordinates), coordinates)


def compute_accuracy(logits, labels):
    return (logits.argmax(1) == labels).float().mean()


@pytest.fixture(scope="module")
def trained_networks():
    """A transformer, and a saccade network that was trained from its weights."""
    torch.manual_seed(0)
    with pytest.MonkeyPatch.context() as monkeypatch:
        shrink_transformer(monkeypatch)
        transformer = create_network(create_fixation_spec("transformer"))
        saccade_network = create_network(create_fixation_spec("saccades"))
        # Few uniform fixations contain the patch, so the transformer trains on random corners.
        transformer.compute_features = lambda images: compute_two_glimpse_features(
            transformer, images, torch.rand(len(images), 2).round()
        )
        train_objective(ClassificationObjective(transformer, 0), TRANSFORMER_STEP_COUNT, 0.002)
        saccade_network.load_state_dict(transformer.state_dict(), strict=False)
        objective = SaccadeObjective(saccade_network, GROUP, POLICY_STEP_COUNT * BATCH_SIZE)
        train_objective(objective, POLICY_STEP_COUNT, 0.003)
        yield transformer, saccade_network


@torch.no_grad()
def test_policy_is_more_accurate_than_random_fixations(trained_networks):
    transformer, saccade_network = trained_networks
    torch.manual_seed(0)
    images, labels = create_cued_batch(400)
    random_features = compute_two_glimpse_features(transformer, images, torch.rand(400, 2))
    random_accuracy = compute_accuracy(transformer.classifier(random_features), labels)
    assert compute_accuracy(saccade_network(images), labels) > random_accuracy + 0.3


def test_policy_training_does_not_modify_transformer(trained_networks):
    transformer, saccade_network = trained_networks
    expected_state = dict(transformer.state_dict())
    saccade_state = saccade_network.state_dict()
    actual_state = {key: saccade_state[key] for key in expected_state}
    torch.testing.assert_close(actual_state, expected_state, rtol=0, atol=0)

"""The networks of the heads other than the plain classifier.

The attributes that hold parameters are tensor keys in stored weights, so their names are fixed.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from engine.models.block_id import BLOCK_KEY_PREFIX
from engine.models.heads import costs
from engine.models.heads.glimpse_extractor import GlimpseExtractor
from engine.models.layers import create_output_layer
from engine.models.network import Network
from engine.models.spec import ModelSpec

_MIN_TRAINING_FIXATION_COUNT = 2
_MAX_TRAINING_FIXATION_COUNT = 9
_TRANSFORMER_BACKBONE_LR_MULTIPLIER = 0.1
_MAX_PROBE_INPUTS_AT_FULL_LR = 256


class FixationNetwork(Network):
    """Reads images whole or as glimpses, at fixations that are random only in training."""

    trainable_children: tuple[str, ...] = ()
    """If not empty, all other children are frozen."""
    evaluation_coordinates: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.glimpse_extractor = GlimpseExtractor(spec.size) if spec.view == "fixations" else None
        self.dropout = nn.Dropout(0)
        coordinates = costs.list_evaluation_coordinates(spec.fixation_count)
        self.register_buffer("evaluation_coordinates", torch.tensor(coordinates), persistent=False)

    def train(self, mode: bool = True) -> Self:
        """Set the mode, but keep frozen children in evaluation mode."""
        self.training = mode
        for name, child in self.named_children():
            child.train(mode and self.get_lr_multiplier(name) > 0)
        return self

    def get_lr_multiplier(self, name: str) -> float:
        is_frozen = self.trainable_children and not name.startswith(self.trainable_children)
        return 0.0 if is_frozen else 1.0

    def select_fixations(self, images: Tensor) -> Tensor:
        coordinates = self.evaluation_coordinates.expand(images.shape[0], -1, -1)
        return torch.rand_like(coordinates) if self.training else coordinates

    def extract_features(self, images: Tensor, coordinates: Tensor) -> Tensor:
        """Return the backbone's output at `coordinates`, as (image, fixation, feature)."""
        inputs = self.glimpse_extractor(images, coordinates) if self.glimpse_extractor else images
        features = self.apply_backbone(inputs)
        return features.view(images.shape[0], coordinates.shape[1], self.spec.feature_count)

    def compute_features(self, images: Tensor) -> Tensor:
        features = self.extract_features(images, self.select_fixations(images))
        return features.view(images.shape[0], self.spec.fixation_count * self.spec.feature_count)


class ProjectionNetwork(FixationNetwork):
    """Projects features into the space of the contrastive loss."""

    def _create_classifier(self) -> nn.Module:
        return nn.Sequential(
            nn.Linear(self.spec.feature_count, costs.PROJECTION_HIDDEN_SIZE),
            nn.ReLU(),
            nn.Linear(costs.PROJECTION_HIDDEN_SIZE, costs.PROJECTION_OUTPUT_SIZE),
        )


class LinearProbe(FixationNetwork):
    """Trains a linear classifier on the concatenated features of a frozen backbone."""

    trainable_children = ("classifier",)

    def get_lr_multiplier(self, name: str) -> float:
        # The features are correlated, so a step's effect on the logits grows with their number.
        input_size = self.spec.fixation_count * self.spec.feature_count
        return super().get_lr_multiplier(name) * min(1, _MAX_PROBE_INPUTS_AT_FULL_LR / input_size)

    def _create_classifier(self) -> nn.Module:
        # Standardisation keeps the head linear, and lets one learning rate suit every backbone.
        input_size = self.spec.fixation_count * self.spec.feature_count
        return nn.Sequential(
            nn.BatchNorm1d(input_size, affine=False),
            create_output_layer(input_size, self.spec.classes),
        )


class FixationTransformer(FixationNetwork):
    """Classifies a set of glimpses with a transformer that has one token for each."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.token = nn.Linear(spec.feature_count, costs.TOKEN_SIZE)
        self.queries = nn.Parameter(torch.randn(costs.QUERY_COUNT, costs.TOKEN_SIZE))
        self.transformer = _create_transformer()

    def get_lr_multiplier(self, name: str) -> float:
        multiplier = super().get_lr_multiplier(name)
        if name.startswith(BLOCK_KEY_PREFIX):
            return multiplier * _TRANSFORMER_BACKBONE_LR_MULTIPLIER
        return multiplier

    def compute_features(self, images: Tensor) -> Tensor:
        if self.training:
            fixation_count = torch.randint(
                _MIN_TRAINING_FIXATION_COUNT,
                _MAX_TRAINING_FIXATION_COUNT + 1,
                (),
                device=images.device,
            )
            coordinates = torch.rand(len(images), int(fixation_count), 2, device=images.device)
        else:
            coordinates = self.select_fixations(images)
        return self.aggregate_fixations(self.extract_features(images, coordinates), coordinates)

    def aggregate_fixations(self, features: Tensor, coordinates: Tensor) -> Tensor:
        """Return the mean of the decoded queries, so the classifier averages their logits."""
        tokens = self.token(features) + _encode_coordinates(coordinates)
        queries = self.queries.expand(features.shape[0], -1, -1)
        return self.transformer(tokens, queries).mean(1)

    def _create_classifier(self) -> nn.Module:
        return create_output_layer(costs.TOKEN_SIZE, self.spec.classes)


class PolicyRollout(NamedTuple):
    features: Tensor
    """(image, fixation, feature)"""
    coordinates: Tensor
    """(image, fixation, 2)"""
    states: Tensor
    """(image, saccade, state): the policy's input for each fixation after the first."""


class SaccadeNetwork(FixationTransformer):
    """A frozen transformer, with a DQN policy that selects each fixation after the first."""

    trainable_children = ("policy",)

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        state_size = costs.compute_state_size(spec.feature_count, spec.fixation_count)
        self.policy = nn.Sequential(
            nn.Linear(state_size, costs.POLICY_HIDDEN_SIZE),
            nn.ReLU(),
            create_output_layer(costs.POLICY_HIDDEN_SIZE, 2 * costs.POSITION_COUNT),
            nn.Unflatten(1, (2, costs.POSITION_COUNT)),
        )

    def select_fixations(self, images: Tensor) -> Tensor:
        return self.run_policy(images).coordinates

    def compute_features(self, images: Tensor) -> Tensor:
        rollout = self.run_policy(images)
        return self.aggregate_fixations(rollout.features, rollout.coordinates)

    def run_policy(self, images: Tensor, epsilon: float = 0) -> PolicyRollout:
        """Start at the centre and follow the policy, or with probability `epsilon` act randomly."""
        image_count = images.shape[0]
        coordinates = [self.evaluation_coordinates[:1].expand(image_count, 1, 2)]
        features = [self.extract_features(images, coordinates[0])]
        states = []
        for one_hot_index in torch.eye(self.spec.fixation_count - 1, device=images.device):
            state_parts = [
                functional.layer_norm(features[-1][:, 0], (self.spec.feature_count,)),
                coordinates[-1][:, 0],
                one_hot_index.expand(image_count, -1),
            ]
            states.append(torch.cat(state_parts, 1))
            actions = self.policy(states[-1]).argmax(2)
            if epsilon:
                is_random_action = torch.rand(image_count, 1, device=images.device) < epsilon
                random_actions = torch.randint_like(actions, costs.POSITION_COUNT)
                actions = torch.where(is_random_action, random_actions, actions)
            coordinates.append(actions[:, None] / (costs.POSITION_COUNT - 1))
            features.append(self.extract_features(images, coordinates[-1]))
        return PolicyRollout(
            torch.cat(features, 1), torch.cat(coordinates, 1), torch.stack(states, 1)
        )


def _create_transformer() -> nn.Transformer:
    dimensions = costs.TOKEN_SIZE, costs.ATTENTION_HEAD_COUNT, costs.FEED_FORWARD_SIZE
    encoder_layer = nn.TransformerEncoderLayer(*dimensions, batch_first=True, norm_first=True)
    decoder_layer = nn.TransformerDecoderLayer(*dimensions, batch_first=True, norm_first=True)
    encoder = nn.TransformerEncoder(
        encoder_layer,
        costs.TRANSFORMER_LAYER_COUNT,
        nn.LayerNorm(costs.TOKEN_SIZE),
        enable_nested_tensor=False,
    )
    decoder = nn.TransformerDecoder(
        decoder_layer, costs.TRANSFORMER_LAYER_COUNT, nn.LayerNorm(costs.TOKEN_SIZE)
    )
    return nn.Transformer(
        costs.TOKEN_SIZE,
        costs.ATTENTION_HEAD_COUNT,
        custom_encoder=encoder,
        custom_decoder=decoder,
        batch_first=True,
    )


def _encode_coordinates(coordinates: Tensor) -> Tensor:
    """Return a sinusoidal encoding of absolute position, whose shortest period spans the image."""
    frequencies = 10_000 ** -torch.linspace(0, 1, costs.TOKEN_SIZE // 4, device=coordinates.device)
    angles = (2 * torch.pi * coordinates[..., None] * frequencies).flatten(2)
    return torch.cat([angles.sin(), angles.cos()], 2)

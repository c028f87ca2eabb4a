"""The file format of a checkpoint, from which a training job resumes."""

from dataclasses import dataclass, field
from typing import Annotated, Self

import torch
from pydantic import Field

from engine.common.records import Record
from engine.models.weight_files import TensorDict, dump_tensors, load_tensors
from engine.training.metrics import EpochMetrics

# These keys and key prefixes are in stored checkpoints, so they must not change.
_TRAINING_STATE_KEY = "position"
_WEIGHTS_PREFIX = "weights/"
_BEST_WEIGHTS_PREFIX = "best_weights/"
_OPTIMIZER_PREFIX = "optimizer/"
_OBJECTIVE_PREFIX = "objective/"


class TrainingState(Record):
    """The part of a checkpoint that is stored as JSON."""

    step: int = 0
    history: tuple[EpochMetrics, ...] = ()
    val_loss_parts: tuple[float, ...] = ()
    """The validation `loss_parts` of the best weights."""
    epoch_loss: float = 0
    """The sum of the losses of the unfinished epoch's steps."""
    scaler_state: Annotated[dict[str, int | float], Field(alias="scaler")] = Field(
        default_factory=dict
    )


@dataclass(frozen=True)
class TrainingCheckpoint:
    training_state: TrainingState
    weights: TensorDict
    best_weights: TensorDict = field(default_factory=dict)
    optimizer_state: TensorDict = field(default_factory=dict)
    objective_state: TensorDict = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        sections = {
            _WEIGHTS_PREFIX: self.weights,
            _BEST_WEIGHTS_PREFIX: self.best_weights,
            _OPTIMIZER_PREFIX: self.optimizer_state,
            _OBJECTIVE_PREFIX: self.objective_state,
        }
        tensors = {
            prefix + key: tensor
            for prefix, section in sections.items()
            for key, tensor in section.items()
        }
        state_json = bytearray(self.training_state.model_dump_json().encode())
        tensors[_TRAINING_STATE_KEY] = torch.frombuffer(state_json, dtype=torch.uint8)
        return dump_tensors(tensors)

    @classmethod
    def from_bytes(cls, content: bytes, file_name: str) -> Self:
        """Parse `content`. If it is corrupted, raise an error that names `file_name`."""
        tensors = load_tensors(content, file_name)
        state_json = tensors[_TRAINING_STATE_KEY].numpy().tobytes()
        return cls(
            training_state=TrainingState.model_validate_json(state_json),
            weights=_extract_section(tensors, _WEIGHTS_PREFIX),
            best_weights=_extract_section(tensors, _BEST_WEIGHTS_PREFIX),
            optimizer_state=_extract_section(tensors, _OPTIMIZER_PREFIX),
            objective_state=_extract_section(tensors, _OBJECTIVE_PREFIX),
        )


def _extract_section(tensors: TensorDict, prefix: str) -> TensorDict:
    return {
        key.removeprefix(prefix): tensor
        for key, tensor in tensors.items()
        if key.startswith(prefix)
    }

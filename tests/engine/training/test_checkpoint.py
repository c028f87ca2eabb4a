import json

import pytest
import torch

from engine.models.weight_files import load_tensors
from engine.training.checkpoint import TrainingCheckpoint, TrainingState


@pytest.fixture
def checkpoint():
    return TrainingCheckpoint(
        training_state=TrainingState(step=7, scaler_state={"scale": 2.0}),
        weights={"a": torch.tensor(1)},
        best_weights={"a": torch.tensor(2)},
        optimizer_state={"a:step": torch.tensor(3)},
        objective_state={"written": torch.tensor(4)},
    )


def test_checkpoint_round_trips(checkpoint):
    assert TrainingCheckpoint.from_bytes(checkpoint.to_bytes(), "") == checkpoint


def test_stored_keys_are_unchanged(checkpoint):
    tensors = load_tensors(checkpoint.to_bytes(), "")
    stored_state = json.loads(tensors.pop("position").numpy().tobytes())
    expected = {"step": 7, "history": [], "epoch_loss": 0, "scaler": {"scale": 2}}
    assert stored_state == expected | {"val_loss_parts": []}
    assert tensors == {
        "weights/a": 1,
        "best_weights/a": 2,
        "optimizer/a:step": 3,
        "objective/written": 4,
    }

"""Presets: named sets of settings, applied over the file and under `--set`."""

from typing import Any

from engine.common.errors import UserError
from engine.settings.schema import Settings

PRESETS = ("paper", "distilled")
PRESET_DEFAULTS = {"paper": {"data": {"size": 224}}}
"""These replace the defaults, so unlike a preset's other values they yield to the file."""

_DISTILLED_VALUES = {
    "data": {"align": True, "depth": "none"},
    "model": {"input": "rgb", "head": "cosface"},
    "train": {"blends": 2, "batch_size": 16, "epochs": 16, "lr": 0.003, "patience": 0},
}


def get_preset_values(name: str, settings: Settings) -> dict[str, Any]:
    """Return the preset's values for the mode and strategy of `settings`."""
    if name not in PRESETS:
        raise UserError(f"There is no preset {name!r}. Choose from: {', '.join(PRESETS)}.")
    return _get_paper_values(settings) if name == "paper" else _DISTILLED_VALUES


def _get_paper_values(settings: Settings) -> dict[str, Any]:
    batch_size, learning_rate = (128, 0.1) if settings.search.mode == "ddp" else (16, 0.001)
    is_search = settings.search.strategy != "single"
    return {
        "model": {"head": settings.model.head or "classifier"},
        "train": {
            "epochs": 0 if is_search else 50,
            "patience": 5 if is_search else 0,
            "batch_size": batch_size,
            "lr": learning_rate,
            "optimizer": "sgd",
            "schedule": "constant",
            "weight_decay": 0.0,
            "label_smoothing": 0.0,
            "augment": "flip",
        },
        "search": {
            "positions": [3, 5, 8, 13, 15],
            "epochs": 50,
            "lr": learning_rate,
            "replica": "random",
            "control": False,
            "survivors": 0,
            "threshold": 0.1,
        },
    }

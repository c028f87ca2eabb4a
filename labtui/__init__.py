"""The command line, the dashboard, and the Python API that loads an exported model."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from engine.common.errors import UserError
from engine.common.user_account import export_user_name
from engine.inference.threshold import validate_threshold

if TYPE_CHECKING:
    from engine.inference.predictor import Predictor

__all__ = ["UserError", "load"]


def load(export: str | os.PathLike[str], threshold: float | None = None) -> "Predictor":
    """Load the model in the directory `export`. Raise `UserError` if it is not a valid export.

    `threshold` overrides the minimum score, stored in model.json, below which a face is unknown.
    Raise `UserError` if it is not a number.
    """
    validate_threshold(threshold)
    export_user_name()
    from engine.inference.predictor import Predictor  # imports numpy and Pillow

    return Predictor(Path(export).expanduser(), threshold)

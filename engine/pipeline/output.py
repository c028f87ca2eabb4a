"""Formats predictions for a terminal, and as JSON."""

import json
from collections.abc import Iterable

from .recognizer import Prediction


def format_json(predictions: Iterable[Prediction], *, embedding: bool, box: bool) -> str:
    """Return a JSON array, whose objects have `embedding` and `box` only if they are selected."""
    selection = {"embedding": embedding, "box": box}
    records = [
        {key: value for key, value in vars(prediction).items() if selection.get(key, True)}
        for prediction in predictions
    ]
    return json.dumps(records, indent=2)


def format_prediction(prediction: Prediction, *, box: bool) -> str:
    """Return one line, which can contain the control characters of a name or a path."""
    source = (
        f"{prediction.path} {list(prediction.box)}" if box and prediction.box else prediction.path
    )
    if not prediction.nearest:
        return f"{source}: {prediction.reason}"
    if prediction.reason:
        return f"{source}: nearest is {prediction.nearest}, but {prediction.reason}"
    label = prediction.label or f"unknown; nearest is {prediction.nearest}"
    return f"{source}: {label} (score {prediction.score:.2f})"

"""Renders the JSON, the tables and the images of `evaluate` and `verify`."""

import dataclasses
import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from engine.common.text import format_csv
from engine.evaluation.identification import (
    Confusion,
    Evaluation,
    KnownMetrics,
    PersonMetrics,
    PhotoResult,
)
from engine.evaluation.output_directory import OutputDirectory
from engine.evaluation.rates import CurvePoint
from engine.evaluation.verification import PairEvaluation, PairResult

if TYPE_CHECKING:
    from engine.inference.predictor import Predictor

_EVALUATION_FILES = (
    *("evaluation.json", "photos.csv", "people.csv", "confusions.csv", "curve.csv"),
    *("people.png", "confusions.png", "curve.png", "errors.png"),
)
_VERIFICATION_FILES = ("verification.json", "pair-scores.csv", "roc.csv", "roc.png")


def get_evaluation_directory(path: Path) -> OutputDirectory:
    return OutputDirectory(path, ".labtui-evaluate", _EVALUATION_FILES)


def get_verification_directory(path: Path) -> OutputDirectory:
    return OutputDirectory(path, ".labtui-verify", _VERIFICATION_FILES)


def format_json(result: object) -> str:
    """Serialize a dataclass, without the deep copy that `dataclasses.asdict` makes."""
    return json.dumps(result, default=_get_field_values, allow_nan=False, indent=2)


def render_evaluation_files(
    evaluation: Evaluation, predictor: "Predictor", root: Path
) -> dict[str, bytes]:
    """Return the contents by file name. An image with nothing to show is left out."""
    from engine.evaluation import charts, error_sheet  # matplotlib is slow to import

    files = {
        "evaluation.json": f"{format_json(evaluation)}\n".encode(),
        "photos.csv": _format_table(PhotoResult, evaluation.photos),
        "people.csv": _format_people_table(evaluation.people),
        "confusions.csv": _format_table(Confusion, evaluation.confusions),
    }
    if evaluation.people:
        files["people.png"] = charts.render_people(evaluation.people)
    if evaluation.confusions:
        files["confusions.png"] = charts.render_confusions(evaluation.confusions)
    if evaluation.curve:
        labels = charts.CurveLabels(
            "Identified against strangers named, over all thresholds",
            "Strangers' photos named, %",
            "Known photos identified, %",
        )
        files["curve.csv"] = _format_table(CurvePoint, evaluation.curve.points)
        files["curve.png"] = charts.render_curve(
            evaluation.curve, labels, evaluation.known.identified, evaluation.strangers.named
        )
    if sections := error_sheet.select_worst_errors(evaluation):
        # These few are cropped again, so that scoring retains no crops.
        paths = [photo.path for photos in sections.values() for photo in photos]
        faces = predictor.iterate_faces([root / path for path in paths])
        crops = {path: crop.pixels for path, [(_, crop)] in zip(paths, faces, strict=True) if crop}
        files["errors.png"] = error_sheet.render_error_sheet(sections, crops)
    return files


def render_verification_files(evaluation: PairEvaluation) -> dict[str, bytes]:
    """Return the contents by file name."""
    from engine.evaluation import charts  # matplotlib is slow to import

    files = {
        "verification.json": f"{format_json(evaluation)}\n".encode(),
        "pair-scores.csv": _format_table(PairResult, evaluation.pairs),
    }
    if evaluation.curve:
        labels = charts.CurveLabels(
            f"ROC, with an area of {evaluation.curve.area:.4f}",
            "False accept rate, %",
            "True accept rate, %",
        )
        metrics = evaluation.at_threshold
        rates = (metrics.true_accepts, metrics.false_accepts) if metrics else (None, None)
        files["roc.csv"] = _format_table(CurvePoint, evaluation.curve.points)
        files["roc.png"] = charts.render_curve(evaluation.curve, labels, *rates)
    return files


def _list_field_names(record: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(record)]


def _get_field_values(record: object) -> dict[str, object]:
    return {name: getattr(record, name) for name in _list_field_names(record)}


def _format_table[T](record_type: type[T], records: Iterable[T]) -> bytes:
    rows = (_get_field_values(record).values() for record in records)
    return format_csv(_list_field_names(record_type), rows).encode()


def _format_people_table(people: Iterable[PersonMetrics]) -> bytes:
    """Return a row per person, with the photo count of each outcome."""
    outcomes = _list_field_names(KnownMetrics)
    rows = []
    for person in people:
        rates = (getattr(person, outcome) for outcome in outcomes)
        counts = (rate.count if rate else None for rate in rates)
        rows.append([person.person, person.accuracy.total, person.accuracy.percent, *counts])
    return format_csv(["person", "photos", "accuracy", *outcomes], rows).encode()

"""Compares photos in pairs with an export."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from engine.evaluation.pairs_file import PhotoPair
from engine.evaluation.progress import ProgressTracker, ignore_progress
from engine.evaluation.verification import PairEvaluation, PairResult, compute_pair_evaluation
from engine.pipeline.escaping import escape_non_utf8
from engine.pipeline.verifier import compute_similarity

if TYPE_CHECKING:
    from engine.inference.predictor import Predictor

NO_THRESHOLD_REASON = "this export has no verifier, so it has no calibrated threshold for pairs"


@dataclass(frozen=True)
class Comparison:
    """The fields are the keys of `verify --json`."""

    first: str
    second: str
    same_person: bool | None
    similarity: float | None
    threshold: float | None
    reason: str | None
    """The reason why `same_person` is None."""


def compare_photos(
    predictor: "Predictor", first: Path, second: Path, threshold: float | None = None
) -> Comparison:
    """Decide whether two photos show one person. `threshold` overrides the export's."""
    threshold = predictor.pair_threshold if threshold is None else threshold
    paths = (escape_non_utf8(str(first)), escape_non_utf8(str(second)))
    templates = list(predictor.compute_templates([first, second]))
    reasons = [
        f"{path}: {template}"
        for path, template in zip(paths, templates, strict=True)
        if isinstance(template, str)
    ]
    if reasons:
        return Comparison(*paths, None, None, threshold, "; ".join(reasons))
    similarity = float(compute_similarity(*map(np.asarray, templates)))
    if threshold is None:
        return Comparison(*paths, None, similarity, None, NO_THRESHOLD_REASON)
    return Comparison(*paths, similarity >= threshold, similarity, threshold, None)


def evaluate_pairs(
    predictor: "Predictor",
    pairs: Sequence[PhotoPair],
    root: Path,
    threshold: float | None = None,
    track_progress: ProgressTracker = ignore_progress,
) -> PairEvaluation:
    """Score `pairs`, and process each photo once. `threshold` overrides the export's."""
    paths = sorted({path for pair in pairs for path in (pair.first, pair.second)})
    templates = predictor.compute_templates([root / path for path in paths])
    # The templates of 100,000 photos can take 500 MB, so they stay in an unnamed file.
    with tempfile.TemporaryFile() as file:
        store = _TemplateStore(file)
        store.write_templates(paths, track_progress(templates, len(paths), "Verifying"))
        results = [
            PairResult(
                escape_non_utf8(pair.first),
                escape_non_utf8(pair.second),
                pair.is_same_person,
                pair.fold,
                store.compare_pair(pair),
            )
            for pair in pairs
        ]
    threshold = predictor.pair_threshold if threshold is None else threshold
    return compute_pair_evaluation(results, threshold, store.skip_reasons)


class _TemplateStore:
    def __init__(self, file: IO[bytes]) -> None:
        self.skip_reasons: dict[str, str] = {}
        self._file = file
        self._offsets: dict[str, int] = {}
        self._template_bytes = 0

    def write_templates(self, paths: Iterable[str], templates: Iterable[np.ndarray | str]) -> None:
        for path, template in zip(paths, templates, strict=True):
            if isinstance(template, str):
                self.skip_reasons[escape_non_utf8(path)] = template
            else:
                self._offsets[path] = self._file.tell()
                self._template_bytes = self._file.write(template.astype(np.float32).tobytes())
        self._file.flush()

    def compare_pair(self, pair: PhotoPair) -> float | None:
        """Return the similarity, or None if one of the photos has no template."""
        if pair.first not in self._offsets or pair.second not in self._offsets:
            return None
        return float(compute_similarity(*map(self._read_template, (pair.first, pair.second))))

    def _read_template(self, path: str) -> np.ndarray:
        content = os.pread(self._file.fileno(), self._template_bytes, self._offsets[path])
        return np.frombuffer(content, np.float32)

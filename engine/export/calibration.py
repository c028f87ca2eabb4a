"""Calibrates an export's thresholds on strangers, and measures the resulting rates."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from engine.data.reference_faces import ReferenceFaces
from engine.data.store import Split
from engine.export.thresholds import (
    FIXED_VERIFIER_THRESHOLD,
    can_resolve_rate,
    compute_impostor_scores,
    compute_threshold,
)
from engine.inference.centroids import create_gallery
from engine.pipeline.gallery import Gallery, create_shortlists, verify_shortlists
from engine.pipeline.networks import Network
from engine.pipeline.parallel import map_batches
from engine.pipeline.recognizer import convert_crops
from engine.pipeline.verifier import PAIR_THRESHOLD, SAME_PERSON_SIMILARITY
from engine.reporting.report_schema import (
    RecognitionRates,
    RecognizerName,
    StrangerCount,
    ThresholdSource,
)
from engine.reporting.statistics import compute_accuracy_interval

_MIN_CALIBRATION_PERSON_COUNT = 2
_MIN_CALIBRATION_PHOTO_COUNT = 20
# The verifier has a safe default, so it needs more evidence than the recogniser does.
_MIN_VERIFIER_CALIBRATION_PERSON_COUNT = 5


class _Answers(NamedTuple):
    labels: np.ndarray
    scores: np.ndarray


class _ModelOutputs(NamedTuple):
    shortlists: np.ndarray
    max_logits: np.ndarray

    @property
    def answers(self) -> _Answers:
        return _Answers(self.shortlists[:, 0], self.max_logits)


class _Threshold(NamedTuple):
    value: float | None
    source: ThresholdSource


class Calibration:
    """Half of the strangers calibrate the thresholds, and the other people measure them."""

    def __init__(
        self,
        faces: ReferenceFaces,
        network: Network,
        channel_count: int,
        split: Split,
        stranger_rate: float,
    ) -> None:
        """Run `network`, the exported file, on the strangers and on the photos of `split`."""
        self._faces = faces
        self._network = network
        self._channel_count = channel_count
        self._split = split
        self._stranger_rate = stranger_rate
        self._strangers = faces.load_strangers()
        self._known_outputs = _stack_outputs(faces.map_crops(split, self._classify_crops))
        self._stranger_outputs = _stack_outputs(
            map_batches(self._classify_crops, self._strangers.crops)
        )
        self._is_calibration_photo = self._strangers.person_ids % 2 == 0

    def count_strangers(self) -> tuple[StrangerCount, StrangerCount]:
        """Return the size of the half that calibrates, and of the half that measures."""
        mask = self._is_calibration_photo
        return self._count_selected(mask), self._count_selected(~mask)

    def measure_recognizer(self) -> RecognitionRates:
        """Calibrate and measure the threshold of the highest logit."""
        count = self._count_selected(self._is_calibration_photo)
        threshold = _Threshold(None, "none")
        if (
            count["people"] >= _MIN_CALIBRATION_PERSON_COUNT
            and count["photos"] >= _MIN_CALIBRATION_PHOTO_COUNT
        ):
            scores = self._stranger_outputs.max_logits[self._is_calibration_photo]
            threshold = _Threshold(compute_threshold(scores, self._stranger_rate), "strangers")
        return self._measure_rates(
            "model", self._known_outputs.answers, self._stranger_outputs.answers, threshold
        )

    def measure_verifier(self, gallery: Gallery) -> tuple[RecognitionRates, RecognitionRates]:
        """Return the rates of the model with the verifier, and of the verifier alone."""
        centroids = gallery.centroids
        known_templates = self._faces.load_templates(self._split)
        stranger_templates = self._strangers.templates
        impostor_scores = compute_impostor_scores(
            self._faces.load_templates("train"), self._faces.get_labels("train"), centroids
        )

        def measure_shortlists(
            name: RecognizerName, known_shortlists: np.ndarray, stranger_shortlists: np.ndarray
        ) -> RecognitionRates:
            known = _Answers(*verify_shortlists(known_shortlists, known_templates, centroids))
            strangers = _Answers(
                *verify_shortlists(stranger_shortlists, stranger_templates, centroids)
            )
            scores = strangers.scores[self._is_calibration_photo]
            return self._measure_rates(
                name, known, strangers, self._calibrate_verifier(scores, impostor_scores)
            )

        return (
            measure_shortlists(
                "verified", self._known_outputs.shortlists, self._stranger_outputs.shortlists
            ),
            measure_shortlists(
                "verifier",
                _find_closest_labels(gallery, known_templates)[:, None],
                _find_closest_labels(gallery, stranger_templates)[:, None],
            ),
        )

    def find_known_strangers(self, gallery: Gallery) -> dict[Path, str]:
        """Return the strangers' photos that the verifier takes for certain for a known person."""
        similarities = gallery.compare_templates(self._strangers.templates)
        return {
            file: gallery.people[row.argmax()].name
            for file, row in zip(self._strangers.files, similarities, strict=True)
            if row.max() >= SAME_PERSON_SIMILARITY
        }

    def _calibrate_verifier(
        self, stranger_scores: np.ndarray, impostor_scores: np.ndarray
    ) -> _Threshold:
        """Return the strictest of the thresholds for which there is evidence."""
        rate = self._stranger_rate
        thresholds = [_Threshold(FIXED_VERIFIER_THRESHOLD, "fixed")]
        person_count = self._count_selected(self._is_calibration_photo)["people"]
        if person_count >= _MIN_VERIFIER_CALIBRATION_PERSON_COUNT and can_resolve_rate(
            len(stranger_scores), rate
        ):
            value = max(PAIR_THRESHOLD, compute_threshold(stranger_scores, rate))
            thresholds = [_Threshold(value, "strangers")]
        if can_resolve_rate(len(impostor_scores), rate):
            thresholds.append(_Threshold(compute_threshold(impostor_scores, rate), "known_people"))
        return max(thresholds)

    def _measure_rates(
        self, name: RecognizerName, known: _Answers, strangers: _Answers, threshold: _Threshold
    ) -> RecognitionRates:
        is_correct = known.labels == self._faces.get_labels(self._split)
        rates: RecognitionRates = {
            "recognizer": name,
            "threshold": threshold.value,
            "threshold_source": threshold.source,
            "accuracy": 100 * float(is_correct.mean()),
            "identified": None,
            "called_unknown": None,
            "strangers_named": None,
            "strangers_named_interval": None,
        }
        if threshold.value is None:
            return rates
        is_named = known.scores.astype(float) >= threshold.value
        rates["identified"] = 100 * float((is_correct & is_named).mean())
        rates["called_unknown"] = 100 * float((~is_named).mean())
        scores = strangers.scores[~self._is_calibration_photo].astype(float)
        if len(scores):
            rejected_count = int((scores < threshold.value).sum())
            rates["strangers_named"] = 100 * (len(scores) - rejected_count) / len(scores)
            rates["strangers_named_interval"] = compute_accuracy_interval(
                rejected_count, len(scores)
            )
        return rates

    def _classify_crops(self, crops: ArrayLike) -> Iterable[tuple[np.ndarray, float]]:
        logits = _run_network(self._network, crops, self._channel_count)[0]
        return zip(create_shortlists(logits), logits.max(1), strict=True)

    def _count_selected(self, mask: np.ndarray) -> StrangerCount:
        person_ids = self._strangers.person_ids[mask]
        return {"people": len(set(person_ids)), "photos": len(person_ids)}


def create_embedding_gallery(
    faces: ReferenceFaces, network: Network, channel_count: int, labels: Sequence[str]
) -> Gallery:
    """Return a gallery of the model's own embeddings, which only enrolment needs."""
    embeddings = faces.map_crops(
        "train", lambda crops: _run_network(network, crops, channel_count)[-1]
    )
    # A centroid depends only on the sum, and the embeddings of 10,000 people need a gigabyte.
    sums: dict[int, np.ndarray] = {}
    for label, embedding in zip(faces.get_labels("train").tolist(), embeddings, strict=True):
        sums[label] = sums.get(label, 0) + embedding
    return create_gallery(labels, np.array(list(sums.values())), np.array(list(sums)), False)


def _run_network(network: Network, crops: ArrayLike, channel_count: int) -> Sequence[np.ndarray]:
    return network(convert_crops(np.asarray(crops)[..., :channel_count]))


def _stack_outputs(rows: Iterable[tuple[np.ndarray, float]]) -> _ModelOutputs:
    columns = list(zip(*rows, strict=True))
    if not columns:
        return _ModelOutputs(np.zeros((0, 1), int), np.zeros(0))
    return _ModelOutputs(*map(np.array, columns))


def _find_closest_labels(gallery: Gallery, templates: np.ndarray) -> np.ndarray:
    batches = np.array_split(templates, 1 + len(templates) // 4096)
    return np.concatenate([gallery.compare_templates(batch).argmax(1) for batch in batches])

"""Reduces a model's precision, scores the resulting file, and refuses it if it loses accuracy."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from engine.common.errors import UserError
from engine.data.crop_reader import CropReader
from engine.data.store import DatasetStore, DataSummary, Split
from engine.export.precision import convert_to_float16, quantize_to_int8
from engine.models.spec import ModelSpec
from engine.pipeline.networks import Network, load_onnx_network
from engine.pipeline.parallel import map_batches
from engine.pipeline.recognizer import convert_crops
from engine.reporting.descriptions import SPLIT_NAMES
from engine.reporting.report_schema import PrecisionScore
from engine.settings.schema import ExportPrecision
from engine.training.unknown_threshold import compute_unknown_threshold

MAX_LOSS_POINTS = 1
_CALIBRATION_IMAGE_COUNT = 128
_CALIBRATION_BATCH_SIZE = 4
_MAX_RETRIEVAL_IMAGE_COUNT = 2000


class ReducedModel(NamedTuple):
    content: bytes
    score: PrecisionScore
    threshold: float | None = None
    """The threshold from validation, recomputed with this file. None without labels."""


class _Answers(NamedTuple):
    max_logits: np.ndarray
    max_other_logits: np.ndarray
    is_correct: np.ndarray


def reduce_precision(
    content: bytes, precision: ExportPrecision, spec: ModelSpec, data: DataSummary, split: Split
) -> ReducedModel:
    """Convert the float32 model `content`, and compare both files on the images of `split`.

    Raise `UserError` if the prepared data is missing, or more than `MAX_LOSS_POINTS` are lost.
    """
    if not DatasetStore(data.store).contains_dataset(data.dataset):
        raise UserError(
            f"--precision {precision} is checked on the prepared data in {data.store}, which is "
            "missing. Restore it, and export again. For a run of this release, `labtui prepare` "
            "with its settings does that."
        )
    images = _PreparedImages(data, spec)
    if precision == "int8":
        reduced_content = quantize_to_int8(content, images.iterate_calibration_batches())
    else:
        reduced_content = convert_to_float16(content)
    network = load_onnx_network(content)
    reduced_network = load_onnx_network(reduced_content)
    threshold = None
    called_unknown = None
    if spec.head_definition.requires_labels:
        was_correct = images.classify_split(network, split).is_correct
        max_logits, _, is_correct = images.classify_split(reduced_network, split)
        threshold = compute_unknown_threshold(*images.classify_split(reduced_network, "val"))
        called_unknown = 100 * float((max_logits < threshold).mean())
    else:
        embeddings = images.embed_split(network, split)
        was_correct = _find_own_embeddings(embeddings, embeddings)
        is_correct = _find_own_embeddings(images.embed_split(reduced_network, split), embeddings)
    score: PrecisionScore = {
        "split": split,
        "photos": len(is_correct),
        "accuracy": 100 * float(is_correct.mean()),
        "fp32_accuracy": 100 * float(was_correct.mean()),
        "called_unknown": called_unknown,
    }
    if 100 * (was_correct.sum() - is_correct.sum()) > MAX_LOSS_POINTS * len(is_correct):
        raise UserError(
            f"In {precision} the model scores {score['accuracy']:.2f} % on {len(is_correct):,} "
            f"{SPLIT_NAMES[split]} photos, against {score['fp32_accuracy']:.2f} % in fp32. That "
            f"loses more than {MAX_LOSS_POINTS} point, so nothing was exported. Use --precision "
            f"{'fp16' if precision == 'int8' else 'fp32'}."
        )
    return ReducedModel(reduced_content, score, threshold)


def _find_own_embeddings(embeddings: np.ndarray, float32_embeddings: np.ndarray) -> np.ndarray:
    """Return whether each embedding is closest to the float32 one of its image, or of a copy."""
    closest = float32_embeddings[(embeddings @ float32_embeddings.T).argmax(1)]
    return np.isfinite(embeddings).all(1) & np.isclose(closest, float32_embeddings).all(1)


class _PreparedImages:
    def __init__(self, data: DataSummary, spec: ModelSpec) -> None:
        self._store = DatasetStore(data.store)
        self._dataset = self._store.read_dataset(data.dataset)
        self._channel_count = spec.channel_count

    def iterate_calibration_batches(self) -> Iterator[np.ndarray]:
        """Yield training images, which are spread evenly over the classes by their order."""
        reader = CropReader(self._store, self._dataset, "train")
        indices = _spread_indices(len(reader), _CALIBRATION_IMAGE_COUNT)
        for start in range(0, len(indices), _CALIBRATION_BATCH_SIZE):
            yield self._read_inputs(reader, indices[start : start + _CALIBRATION_BATCH_SIZE])

    def classify_split(self, network: Network, split: Split) -> _Answers:
        reader = CropReader(self._store, self._dataset, split)
        labels = np.array(self._dataset.splits[split].label)

        def classify_batch(indices: Sequence[int]) -> np.ndarray:
            logits = network(self._read_inputs(reader, indices))[0]
            is_true_class = np.arange(logits.shape[1]) == labels[list(indices), None]
            max_other_logits = np.where(is_true_class, -np.inf, logits).max(1)
            return np.column_stack([logits.max(1), max_other_logits, logits.argmax(1)])

        rows = np.array(list(map_batches(classify_batch, range(len(reader)))))
        max_logits, max_other_logits, predicted_labels = rows.T
        is_correct = (predicted_labels == labels) & np.isfinite(max_logits)
        return _Answers(max_logits, max_other_logits, is_correct)

    def embed_split(self, network: Network, split: Split) -> np.ndarray:
        reader = CropReader(self._store, self._dataset, split)
        embeddings = map_batches(
            lambda indices: network(self._read_inputs(reader, indices))[-1],
            _spread_indices(len(reader), _MAX_RETRIEVAL_IMAGE_COUNT),
        )
        return np.array(list(embeddings))

    def _read_inputs(self, reader: CropReader, indices: Sequence[int]) -> np.ndarray:
        return convert_crops(reader.read_pixels(indices)[..., : self._channel_count])


def _spread_indices(length: int, max_count: int) -> list[int]:
    return np.linspace(0, length - 1, min(length, max_count)).astype(int).tolist()

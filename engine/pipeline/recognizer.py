"""Names the faces in photos, with the files of an export."""

import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from .card import ONNX_FILE, VERIFIER_FILE, ExportFiles
from .crops import Box, CropPipeline, FaceCrop, ImageInput
from .errors import UnusableImageError
from .escaping import escape_non_utf8
from .gallery import Gallery, Match
from .networks import ModelReader, Network, load_onnx_network
from .parallel import map_batches
from .skip_reasons import NO_FACE_REASON
from .verifier import PAIR_THRESHOLD, compute_templates

Photo = str | os.PathLike[str] | Image.Image | np.ndarray

_NO_LABELS_REASON = "this export learned without labels, so it gives only embeddings"
_NO_PEOPLE_REASON = "every person has been removed from this export"
_NO_THRESHOLD_REASON = (
    "this export has no verifier and was calibrated on no strangers, so it cannot reject them"
)
_UNVERIFIED_ENROLMENT_REASON = (
    "this export has no verifier, so it cannot tell an enrolled person from a stranger"
)
# Protobuf merges concatenated messages. This one is ModelProto(graph(output(name="embeddings"))).
_EMBEDDINGS_OUTPUT = b"\x3a\x0e\x62\x0c\x0a\x0aembeddings"


@dataclass(frozen=True)
class Prediction:
    path: str | None
    """None for an image in memory."""
    label: str | None = None
    """`nearest` if `score` reaches the threshold, and otherwise None."""
    nearest: str | None = None
    confidence: float | None = None
    """The softmax probability of `nearest`, which assumes that the face is of a known person."""
    score: float | None = None
    """The verifier's similarity to `nearest`, or without a verifier its logit."""
    reason: str | None = None
    """Why `nearest` is None, or why no threshold applies to it."""
    embedding: list[float] | None = None
    box: Box | None = None
    """The face's left, top, right and bottom, in pixels after the photo's EXIF rotation."""


class Recognizer:
    def __init__(
        self,
        files: ExportFiles,
        threshold: float | None = None,
        network: Network | None = None,
        read_model: ModelReader | None = None,
    ) -> None:
        """Load an export. Raise `ExportError` if a file is missing or corrupted.

        `threshold` overrides the card's. `network` and `read_model` replace the recogniser and the
        pipeline's models, for an export that lacks their ONNX files.
        """
        card = files.card
        self.labels: list[str] = card["labels"]
        self.threshold: float | None = card["threshold"] if threshold is None else threshold
        self.gallery = Gallery.from_export(files)
        self._has_logits = card["spec"]["head"] != "contrastive"
        self._network = network or load_recognition_network(
            files.read_file(ONNX_FILE), card["onnx_outputs"]
        )
        self._verifier = None
        if self.gallery.has_verifier:
            self._verifier = load_onnx_network(files.read_file(VERIFIER_FILE))
        self.detects_faces: bool = card["preprocessing"]["detect"] == "mtcnn"
        if read_model is None:  # verify every model now, although each is loaded when first used
            read_model = {
                name: files.read_file(name) for name in card["pipeline_files"]
            }.__getitem__
        self._pipeline = CropPipeline.from_preprocessing(card["preprocessing"], read_model)

    @property
    def people(self) -> list[str]:
        """The names that a prediction can have."""
        return [person.name for person in self.gallery.people]

    @property
    def pair_threshold(self) -> float | None:
        """The least similarity of two templates of one person. None without a verifier."""
        return PAIR_THRESHOLD if self._verifier else None

    def predict(self, photo: Photo, *, embedding: bool = False) -> Prediction:
        """Name the subject of a file, a PIL image or a uint8 RGB array."""
        [[(prediction, _)]] = self._predict_batch([photo], False, embedding)
        return prediction

    def predict_all(
        self, photos: Iterable[Photo], *, embedding: bool = False
    ) -> Iterator[Prediction]:
        """Yield one prediction per photo, in order. An unusable photo gets only a `reason`."""
        return (faces[0][0] for faces in self.iterate_faces(photos, embedding=embedding))

    def iterate_faces(
        self, photos: Iterable[Photo], *, all_faces: bool = False, embedding: bool = False
    ) -> Iterator[list[tuple[Prediction, FaceCrop | None]]]:
        """Yield the predictions of each photo, with the crops from which they were made."""
        predict = functools.partial(self._predict_batch, all_faces=all_faces, embedding=embedding)
        return map_batches(predict, [photos] if isinstance(photos, str | os.PathLike) else photos)

    def compute_templates(self, photos: Iterable[Photo]) -> Iterator[np.ndarray | str]:
        """Yield the template of each photo's subject, or the reason why there is none."""
        return map_batches(self._compute_template_batch, photos)

    def _compute_template_batch(self, photos: Sequence[Photo]) -> Iterator[np.ndarray | str]:
        results = list(self._pipeline.extract_faces(list(map(_convert_photo, photos))))
        for index, result in enumerate(results):
            # A tight crop is used undetected, but two images with no face have similar templates.
            if self.detects_faces and isinstance(result, list) and not result[0].box:
                results[index] = UnusableImageError(NO_FACE_REASON)
        crops = [result[0] for result in results if isinstance(result, list)]
        if self._verifier:
            templates = iter(compute_templates(self._verifier, self._pipeline, crops))
        else:
            templates = iter(self._run_network(crops)[-1] if crops else ())
        return (next(templates) if isinstance(result, list) else str(result) for result in results)

    def _predict_batch(
        self, photos: Sequence[Photo], all_faces: bool, embedding: bool
    ) -> Iterator[list[tuple[Prediction, FaceCrop | None]]]:
        images = list(map(_convert_photo, photos))
        results = list(self._pipeline.extract_faces(images, all_faces=all_faces))
        crops = [crop for result in results if isinstance(result, list) for crop in result]
        predictions = iter(self._predict_crops(crops, embedding) if crops else ())
        for image, result in zip(images, results, strict=True):
            path = escape_non_utf8(str(image)) if isinstance(image, Path) else None
            if isinstance(result, UnusableImageError):
                yield [(Prediction(path, reason=str(result)), None)]
            else:
                yield [
                    (replace(next(predictions), path=path, box=crop.box), crop) for crop in result
                ]

    def _predict_crops(self, crops: Sequence[FaceCrop], embedding: bool) -> list[Prediction]:
        outputs = self._run_network(crops)
        embeddings = outputs[-1]
        if not self._has_logits or not self.gallery.people:
            reason = _NO_PEOPLE_REASON if self._has_logits else _NO_LABELS_REASON
            predictions = [Prediction(None, reason=reason)] * len(crops)
        else:
            templates = embeddings
            if self._verifier:
                templates = compute_templates(self._verifier, self._pipeline, crops)
            matches = self.gallery.match_faces(outputs[0], templates)
            predictions = list(map(self._apply_threshold, matches))
        if not embedding:
            return predictions
        pairs = zip(predictions, embeddings.tolist(), strict=True)
        return [replace(prediction, embedding=values) for prediction, values in pairs]

    def _run_network(self, crops: Sequence[FaceCrop]) -> Sequence[np.ndarray]:
        return self._network(convert_crops(np.stack([crop.pixels for crop in crops])))

    def _apply_threshold(self, match: Match) -> Prediction:
        prediction = Prediction(None, None, match.name, match.confidence, match.score)
        if match.score is None:
            return replace(prediction, reason=_UNVERIFIED_ENROLMENT_REASON)
        if self.threshold is None:
            return replace(prediction, reason=_NO_THRESHOLD_REASON)
        return replace(prediction, label=match.name if match.score >= self.threshold else None)


def load_recognition_network(content: bytes, output_names: Sequence[str]) -> Network:
    """Load `model.onnx`, so that its last output is the embeddings even if it declares none."""
    has_embeddings = "embeddings" in output_names
    return load_onnx_network(content if has_embeddings else content + _EMBEDDINGS_OUTPUT)


def convert_crops(pixels: np.ndarray) -> np.ndarray:
    """Convert uint8 NHWC crops to the recogniser's float32 NCHW input."""
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32)


def _convert_photo(photo: Photo) -> ImageInput:
    return Path(photo) if isinstance(photo, str | os.PathLike) else photo

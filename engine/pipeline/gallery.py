"""The people that an export can name, and the rule that matches a face to one of them."""

import base64
import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from .card import GALLERY_FILE, ONNX_FILE, VERIFIER_FILE, ExportFiles, read_checksummed_json
from .checksums import PLACEHOLDER_CHECKSUM, insert_checksum
from .errors import ExportError
from .verifier import SAME_PERSON_SIMILARITY, compute_similarity, compute_similarity_matrix

CENTROID_DTYPE = np.dtype("<f2")
SHORTLIST_LENGTH = 3
"""A model that learned from few photos often ranks the right person second or third."""


@dataclass(frozen=True, eq=False)
class Person:
    name: str
    logit_index: int | None
    """None for a person who was enrolled after training."""
    centroid: np.ndarray | None
    """The mean template, as `CENTROID_DTYPE`. Either all people of a gallery have one, or none."""


class Match(NamedTuple):
    name: str
    confidence: float | None
    """None for an enrolled person, who has no logit."""
    score: float | None
    """None for an enrolled person if there is no verifier."""


class Gallery:
    """A template is the verifier's embedding, or without a verifier the recogniser's."""

    def __init__(self, people: Sequence[Person], has_verifier: bool) -> None:
        self.people = people
        self.has_verifier = has_verifier
        self._trained = [person for person in people if person.logit_index is not None]
        self._logit_indices = np.array([person.logit_index for person in self._trained], int)

    @functools.cached_property
    def centroids(self) -> np.ndarray:
        return np.array([person.centroid for person in self.people], np.float32)

    @classmethod
    def from_export(cls, files: ExportFiles) -> Self:
        """Read the gallery. An export that was written without one has the card's labels."""
        file = files.directory / GALLERY_FILE
        has_verifier = VERIFIER_FILE in files.digests
        if GALLERY_FILE not in files.digests and not file.exists():
            labels = enumerate(files.card["labels"])
            return cls([Person(label, index, None) for index, label in labels], has_verifier)
        # Enrolment replaces this file alone, so its checksum is not in the card.
        values = read_checksummed_json(file)
        if values["models"] != _list_model_digests(files.digests):
            raise ExportError(f"{file} belongs to another export.")
        people = [
            Person(entry["name"], entry["logit_index"], _decode_centroid(entry["centroid"]))
            for entry in values["people"]
        ]
        return cls(people, has_verifier)

    def to_bytes(self, digests: Mapping[str, str]) -> bytes:
        """Return the gallery's file, for the export whose other files have `digests`."""
        entries = [
            {
                "name": person.name,
                "logit_index": person.logit_index,
                "centroid": _encode_centroid(person.centroid),
            }
            for person in self.people
        ]
        values = {
            "seal": PLACEHOLDER_CHECKSUM,
            "format": 1,
            "models": _list_model_digests(digests),
            "people": entries,
        }
        return insert_checksum(json.dumps(values, indent=2).encode() + b"\n")

    def compare_templates(self, templates: np.ndarray) -> np.ndarray:
        """Return the similarity of each of `templates` to each person's centroid."""
        return compute_similarity_matrix(templates, self.centroids)

    def match_faces(self, logits: np.ndarray, templates: np.ndarray) -> list[Match]:
        """Match each row of `logits` and `templates`. The gallery must not be empty.

        If the closest centroid is an enrolled person's, that is the match. Otherwise the logits
        give it, or with a verifier its shortlist.
        """
        matches: list[Match | None] = [None] * len(logits)
        if self._trained:
            matches[:] = self._match_trained(logits[:, self._logit_indices], templates)
        if len(self._trained) < len(self.people):
            for row, similarities in enumerate(self.compare_templates(templates)):
                person = self.people[similarities.argmax()]
                if person.logit_index is None:
                    score = float(similarities.max()) if self.has_verifier else None
                    matches[row] = Match(person.name, None, score)
        return list(filter(None, matches))

    def _match_trained(self, logits: np.ndarray, templates: np.ndarray) -> list[Match]:
        indices = logits.argmax(1)
        scores = logits.max(1)
        weights = np.exp(logits - scores[:, None])
        if self.has_verifier:
            centroids = self.centroids[[person.logit_index is not None for person in self.people]]
            indices, scores = verify_shortlists(create_shortlists(logits), templates, centroids)
        return [
            Match(self._trained[index].name, float(row[index] / row.sum()), float(score))
            for index, row, score in zip(indices, weights, scores, strict=True)
        ]


def create_shortlists(logits: np.ndarray) -> np.ndarray:
    """Return the indices of each row's highest logits, the highest first."""
    return np.argsort(-logits, axis=1, kind="stable")[:, :SHORTLIST_LENGTH]


def verify_shortlists(
    shortlists: np.ndarray, templates: np.ndarray, centroids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the entry of each shortlist that is most similar to its template, and the scores.

    The verifier cannot tell apart twins or two classes of one person, so those keep their order.
    """
    rows = np.arange(len(shortlists))
    candidates = centroids[shortlists]
    similarities = compute_similarity(templates[:, None], candidates)
    closest_candidates = candidates[rows, similarities.argmax(1), None]
    ranks = (compute_similarity(candidates, closest_candidates) >= SAME_PERSON_SIMILARITY).argmax(1)
    return shortlists[rows, ranks], similarities[rows, ranks]


def _list_model_digests(digests: Mapping[str, str]) -> list[str]:
    return [digests[name] for name in (ONNX_FILE, VERIFIER_FILE) if name in digests]


def _encode_centroid(centroid: np.ndarray | None) -> str | None:
    return None if centroid is None else base64.b64encode(centroid.tobytes()).decode()


def _decode_centroid(text: str | None) -> np.ndarray | None:
    return None if text is None else np.frombuffer(base64.b64decode(text), CENTROID_DTYPE)

"""Adds a person to an export's gallery, or removes one, by replacing that one file."""

import contextlib
import difflib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from engine.common.errors import UserError
from engine.common.files import write_atomically
from engine.common.locks import hold_lock
from engine.data.sources.names import normalize_label, normalize_spelling
from engine.inference.centroids import (
    compute_centroid,
    find_consistent_templates,
)
from engine.inference.predictor import Predictor, translate_export_errors
from engine.pipeline.card import CARD_FILE, GALLERY_FILE, ExportFiles
from engine.pipeline.escaping import escape_non_utf8
from engine.pipeline.gallery import Gallery, Person
from engine.pipeline.photo_lists import IMAGE_SUFFIXES
from engine.pipeline.verifier import SAME_PERSON_SIMILARITY

MAX_PHOTO_COUNT = 1000
_LOCK_FILE = ".gallery.lock"


class Enrolment(NamedTuple):
    name: str
    ignored_photos: list[Path]
    """The photos that show another face than the majority does."""
    similar_name: str | None
    """A person of the gallery who is probably the same person."""
    has_verifier: bool


def enroll_person(export_directory: Path, name: str, photos: Sequence[Path]) -> Enrolment:
    """Add `name` with the centroid of `photos`. Raise `UserError` if any photo is unusable."""
    name = normalize_label(escape_non_utf8(name))
    if not name:
        raise UserError("NAME is empty.")
    if name.lower().endswith(IMAGE_SUFFIXES):
        raise UserError(f"NAME is a photo, {name}. Give the person's name before the photos.")
    if len(photos) > MAX_PHOTO_COUNT:
        raise UserError(f"{len(photos):,} photos exceed the limit of {MAX_PHOTO_COUNT:,}.")
    with _lock_export(export_directory) as files:
        predictor = Predictor(export_directory)
        gallery = predictor.gallery
        _validate_enrolment(files, gallery, name)
        templates = _compute_templates(predictor, photos)
        ignored_photos = _find_other_faces(photos, templates) if gallery.has_verifier else []
        centroid = compute_centroid(templates, gallery.has_verifier)
        _write_people(files, gallery, [*gallery.people, Person(name, None, centroid)])
    if not gallery.has_verifier:
        return Enrolment(name, [], None, False)
    return Enrolment(name, ignored_photos, _find_similar_name(gallery, centroid), True)


def unenroll_person(export_directory: Path, name: str) -> bool:
    """Remove `name` from the answers. Return whether the model was trained on that name."""
    name = normalize_label(escape_non_utf8(name))
    with _lock_export(export_directory) as files:
        gallery = Gallery.from_export(files)
        people = [person for person in gallery.people if person.name != name]
        if len(people) == len(gallery.people):
            names = difflib.get_close_matches(name, [person.name for person in people], n=1)
            hint = f" Did you mean {names[0]!r}?" if names else ""
            raise UserError(f"{export_directory} has no person called {name!r}.{hint}")
        _write_people(files, gallery, people)
    return name in files.card["labels"]


@contextlib.contextmanager
def _lock_export(export_directory: Path) -> Iterator[ExportFiles]:
    with translate_export_errors():
        files = ExportFiles(export_directory)
        with hold_lock(export_directory / _LOCK_FILE):
            yield files


def _validate_enrolment(files: ExportFiles, gallery: Gallery, name: str) -> None:
    if files.card["spec"]["head"] == "contrastive":
        raise UserError(f"{files.directory} learned without labels, so it names no one.")
    if GALLERY_FILE not in files.digests:
        raise UserError(
            f"{files.directory} has no centroids to compare a new person with. "
            "Export its run again, with the prepared data in place."
        )
    for person in gallery.people:
        if normalize_spelling(person.name) == normalize_spelling(name):
            raise UserError(
                f"{files.directory} already has {person.name!r}. To replace that person's photos, "
                "run `labtui unenroll` first."
            )


def _compute_templates(predictor: Predictor, photos: Sequence[Path]) -> np.ndarray:
    templates = []
    for photo, template in zip(photos, predictor.compute_templates(photos), strict=True):
        if isinstance(template, str):
            raise UserError(f"{photo}: {template}. Nobody was enrolled.")
        templates.append(template)
    return np.array(templates)


def _find_other_faces(photos: Sequence[Path], templates: np.ndarray) -> list[Path]:
    """Return the photos that differ from the majority. Raise `UserError` if there is none."""
    is_consistent = find_consistent_templates(templates)
    other_photos = list(itertools.compress(photos, ~is_consistent))
    if is_consistent.mean() <= 0.5:
        raise UserError(
            f"The photos show different people, such as {photos[int(is_consistent.argmax())]} "
            f"and {other_photos[0]}. Nobody was enrolled."
        )
    return other_photos


def _find_similar_name(gallery: Gallery, centroid: np.ndarray) -> str | None:
    if not gallery.people:
        return None
    [similarities] = gallery.compare_templates(centroid[None].astype(np.float32))
    closest_person = gallery.people[similarities.argmax()]
    return closest_person.name if similarities.max() >= SAME_PERSON_SIMILARITY else None


def _write_people(files: ExportFiles, gallery: Gallery, people: Sequence[Person]) -> None:
    file = files.directory / GALLERY_FILE
    content = Gallery(people, gallery.has_verifier).to_bytes(files.digests)
    # Whoever the operator has allowed to read the export must still be able to.
    write_atomically(file, content, permissions_source=files.directory / CARD_FILE)

"""Selects photos of people whom a model was not trained on, to calibrate its threshold."""

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from engine.common.digests import compute_short_digest
from engine.common.errors import SettingError, UserError
from engine.common.file_types import is_directory, is_present
from engine.data.sources.catalog import ImageCatalog, apply_recorded_layout, scan_images
from engine.data.sources.names import normalize_label, normalize_spelling
from engine.data.store import Dataset
from engine.settings.schema import DataSettings

# So that a person with hundreds of photos does not decide the threshold.
_MAX_PHOTOS_PER_PERSON = 50
# With this many photos above the threshold, more would barely move it.
_TAIL_PHOTO_COUNT = 20
_MAX_PHOTO_COUNT = 20_000


class StrangerPhoto(NamedTuple):
    file: Path
    person: str
    file_signature: str


def validate_strangers(data_settings: DataSettings) -> None:
    """Raise `UserError` if `data.strangers` is set, and is unusable."""
    _list_valid_photos(data_settings)


def _list_valid_photos(data_settings: DataSettings) -> list[StrangerPhoto]:
    """Return the photos of `data.strangers`, or raise `UserError` if it is set and unusable."""
    path = data_settings.strangers
    if path is None:
        return []
    if path.is_relative_to(data_settings.path):
        raise SettingError(
            "data.strangers", f"{path} is inside data.path, so its people would be trained on."
        )
    if data_settings.path.is_relative_to(path) and is_directory(data_settings.path):
        raise SettingError(
            "data.strangers", f"{path} contains data.path, whose people are not strangers."
        )
    photos = _list_supplied_photos(data_settings, path) if is_present(path) else []
    if not photos:
        raise SettingError("data.strangers", f"There are no photos in {path}.")
    return photos


def select_strangers(
    data_settings: DataSettings, dataset: Dataset, stranger_rate: float
) -> list[StrangerPhoto]:
    """Return a fixed sample of `data.strangers`, and of the people that `dataset` left out."""
    photos = _list_valid_photos(data_settings) + _list_left_out_photos(data_settings, dataset)
    known_names = set(map(normalize_spelling, dataset.labels))
    photos_by_person = defaultdict(list)
    for photo in sorted(set(photos), key=_compute_sort_key):
        person = normalize_spelling(photo.person)
        if known_names.isdisjoint(list_possible_names(person)):
            photos_by_person[person].append(photo._replace(person=person))
    # Take every person's first photo before anyone's second.
    rows = itertools.islice(
        itertools.zip_longest(*photos_by_person.values()), _MAX_PHOTOS_PER_PERSON
    )
    photo_count = min(_MAX_PHOTO_COUNT, math.ceil(_TAIL_PHOTO_COUNT / min(stranger_rate, 0.01)))
    return list(itertools.islice(filter(None, itertools.chain(*rows)), photo_count))


def list_possible_names(person: str) -> set[str]:
    """Return `person` and its components: in an ambiguous layout it is a directory's path."""
    return {person, *person.split("/")}


def _compute_sort_key(photo: StrangerPhoto) -> tuple[str, Path]:
    """Shuffle the photos, in an order that does not depend on where their directory is."""
    return compute_short_digest(f"{photo.person}/{photo.file.name}"), photo.file


def _list_left_out_photos(data_settings: DataSettings, dataset: Dataset) -> list[StrangerPhoto]:
    """Return no photos if `data.path` can no longer be listed, as an export does not need it."""
    labels = set(dataset.warnings.left_out)
    if not (labels and data_settings.has_faces):
        return []
    try:
        catalog = scan_images(apply_recorded_layout(data_settings, dataset.preprocessing.version))
    except UserError:
        return []
    return [photo for photo in _iterate_photos(catalog) if photo.person in labels]


def _list_supplied_photos(data_settings: DataSettings, path: Path) -> list[StrangerPhoto]:
    """List `path` in any layout. If it has no labels, each top-level photo is its own person."""
    settings = DataSettings(path=path, depth=data_settings.depth)
    with contextlib.suppress(UserError):
        photos = list(_iterate_photos(scan_images(settings)))
        if len({photo.person for photo in photos}) > 1:
            return photos
    catalog = scan_images(settings, is_labelled=False)
    return [
        StrangerPhoto(
            catalog.root / entry.path,
            normalize_label(entry.path.rpartition("/")[0]) or entry.path,
            entry.file_signature,
        )
        for entry in catalog.entries
    ]


def _iterate_photos(catalog: ImageCatalog) -> Iterator[StrangerPhoto]:
    for entry in catalog.entries:
        yield StrangerPhoto(catalog.root / entry.path, entry.label, entry.file_signature)

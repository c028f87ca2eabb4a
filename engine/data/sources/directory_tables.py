"""Finds and reads the tables that label the images of the directory that contains them."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from engine.common.errors import UserError
from engine.data.skip_reasons import NOT_IN_TABLE_REASON
from engine.data.sources.csv_manifest import Manifest, list_rows, open_manifest
from engine.data.sources.file_kinds import TABLE_SUFFIXES, may_be_image
from engine.data.sources.file_name_labels import count_named_people
from engine.data.sources.names import LabelledFile, parse_split_name
from engine.data.sources.source_directory import SourceDirectory
from engine.pipeline.skip_reasons import UNKNOWN_FORMAT_REASON

# The names that Hugging Face, Roboflow and CelebA give to their label tables.
_STANDARD_STEM = re.compile(r"metadata|_classes|_annotations|identity_celeba", re.IGNORECASE)
_EXCLUDED_STEM = re.compile(r"readme|licen[cs]e|submission|pairs", re.IGNORECASE)
# A directory with more has a text file for each image.
_MAX_TABLE_COUNT = 20


def find_tables(directory: SourceDirectory) -> list[Manifest]:
    """Return the tables with a standard name, or else all that label images of `directory`."""
    files = [file for file in directory.other_files if file.suffix.lower() in TABLE_SUFFIXES]
    image_directory = directory.data_settings.images
    standard_files = (file for file in files if _STANDARD_STEM.fullmatch(file.stem))
    tables = [open_manifest(file, image_directory) for file in standard_files]
    if not any(tables) and len(files) <= _MAX_TABLE_COUNT:
        other_files = (file for file in files if not _EXCLUDED_STEM.search(file.stem))
        tables = [_try_open_manifest(file, directory) for file in other_files]
    return [table for table in tables if table and table.base_directory]


def _try_open_manifest(file: Path, directory: SourceDirectory) -> Manifest | None:
    try:
        return open_manifest(file, directory.data_settings.images)
    except UserError:
        # An invalid text file matters only if nothing else can label the images.
        has_other_labels = (
            len(directory.subdirectories) > 1 or count_named_people(directory.files) > 1
        )
        if has_other_labels or file.suffix.lower() == ".txt":
            return None
        raise


def is_standard_table(table: Manifest) -> bool:
    return _STANDARD_STEM.fullmatch(table.file.stem) is not None


def read_tables(directory: SourceDirectory, tables: list[Manifest]) -> Iterator[LabelledFile]:
    """Yield the images of one table, or of one table for each split, such as train.csv."""
    splits = [parse_split_name(table.file.stem) for table in tables]
    if len(tables) > 1 and (None in splits or len(set(splits)) < len(splits)):
        raise UserError(
            f"Both {tables[0].file} and {tables[1].file} label the photos. "
            "Set data.path to the table to use."
        )
    if "train" not in splits:
        splits = [None] * len(tables)
    listed_files = set()
    for table, split in zip(tables, splits, strict=True):
        for image in list_rows(table, directory.walker):
            if image.file in listed_files:
                raise UserError(
                    f"{table.file} and another table both list {image.file}. Remove one of the "
                    "rows, or set data.path to the table to use."
                )
            listed_files.add(image.file)
            yield image._replace(split=image.split or directory.split or split)
    walker = directory.walker
    listed_files.update(table.file for table in tables)
    for file in directory.walk_files():
        if file not in listed_files and walker.get_relative_path(file) not in walker.skip_reasons:
            is_image = may_be_image(file.name)
            walker.record_skip(file, NOT_IN_TABLE_REASON if is_image else UNKNOWN_FORMAT_REASON)


def contradicts_labels(table_images: Iterable[LabelledFile], images: list[LabelledFile]) -> bool:
    """Return whether a valid table groups `images` into other classes than their labels do."""
    labels = {image.file: image.label for image in images}
    try:
        pairs = {(labels[file], label) for file, label, _ in table_images if file in labels}
    except UserError:  # a table of attributes or of boxes
        return False
    return any(len(set(column)) < len(pairs) for column in zip(*pairs, strict=True))

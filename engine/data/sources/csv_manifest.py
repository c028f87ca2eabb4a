"""Reads a manifest: a table with a path, a label and optionally a split in each row."""

import itertools
import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from engine.common.errors import SettingError, UserError
from engine.common.text import read_text, unescape_csv_cell
from engine.data.skip_reasons import NO_LABEL_IN_ROW_REASON
from engine.data.sources.directory_walker import DirectoryWalker
from engine.data.sources.file_kinds import PACKED_SUFFIXES, TABLE_SUFFIXES
from engine.data.sources.names import LabelledFile, normalize_label, parse_split_name
from engine.data.sources.table_columns import (
    TableColumns,
    detect_columns_from_content,
    detect_columns_from_header,
)
from engine.data.sources.table_paths import find_base_directory, is_source_file, resolve_path
from engine.data.sources.table_rows import (
    Row,
    read_csv_rows,
    read_json_rows,
    read_list_rows,
)
from engine.settings.schema import DataSettings

_MAX_MANIFEST_BYTES = 2**29
_DELIMITERS = "\t;,|"
_SAMPLE_ROW_COUNT = 50
# CelebA lists its splits as numbers, in the same form as its identities.
_SPLIT_LIST_STEM = re.compile(r"list_eval_partition", re.IGNORECASE)

_RowReader = Callable[[], Iterator[Row]]


class Manifest(NamedTuple):
    file: Path
    read_rows: _RowReader
    columns: TableColumns
    base_directory: Path | None
    """Where the relative paths start. None if no directory has the files of the first rows."""


def list_manifest_images(
    data_settings: DataSettings, walker: DirectoryWalker
) -> Iterator[LabelledFile]:
    """Yield each file that the table `data.path` lists. Raise `UserError` if it is invalid."""
    file = data_settings.path
    if file.name.lower().endswith(PACKED_SUFFIXES):
        raise SettingError("data.path", f"{file} is an archive or a record file. Extract it first.")
    if file.suffix.lower() not in TABLE_SUFFIXES:
        raise SettingError("data.path", f"{file} is not a directory, or a .csv or .tsv file.")
    manifest = open_manifest(file, data_settings.images)
    if not manifest:
        raise UserError(
            f"Cannot identify the columns of {file}. Add a header row with `path` and `label`, "
            "or with `path` and only a column of 0 and 1 for each person. Make each path relative "
            "to the directory of that file, or to data.images."
        )
    yield from list_rows(manifest, walker)


def list_rows(manifest: Manifest, walker: DirectoryWalker) -> Iterator[LabelledFile]:
    """Yield each file that `manifest` lists, once. Raise `UserError` at an invalid row."""
    columns = manifest.columns
    base_directory = manifest.base_directory or manifest.file.parent
    images_by_file: dict[Path, LabelledFile] = {}
    numbered_rows = enumerate(manifest.read_rows(), 1)
    for row_number, row in itertools.islice(numbered_rows, columns.header_row_count, None):
        location = f"Row {row_number} of {manifest.file}"
        image = _parse_row(row, columns, base_directory, location)
        if image is None:
            continue
        if not image.label:
            walker.record_skip(image.file, NO_LABEL_IN_ROW_REASON)
        elif not is_source_file(image.file):
            walker.record_missing_file(image.file, image.label)
        elif image.file not in images_by_file:
            images_by_file[image.file] = image
            yield image
        elif images_by_file[image.file] != image:
            raise UserError(
                f"{location} lists {row[columns.path]!r} again, with another label or split."
            )


def open_manifest(file: Path, image_directory: Path | None) -> Manifest | None:
    """Detect the format of `file`. Return None if it has no column of paths and of labels.

    `image_directory` is `data.images`.
    """
    if file.stat().st_size > _MAX_MANIFEST_BYTES:
        raise UserError(f"{file} is larger than the limit of {_MAX_MANIFEST_BYTES >> 20} MB.")
    if _SPLIT_LIST_STEM.fullmatch(file.stem):
        return None
    text = read_text(file)
    if file.suffix.lower() == ".jsonl":
        return _open_with_header(file, partial(read_json_rows, file, text), image_directory)
    csv_readers = [partial(read_csv_rows, file, text, delimiter) for delimiter in _DELIMITERS]
    # Any title can be split at its spaces, so that format is the last to be tried.
    attempts = (
        *itertools.product((_open_with_header, _open_without_header), csv_readers),
        (_open_with_header, partial(read_csv_rows, file, text, " ")),
        (_open_without_header, partial(read_list_rows, file, text)),
    )
    manifests = (open_as(file, read_rows, image_directory) for open_as, read_rows in attempts)
    return next(filter(None, manifests), None)


def _open_with_header(
    file: Path, read_rows: _RowReader, image_directory: Path | None
) -> Manifest | None:
    rows = list(itertools.islice(read_rows(), _SAMPLE_ROW_COUNT))
    columns = detect_columns_from_header(rows, file, read_rows)
    if not columns:
        return None
    data_rows = (row for row in rows[columns.header_row_count :] if row[columns.path :])
    paths = [unescape_csv_cell(row[columns.path]) for row in data_rows]
    return Manifest(file, read_rows, columns, find_base_directory(file, paths, image_directory))


def _open_without_header(
    file: Path, read_rows: _RowReader, image_directory: Path | None
) -> Manifest | None:
    rows = list(itertools.islice(read_rows(), _SAMPLE_ROW_COUNT))
    cells = [cell for row in rows if len(row) > 1 for cell in row[:2]]
    base_directory = find_base_directory(file, cells, image_directory)
    columns = base_directory and detect_columns_from_content(rows, base_directory)
    return Manifest(file, read_rows, columns, base_directory) if columns else None


def _parse_row(
    row: Row, columns: TableColumns, base_directory: Path, location: str
) -> LabelledFile | None:
    """Return the image in `row`, or None for a blank row or a comment. Errors name `location`."""
    if any(row[columns.column_count :]):
        raise UserError(
            f"{location} has too many cells. Quote each value that contains the separator."
        )
    cells = row + [""] * columns.column_count
    path = cells[columns.path]
    label = columns.get_label(cells, location)
    split_name = "" if columns.split is None else cells[columns.split]
    if not any(cells) or (cells[0].startswith("#") and not label):
        return None
    if not path:
        raise UserError(f"{location} has no path.")
    if len(label.splitlines()) > 1:
        raise UserError(f"{location} has a label of several lines. Check for an unclosed quote.")
    split = parse_split_name(split_name)
    if split_name and not split:
        raise UserError(f"{location} has the split {split_name!r}. Use train, val or test.")
    try:
        os.fsencode(path)
    except UnicodeEncodeError as error:
        raise UserError(
            f"{location} has the path {path!r}, which the locale's encoding, {error.encoding}, "
            "cannot represent. Set PYTHONUTF8=1, or use a UTF-8 locale."
        ) from None
    file = resolve_path(base_directory, unescape_csv_cell(path))
    return LabelledFile(file, normalize_label(unescape_csv_cell(label)), split)

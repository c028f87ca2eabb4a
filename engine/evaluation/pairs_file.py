"""Reads a list of photo pairs in LFW's format, and finds the photos that it names.

A row is `NAME I J` for one person, or `NAME I NAME J` for two. They can follow a header with the
number of folds and of pairs of each kind per fold, or with only the latter.
"""

import csv
import io
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from engine.common.errors import UserError
from engine.common.file_types import is_directory, is_file
from engine.common.text import read_text
from engine.data.sources.directory_walker import DirectoryWalker, translate_read_errors
from engine.data.sources.names import normalize_label
from engine.pipeline.photo_lists import IMAGE_SUFFIX_PATTERN

_DEFAULT_FOLD_COUNT = 10
_MAX_FILE_BYTES = 2**26
_DELIMITERS = "\t,;| "
_SAMPLE_ROW_COUNT = 50
# A data frame writes a column of integers that has empty cells as 4.0.
_NUMBER = re.compile(r"(\d{1,9})(?:[.,]0+)?")
_PHOTO_NAME = re.compile(rf".*_(\d+)(?:{IMAGE_SUFFIX_PATTERN})$", re.IGNORECASE)
_ROW_FORMATS = "`NAME I J` for one person, or `NAME I NAME J` for two"


class PhotoPair(NamedTuple):
    first: str
    second: str
    """Both paths are relative to the root."""
    is_same_person: bool
    fold: int


class _PhotoId(NamedTuple):
    person: str
    number: int


class _PairRow(NamedTuple):
    line_number: int
    first: _PhotoId
    second: _PhotoId

    @property
    def is_same_person(self) -> bool:
        return self.first.person == self.second.person


def read_pairs(pairs_file: Path, root: Path) -> list[PhotoPair]:
    """Return the pairs in file order. Raise `UserError` for an invalid row or a missing photo."""
    if not is_file(pairs_file):
        raise UserError(f"--pairs: there is no file {pairs_file}.")
    if pairs_file.stat().st_size > _MAX_FILE_BYTES:
        raise UserError(f"{pairs_file} is larger than the limit of {_MAX_FILE_BYTES >> 20} MB.")
    if not is_directory(root):
        raise UserError(f"--root: there is no directory {root}.")
    header, rows = _parse_file(pairs_file)
    folds = _assign_folds(rows, header, pairs_file)
    pairs = []
    with translate_read_errors():
        index = _PhotoIndex(root)
        for row, fold in zip(rows, folds, strict=True):
            location = f"Line {row.line_number} of {pairs_file}"
            first = index.find_photo(row.first, location)
            second = index.find_photo(row.second, location)
            pairs.append(PhotoPair(first, second, row.is_same_person, fold))
    return pairs


def _parse_file(pairs_file: Path) -> tuple[list[int], list[_PairRow]]:
    """Return the numbers in the header, if there is one, and the pairs."""
    text = read_text(pairs_file)

    def count_sample_pairs(delimiter: str) -> int:
        sample = itertools.islice(_read_rows(text, delimiter, pairs_file), _SAMPLE_ROW_COUNT)
        return sum(_parse_pair(*row) is not None for row in sample)

    header: list[int] = []
    rows: list[_PairRow] = []
    delimiter = max(_DELIMITERS, key=count_sample_pairs)
    for line_number, cells in _read_rows(text, delimiter, pairs_file):
        numbers = [number for number in map(_parse_number, cells) if number is not None]
        if row := _parse_pair(line_number, cells):
            rows.append(row)
        elif not (rows or header) and len(numbers) == len(cells) <= 2:
            header = numbers
        elif rows or header or numbers:  # other rows at the start are titles or column names
            raise UserError(
                f"Line {line_number} of {pairs_file} is not a pair: {' '.join(cells)[:80]!r}. "
                f"Use {_ROW_FORMATS}."
            )
    if not rows:
        raise UserError(f"{pairs_file} has no pairs. Each line must be {_ROW_FORMATS}.")
    return header, rows


def _read_rows(text: str, delimiter: str, pairs_file: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the non-empty cells of each row, except blanks and comments."""
    if delimiter == " ":  # typed files mix tabs and spaces
        text = re.sub(r"[^\S\r\n]", " ", text)
    reader = csv.reader(io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = list(filter(None, map(str.strip, row)))
            if cells and not cells[0].startswith("#"):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UserError(f"Cannot read line {reader.line_num} of {pairs_file}: {error}.") from None


def _parse_number(cell: str) -> int | None:
    match = _NUMBER.fullmatch(cell)
    return int(match[1]) if match else None


def _parse_pair(line_number: int, cells: list[str]) -> _PairRow | None:
    if len(cells) == 3:
        cells = [*cells[:2], cells[0], cells[2]]
    if len(cells) != 4:
        return None
    first_number = _parse_number(cells[1])
    second_number = _parse_number(cells[3])
    if first_number is None or second_number is None:
        return None
    first = _PhotoId(normalize_label(cells[0]), first_number)
    return _PairRow(line_number, first, _PhotoId(normalize_label(cells[2]), second_number))


def _assign_folds(rows: list[_PairRow], header: list[int], pairs_file: Path) -> list[int]:
    """Divide the pairs of each kind into consecutive folds, which for LFW's file are its own."""
    totals = Counter(row.is_same_person for row in rows)
    expected_total = math.prod(header)
    if header and not totals[True] == totals[False] == expected_total:
        raise UserError(
            f"The header of {pairs_file} specifies {expected_total:,} pairs of each kind, but it "
            f"has {totals[True]:,} of one person and {totals[False]:,} of two. Use the complete "
            "file, or delete the header."
        )
    fold_count = header[0] if len(header) == 2 and header[0] > 1 else _DEFAULT_FOLD_COUNT
    fold_count = min(fold_count, *totals.values())
    counters = {is_same_person: itertools.count() for is_same_person in totals}
    return [
        next(counters[row.is_same_person]) * fold_count // totals[row.is_same_person]
        for row in rows
    ]


class _PhotoIndex:
    """Finds ROOT/NAME/NAME_0001.jpg, with any image extension and any number of digits."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._walker = DirectoryWalker(root)
        self._directory_names = {
            normalize_label(entry.name): entry.name
            for entry in self._walker.list_entries(root)
            if entry.is_dir()
        }
        self._paths_by_person: dict[str, dict[int, list[str]]] = {}

    def find_photo(self, photo: _PhotoId, location: str) -> str:
        """Return the relative path of `photo`. Raise a `UserError` that starts with `location`."""
        if photo.person not in self._directory_names:
            raise UserError(
                f"{location} names {photo.person!r}, but {self._root} has no such directory. "
                "--root needs one directory per person."
            )
        directory_name = self._directory_names[photo.person]
        if photo.person not in self._paths_by_person:
            self._paths_by_person[photo.person] = self._list_photos(directory_name)
        paths = self._paths_by_person[photo.person].get(photo.number)
        if not paths:
            raise UserError(
                f"{location} needs {photo.person}_{photo.number:04}.jpg, but "
                f"{self._root / directory_name} has no photo with that number."
            )
        if len(paths) > 1:
            raise UserError(f"{location} could mean {paths[0]} or {paths[1]}. Remove one of them.")
        return paths[0]

    def _list_photos(self, directory_name: str) -> dict[int, list[str]]:
        paths_by_number = defaultdict(list)
        for entry in self._walker.list_entries(self._root / directory_name):
            if match := _PHOTO_NAME.fullmatch(entry.name):
                paths_by_number[int(match[1])].append(f"{directory_name}/{entry.name}")
        return paths_by_number

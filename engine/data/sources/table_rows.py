"""Parses the text of a table into rows of strings."""

import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path

from engine.common.errors import UserError

Row = list[str]

_SPLIT_WORDS = ("train", "training", "val", "valid", "validation", "test", "testing")
_IMAGE_EXTENSION = re.compile(r".\.[a-z][a-z0-9]{2,3}$", re.IGNORECASE)


def read_csv_rows(file: Path, text: str, delimiter: str) -> Iterator[Row]:
    """Yield the rows of `text`, which is the content of `file`."""
    lines: Iterator[str] = io.StringIO(text, newline="")
    if delimiter == " ":  # such lists are aligned with any whitespace
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            # Exports of fixed-width fields pad them with null characters.
            yield [cell.rstrip("\0").strip() for cell in row]
    except csv.Error as error:
        raise UserError(
            f"Line {reader.line_num} of {file}: {error}. Check for an unclosed quote."
        ) from None


def read_list_rows(file: Path, text: str) -> Iterator[Row]:
    """Yield the rows of a list with no header, in which spaces separate the paths and the labels.

    A path or a name may have unquoted spaces too, since the path ends at its extension.
    """
    for words in read_csv_rows(file, text, " "):
        if words and words[0].startswith("#"):
            yield []
            continue
        path_ends = (index for index, word in enumerate(words, 1) if _IMAGE_EXTENSION.search(word))
        path_end = next(path_ends, len(words))
        label_words = words[path_end:]
        if not label_words:
            yield words
            continue
        split_words = label_words[1:][-1:] if label_words[-1] in _SPLIT_WORDS else []
        label_words = label_words[: len(label_words) - len(split_words)]
        # Several numbers are a box or attributes, and stay separate cells.
        if all(any(map(str.isalpha, word)) for word in label_words):
            label_words = [" ".join(label_words)]
        yield [" ".join(words[:path_end]), *label_words, *split_words]


def read_json_rows(file: Path, text: str) -> Iterator[Row]:
    """Yield the keys of the first object in the JSON Lines `text`, then each object's values."""
    keys: Row = []
    for line_number, line in enumerate(io.StringIO(text, newline=""), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line, parse_int=str, parse_float=str)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise UserError(f"Line {line_number} of {file} is not a JSON object.")
        if not keys:
            keys = list(record)
            yield keys
        yield ["" if record.get(key) is None else str(record[key]).strip() for key in keys]

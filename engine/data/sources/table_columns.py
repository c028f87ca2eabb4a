"""Identifies the path, label and split columns of a table, from its header or its content."""

import itertools
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from engine.common.errors import UserError
from engine.data.sources.names import parse_split_name
from engine.data.sources.table_paths import count_existing_files
from engine.data.sources.table_rows import Row

# The accepted headers of each column, by its canonical name, in order of precedence. They match in
# lowercase, without whitespace, underscores, hyphens or number signs.
_HEADER_PATTERNS = {
    "path": (
        "path",
        "(image|img|photo|file|picture|relative)?(path|file|filename)|image|img|photo|picture",
        "(image|img|photo|picture)(name|id)|fileid|fname|rgb(path|file)?",
        "id",
    ),
    "label": (
        "label",
        "(label|person|class|identity|subject|category)(name|id)?|name",
        "target|pid|id",
    ),
    "split": ("split", "set|subset|partition"),
}
_ONE_HOT_VALUES = {
    **dict.fromkeys(("0", "0.0", "0,0", "false", ""), False),
    **dict.fromkeys(("1", "1.0", "1,0", "true"), True),
}
_UNLABELLED_HEADERS = ("unlabeled", "unlabelled")


class TableColumns(NamedTuple):
    path: int
    label: int | dict[int, str]
    """The label column, or the label of each column of a one-hot encoding."""
    split: int | None
    header_row_count: int
    """The number of rows before the first data row, including titles."""
    column_count: int

    def get_label(self, cells: Row, location: str) -> str:
        """Return the label in the row `cells`. Errors name `location`."""
        if isinstance(self.label, int):
            return cells[self.label]
        labels = []
        for column, label in self.label.items():
            is_set = _ONE_HOT_VALUES.get(cells[column].lower())
            if is_set is None:
                raise UserError(f"{location} has {cells[column]!r} under {label!r}. Use 0 or 1.")
            if is_set and label.lower() not in _UNLABELLED_HEADERS:
                labels.append(label)
        if len(labels) > 1:
            raise UserError(
                f"{location} has 1 under both {labels[0]!r} and {labels[1]!r}, but a photo has "
                "one label. Correct the row, or add a column named `label`."
            )
        return "".join(labels)


def detect_columns_from_header(
    rows: Sequence[Row], file: Path, read_all_rows: Callable[[], Iterable[Row]]
) -> TableColumns | None:
    """Return the columns from the first of `rows` that has a path header and label headers."""
    for row_number, row in enumerate(rows, 1):
        candidates = {"path": _find_candidate_columns(row, "path")}
        if not candidates["path"]:
            continue
        for name in ("label", "split"):
            candidates[name] = _find_candidate_columns(row, name, candidates["path"])
        one_hot_labels = _find_one_hot_labels(row, rows[row_number:], candidates)
        # A class can have the name "person", so all the values decide.
        data_rows = itertools.islice(read_all_rows(), row_number, None)
        if one_hot_labels and candidates["label"] and not _is_one_hot(data_rows, one_hot_labels):
            one_hot_labels = {}
        if one_hot_labels:
            candidates["label"] = []
        elif not candidates["label"]:
            continue
        _validate_candidates(candidates, row, file)
        return TableColumns(
            path=candidates["path"][0],
            label=one_hot_labels or candidates["label"][0],
            split=next(iter(candidates["split"]), None),
            header_row_count=row_number,
            column_count=len(row),
        )
    return None


def detect_columns_from_content(rows: Sequence[Row], base_directory: Path) -> TableColumns | None:
    """Return the columns of `rows` that have a file and a label, in any order, and then a split."""
    data_rows = [row for row in rows if _count_columns(row)]
    # A label can name a file too, as 7 names 7.jpg, but it names fewer different ones.
    file_counts = [
        count_existing_files(base_directory, {row[column] for row in data_rows})
        for column in (0, 1)
    ]
    if not any(file_counts):
        return None
    path_column = file_counts.index(max(file_counts))
    label_column = 1 - path_column
    first_row = next(
        row for row in data_rows if count_existing_files(base_directory, [row[path_column]])
    )
    header_row_count = _count_header_rows(rows[: rows.index(first_row)], path_column)
    labels = [row[label_column] for row in rows[header_row_count:] if len(row) > 1]
    headers = [row[label_column : label_column + 1] for row in rows[:header_row_count]]
    if all(map(parse_split_name, labels)) or any(
        _find_candidate_columns(header, "split") for header in headers
    ):
        return None
    column_count = _count_columns(first_row)
    split_column = 2 if column_count == 3 else None
    return TableColumns(path_column, label_column, split_column, header_row_count, column_count)


def _count_columns(row: Row) -> int:
    """Return 2 for a path and a label, 3 if a split follows, or 0 for any other row."""
    column_count = 3 if len(row) > 2 and parse_split_name(row[2]) else 2
    return column_count if len(row) > 1 and all(row[:2]) and not any(row[column_count:]) else 0


def _count_header_rows(leading_rows: Sequence[Row], path_column: int) -> int:
    """Count the titles and headers at the start of the rows that precede an existing file."""
    for index, row in enumerate(leading_rows):
        # Unlike a header, the row of a missing file has a file extension in its path.
        if len(row) > 1 and Path(row[path_column]).suffix:
            return index
    return len(leading_rows)


def _find_candidate_columns(
    header_row: Row, name: str, excluded_columns: Sequence[int] = ()
) -> list[int]:
    """Return the columns whose headers match the first pattern for `name` that any matches."""
    headers = [re.sub(r"[\s_#-]", "", cell.lower()) for cell in header_row]
    for pattern in _HEADER_PATTERNS[name]:
        columns = [
            column
            for column, header in enumerate(headers)
            if column not in excluded_columns and re.fullmatch(pattern, header)
        ]
        if columns:
            return columns
    return []


def _find_one_hot_labels(
    header_row: Row, data_rows: Sequence[Row], candidates: dict[str, list[int]]
) -> dict[int, str]:
    """Return the headers of the remaining columns, if they are several and hold only 0 and 1."""
    labels = {
        column: header
        for column, header in enumerate(header_row)
        if header and header.lower() not in ("id", "index")
        if column not in (*candidates["path"], *candidates["split"])
    }
    values = {
        cells[column].lower() for cells in data_rows for column in labels if column < len(cells)
    }
    is_binary = values <= _ONE_HOT_VALUES.keys() and any(map(_ONE_HOT_VALUES.get, values))
    return labels if is_binary and len(labels) > 1 and "label" not in labels.values() else {}


def _is_one_hot(rows: Iterable[Row], columns: Collection[int]) -> bool:
    """Return whether each of `rows` has 1 in exactly one of `columns`, and 0 in the others."""
    for cells in filter(any, rows):
        values = [
            _ONE_HOT_VALUES.get(cells[column].lower()) for column in columns if column < len(cells)
        ]
        if None in values or values.count(True) != 1:
            return False
    return True


def _validate_candidates(candidates: dict[str, list[int]], header_row: Row, file: Path) -> None:
    for name, columns in candidates.items():
        if len(columns) > 1:
            headers = " or ".join(repr(header_row[column]) for column in columns)
            raise UserError(
                f"In {file}, the {name} column could be {headers}. "
                f"Name exactly one column `{name}`."
            )

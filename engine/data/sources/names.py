"""Parses labels and split names from directory names, file names and manifest cells."""

import json
import re
import subprocess
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from engine.common.errors import UserError
from engine.common.processes import build_module_command, describe_exit
from engine.data.store import Split
from engine.pipeline.depth.depth_files import remove_colour_word
from engine.pipeline.photo_lists import IMAGE_SUFFIX_PATTERN

_SPLIT_PATTERNS: dict[Split, str] = {
    "train": "train|training",
    "val": "val|valid|validate|validation|dev",
    "test": "test|testing|eval|evaluation",
}
_COPY_SUFFIX_AND_EXTENSION = re.compile(
    rf"( - copy| copy)?( ?\(\d+\))?({IMAGE_SUFFIX_PATTERN})?$",
    re.IGNORECASE,
)
_ROBOFLOW_SUFFIX = re.compile(r"(_[a-z]{3,4})?\.rf\.[0-9a-f]{32}", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"[\s._-]*\d+$")
_SEPARATED_TRAILING_NUMBERS = re.compile(r"([\s._-]+\d+)+$")


class LabelledFile(NamedTuple):
    file: Path
    label: str
    split: Split | None = None


def parse_split_name(name: str) -> Split | None:
    """Return the split that is a word of `name`, as in "seg_train" or "Test Set", or None."""
    for split, pattern in _SPLIT_PATTERNS.items():
        if re.search(f"(?<![a-z])({pattern})(set|data|images)?(?![a-z])", name, re.IGNORECASE):
            return split
    return None


def normalize_label(label: str) -> str:
    """Collapse whitespace, and convert to NFC, since macOS decomposes accented characters."""
    return " ".join(unicodedata.normalize("NFC", label).split())


def normalize_spelling(label: str) -> str:
    """Return one key for the labels that differ only in case and separators, as ada_byron does."""
    return re.sub(r"[\s_-]+", " ", label.casefold())


def parse_labels(files: Sequence[Path], pattern: str | None) -> list[str]:
    """Return the label in each file's name, or "" if the name has none.

    The label is the first group of `pattern`, or else the name without its number and extension.
    """
    file_names = [file.name for file in files]
    labels = _search_names(pattern, file_names) if pattern else map(_remove_suffixes, file_names)
    return list(map(normalize_label, labels))


def parse_stem(file_name: str) -> str:
    """Return `file_name` without its extension, and without what copying or exporting added."""
    original_name = remove_colour_word(_ROBOFLOW_SUFFIX.sub("", file_name))
    return _COPY_SUFFIX_AND_EXTENSION.sub("", original_name, count=1)


def _remove_suffixes(file_name: str) -> str:
    return _LAST_NUMBER.sub("", parse_stem(file_name))


def _search_names(pattern: str, file_names: list[str]) -> list[str]:
    """Return the group of `pattern` in each name. Raise `UserError` if the search times out."""
    process = subprocess.run(
        build_module_command("engine.data.sources.pattern_process"),
        input=json.dumps([pattern, file_names]),
        capture_output=True,
        text=True,
        check=False,
    )
    if process.returncode:
        cause = describe_exit(process.returncode, process.stderr)
        raise UserError(f"The search for data.person_pattern failed with {cause}.")
    groups = json.loads(process.stdout)
    if len(groups) < len(file_names):
        raise UserError(
            f"data.person_pattern = {pattern!r} timed out on the file name "
            f"{file_names[len(groups)]!r}, because it backtracks. Remove nested or adjacent "
            "repetitions that match the same characters, such as (a+)+ or .*.*"
        )
    return groups


def validate_numbered_labels(labels: Collection[str]) -> None:
    """Raise `UserError` if it is ambiguous whether trailing numbers belong to `labels`.

    In subject_1_03.jpg the first number is part of the label; in Ada_2024_03.jpg it is not.
    """
    prefixes = {label: _SEPARATED_TRAILING_NUMBERS.sub("", label) for label in sorted(labels)}
    if 1 < len(set(prefixes.values())) < len(prefixes):
        example = next(label for label, prefix in prefixes.items() if label != prefix)
        raise UserError(
            f"The file names could mean a person {example!r} or {prefixes[example]!r}. Set "
            "data.person_pattern to a regular expression whose group is the person, such as "
            "'^([^_]+)_'."
        )


def validate_label_case(labels: Iterable[str]) -> None:
    """Raise `UserError` if two of `labels` differ only in case."""
    first_spellings: dict[str, str] = {}
    for label in sorted(labels):
        first_spelling = first_spellings.setdefault(label.casefold(), label)
        # In a dataset of letters, "a" and "A" are different classes.
        if first_spelling != label and len(label) > 1:
            raise UserError(
                f"The labels {first_spelling!r} and {label!r} differ only in case. Use one "
                "spelling if they are the same person, or else rename one of them."
            )

"""Chooses the part of the file names that is the label, from all the names of a source together."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from engine.common.errors import UserError
from engine.data.sources.names import (
    normalize_label,
    parse_labels,
    parse_stem,
    validate_numbered_labels,
)
from engine.data.splits import MIN_IMAGES_PER_CLASS

_LAST_WORD = re.compile(r"(.*[^\s._-])[\s._-]+([^\s._-]+)")
_NUMBERED_STEM = re.compile(r".*[\s._-]\d+")
_CAMERA_PREFIX = re.compile(
    r"(img|dsc[nf]?|pxl|mvimg|image|photo|pic|picture|frame|scan|screenshot)(?![a-z]).*",
    re.IGNORECASE,
)
# For names whose suffixes are arbitrary, in order of precedence.
_PREFIX_RULES: tuple[Callable[[str], str], ...] = (
    lambda stem: stem.partition(".")[0],
    lambda stem: _split_last_word(stem)[0],
    lambda stem: re.split(r"[._-]", stem, maxsplit=1)[0],
)


def infer_labels(files: Sequence[Path], *, rejects_ambiguity: bool) -> list[str]:
    """Return the label of each file, or "" if its name has none.

    It is the name without its number, as in Ada_01.jpg. If that leaves most people with too few
    photos, it is the prefix that their photos share, as in s07.smiling and s07.left.
    """
    labels = parse_labels(files, None)
    prefixes = _remove_conditions(labels)
    has_conditions = len(set(prefixes)) < len(set(labels))
    if _has_repeated_labels(labels):
        if has_conditions and rejects_ambiguity:
            pairs = zip(labels, prefixes, strict=True)
            label, prefix = next((label, prefix) for label, prefix in pairs if label != prefix)
            raise UserError(
                f"The file names could mean a person {label!r} or {prefix!r}. Set "
                "data.person_pattern to a regular expression whose group is the person, such as "
                """'^([^_]+)_', or data.layout = "names" for the longer name."""
            )
    elif has_conditions:
        return prefixes
    elif common_prefixes := _find_common_prefixes(files):
        return common_prefixes
    file_counts = Counter(filter(None, labels))
    validate_numbered_labels([label for label, count in file_counts.items() if count > 1])
    return labels


def count_named_people(files: Sequence[Path]) -> int:
    """Return how many people have enough of `files`, if their names are taken as labels."""
    labels = parse_labels(files, None)
    if not _has_repeated_labels(labels):
        labels = _remove_conditions(labels)
    return sum(
        file_count >= MIN_IMAGES_PER_CLASS and not _CAMERA_PREFIX.fullmatch(label)
        for label, file_count in Counter(filter(None, labels)).items()
    )


def _has_repeated_labels(labels: Sequence[str]) -> bool:
    """Return whether most of the labelled files have a label with enough files to train on."""
    file_counts = Counter(filter(None, labels))
    repeated_count = sum(count for count in file_counts.values() if count >= MIN_IMAGES_PER_CLASS)
    return 2 * repeated_count > file_counts.total()


def _remove_conditions(labels: list[str]) -> list[str]:
    """Remove trailing words that recur for most people, such as "smiling", unlike surnames."""
    while True:
        words = {label: _split_last_word(label) for label in set(labels) if label}
        prefix_count = len({prefix for prefix, _ in words.values()})
        word_counts = Counter(word for _, word in words.values() if word and not word.isdigit())
        shared_count = sum(
            count for count in word_counts.values() if count > 1 and 2 * count > prefix_count
        )
        if 2 * shared_count <= len(words):
            return labels
        # A number is part of the label, as in person_07 beside person_07_left.
        labels = [
            words[label][0] if label and not words[label][1].isdigit() else label
            for label in labels
        ]


def _split_last_word(label: str) -> tuple[str, str]:
    match = _LAST_WORD.fullmatch(label)
    return (match[1], match[2]) if match else (label, "")


def _find_common_prefixes(files: Sequence[Path]) -> list[str] | None:
    stems = [parse_stem(file.name) for file in files]
    # In Ada_King_0001.jpg, the number shows that the whole name is the person's.
    if 2 * sum(map(bool, map(_NUMBERED_STEM.fullmatch, stems))) > len(stems):
        return None
    for get_prefix in _PREFIX_RULES:
        prefixes = [normalize_label(get_prefix(stem)) for stem in stems]
        if _has_repeated_labels(prefixes) and len(set(prefixes)) > 1:
            return prefixes
    return None

"""Formats a dataset as text: a summary for the terminal, and complete lists for files."""

import statistics
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from engine.common.text import format_csv
from engine.data.skip_reasons import format_skip_reason
from engine.data.store import Dataset

_MAX_EXAMPLE_COUNT = 3
_MAX_EXAMPLE_LENGTH = 200


def format_summary(dataset: Dataset) -> Iterator[str]:
    """Yield lines with the class sizes, examples of each warning, and skip counts by reason."""
    labels = (label for samples in dataset.splits.values() for label in samples.label)
    class_sizes = Counter(labels).values()
    yield (
        f"Photos of each: {min(class_sizes):,} to {max(class_sizes):,}, "
        f"median {statistics.median_low(class_sizes):,}"
    )
    if dataset.preprocessing.tight_crops:
        yield "Already cropped: used as they are; wider photos are cropped to match (data.cropped)"
    if dataset.preprocessing.inverse_depth:
        yield "Inverse depth: nearer is larger in the depth files (data.inverse_depth)"
    if dataset.warnings.near_duplicates:
        yield f"Near-duplicates: {dataset.warnings.near_duplicates:,} photos"
    for title, items in _list_warnings(dataset).items():
        if items:
            yield f"{title}: {_format_examples(items)}"
    if dataset.skipped:
        yield "Skipped:"
    for reason, file_count in Counter(dataset.skipped.values()).most_common():
        yield f"{file_count:7,}  {format_skip_reason(reason)}"


def format_warnings(dataset: Dataset) -> str:
    """Return every warning and every skipped file, or an empty string if there are none."""
    sections = _list_warnings(dataset)
    sections["Skipped"] = [
        f"{path!r}: {format_skip_reason(reason)}" for path, reason in dataset.skipped.items()
    ]
    return "".join(
        "\n  ".join((title, *items)) + "\n" for title, items in sections.items() if items
    )


def format_splits_csv(dataset: Dataset, root: Path) -> str:
    """Return a manifest that reproduces the splits of `dataset` when it is used as `data.path`."""
    rows = (
        (str(root / path), dataset.labels[label], split)
        for split, samples in dataset.splits.items()
        for path, label in zip(samples.path, samples.label, strict=True)
    )
    return format_csv(("path", "label", "split"), rows)


def _list_warnings(dataset: Dataset) -> dict[str, list[str]]:
    warnings = dataset.warnings
    return {
        "People left out": list(map(repr, warnings.left_out)),
        "People with no test photo": list(map(repr, warnings.untested)),
        "The same photo under two people": _format_groups(warnings.cross_label_duplicates),
        "Near-duplicates in different splits, which inflate the scores": _format_groups(
            warnings.cross_split_duplicates
        ),
    }


def _format_groups(groups: list[list[str]]) -> list[str]:
    return [" = ".join(map(repr, paths)) for paths in groups]


def _format_examples(items: list[str]) -> str:
    examples = [item[:_MAX_EXAMPLE_LENGTH] for item in items[:_MAX_EXAMPLE_COUNT]]
    if len(items) > _MAX_EXAMPLE_COUNT:
        examples.append(f"and {len(items) - _MAX_EXAMPLE_COUNT:,} more")
    return "; ".join(examples)

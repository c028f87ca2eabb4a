"""Format the results of `evaluate` and `verify` as lines of text, which the caller escapes."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from rich.cells import cell_len

from engine.evaluation.identification import Evaluation
from engine.evaluation.pair_scoring import NO_THRESHOLD_REASON, Comparison
from engine.evaluation.rates import Curve, Rate
from engine.evaluation.verification import PairEvaluation
from engine.models.export_reader import TRAINING_HASHES_FILE_NAME
from labtui.formatting.escaping import escape_control_characters

_MAX_PERSON_COUNT = 20
_MAX_CONFUSION_COUNT = 10
_MAX_REASON_COUNT = 5


def format_evaluation(evaluation: Evaluation) -> list[str]:
    return _join_paragraphs(
        [*_format_known(evaluation), *_format_strangers(evaluation)],
        _format_operating_points(evaluation.curve, "Strangers named", "Identified"),
        list(_format_people(evaluation)),
        list(_format_confusions(evaluation)),
        [*_format_notes(evaluation), *_format_reasons("Skipped", evaluation.skipped)],
    )


def format_comparison(comparison: Comparison) -> str:
    if comparison.similarity is None:
        return f"No verdict: {comparison.reason}."
    similarity = f"similarity {comparison.similarity:.3f}"
    if comparison.same_person is None:
        return f"No verdict ({similarity}): {comparison.reason}. Give one with --threshold."
    verdict = "The same person" if comparison.same_person else "Different people"
    return f"{verdict} ({similarity}, threshold {comparison.threshold:.3f})."


def format_pair_evaluation(evaluation: PairEvaluation) -> list[str]:
    summary = [
        f"Pairs: {evaluation.same_pairs:,} of one person, {evaluation.different_pairs:,} of two."
    ]
    if validation := evaluation.cross_validation:
        summary.append(
            f"{len(validation.folds)}-fold accuracy: {validation.accuracy:.2f} % "
            f"± {validation.standard_error:.2f} (standard error)."
        )
    else:
        summary.append("Cross-validation needs two or more usable pairs of each kind.")
    if evaluation.curve:
        summary.append(f"Area under the ROC: {evaluation.curve.area:.4f}.")
    at_threshold = [f"No verdicts: {NO_THRESHOLD_REASON}. Give one with --threshold."]
    if metrics := evaluation.at_threshold:
        rates = {
            "Accuracy": metrics.accuracy,
            "True accepts": metrics.true_accepts,
            "False accepts": metrics.false_accepts,
        }
        at_threshold = [f"At the threshold of {metrics.threshold:.3f}", *_format_rates(rates)]
    notes = list(_format_reasons("Unusable", evaluation.unusable_photos))
    if evaluation.unusable_pairs:
        notes.append(f"Pairs that count as errors for that reason: {evaluation.unusable_pairs:,}.")
    operating_points = _format_operating_points(evaluation.curve, "FAR", "TAR")
    return _join_paragraphs(summary, operating_points, at_threshold, notes)


def _format_known(evaluation: Evaluation) -> Iterator[str]:
    known = evaluation.known
    if not evaluation.people:
        yield "Known people: no photos to score."
        return
    yield f"Known people: {len(evaluation.people):,}, in {_format_photo_count(known.no_face.total)}"
    yield from _format_rates(
        {
            "Identified": known.identified,
            "Wrong name": known.misnamed,
            "Called unknown": known.called_unknown,
            "No face found": known.no_face if known.no_face.count else None,
            "Nearest is correct": known.nearest_correct,
        }
    )


def _format_strangers(evaluation: Evaluation) -> Iterator[str]:
    strangers = evaluation.strangers
    if not strangers.people:
        yield "Strangers: none. The curve needs photos of people whom the export does not know."
        return
    yield f"Strangers: {strangers.people:,}, in {_format_photo_count(strangers.no_face.total)}"
    no_face = strangers.no_face if strangers.no_face.count else None
    yield from _format_rates({"Named": strangers.named, "No face found": no_face})


def _format_operating_points(curve: Curve | None, false_name: str, true_name: str) -> list[str]:
    if not (curve and curve.operating_points):
        return []
    rows = [
        [
            f"at most {point.target_percent:g} %",
            *_format_rate_cells(point.true_accepts),
            # Rounded down, so that it still accepts the sample whose score it is.
            "" if point.threshold is None else f"{math.floor(point.threshold * 1e4) / 1e4:.4f}",
        ]
        for point in curve.operating_points
    ]
    return _format_table([[false_name, true_name, "95 % interval", "Count", "Threshold"], *rows])


def _format_people(evaluation: Evaluation) -> Iterator[str]:
    people = sorted(evaluation.people, key=lambda person: person.accuracy.percent or 0)
    if not people:
        return
    measure = "Nearest is correct" if evaluation.threshold is None else "Identified"
    rows = [
        [person.person, *_format_rate_cells(person.accuracy)]
        for person in people[:_MAX_PERSON_COUNT]
    ]
    yield from _format_table([["Person", measure, "95 % interval", "Count"], *rows])
    if len(people) > len(rows):
        yield f"and {len(people) - len(rows):,} more, who do no worse; see --json or --output."


def _format_confusions(evaluation: Evaluation) -> Iterator[str]:
    rows = [
        [
            item.person if item.known else f"{item.person} (stranger)",
            item.taken_for,
            *(f"{count:,}" for count in (item.named, item.photos, item.of)),
        ]
        for item in evaluation.confusions[:_MAX_CONFUSION_COUNT]
    ]
    if rows:
        header = ["Person", "Taken for", "Named", "Nearest", "Of"]
        yield from _format_table([header, *rows], text_column_count=2)
    if len(evaluation.confusions) > len(rows):
        yield f"and {len(evaluation.confusions) - len(rows):,} more; see --json or --output."


def _format_notes(evaluation: Evaluation) -> Iterator[str]:
    if evaluation.threshold is None:
        yield "This export has no threshold, so it names no one. Give one with --threshold."
    else:
        yield f"Threshold: {evaluation.threshold:.4f}."
    overlap = evaluation.trained_on
    if overlap is None:
        yield (
            "Not checked for training photos, which would inflate these figures: the export's run "
            f"was not found. Copy {TRAINING_HASHES_FILE_NAME} from its directory into the export."
        )
    elif not overlap.photos:
        yield "The model was trained on none of these photos."
    else:
        effect = "Left out; --include-trained scores them."
        if overlap.included:
            effect = "They inflate these figures."
        yield f"Trained on, or copies of those: {_format_photo_count(overlap.photos)}. {effect}"


def _format_reasons(heading: str, reasons_by_path: Mapping[str, str]) -> Iterator[str]:
    counts = Counter(reasons_by_path.values())
    example_paths = {reason: path for path, reason in reversed(list(reasons_by_path.items()))}
    for reason, count in counts.most_common(_MAX_REASON_COUNT):
        yield f"{heading}: {count:,} × {reason}, such as {example_paths[reason]}"
    if len(counts) > _MAX_REASON_COUNT:
        yield f"{heading}: {counts.total():,} in all; see --json or --output."


def _format_photo_count(count: int) -> str:
    return f"{count:,} photo{'' if count == 1 else 's'}"


def _format_rates(rates: Mapping[str, Rate | None]) -> list[str]:
    return [
        f"  {name:18}  {'{:>8}  {:>14}  {}'.format(*_format_rate_cells(rate))}"
        for name, rate in rates.items()
        if rate and rate.total
    ]


def _format_rate_cells(rate: Rate) -> list[str]:
    assert rate.interval
    lower, upper = rate.interval
    return [
        f"{rate.percent:.2f} %",
        f"{lower:.1f} to {upper:.1f}",
        f"{rate.count:,} of {rate.total:,}",
    ]


def _format_table(rows: Sequence[Sequence[str]], text_column_count: int = 1) -> list[str]:
    """Align the first `text_column_count` columns to the left, and the others to the right."""
    rows = [list(map(escape_control_characters, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def pad_cell(index: int, cell: str) -> str:
        padding = " " * (widths[index] - cell_len(cell))
        return cell + padding if index < text_column_count else padding + cell

    return ["  ".join(pad_cell(*item) for item in enumerate(row)).rstrip() for row in rows]


def _join_paragraphs(*paragraphs: Sequence[str]) -> list[str]:
    return [line for paragraph in paragraphs if paragraph for line in ("", *paragraph)][1:]

"""The training curves of a run's candidates, as data and as CSV."""

from collections.abc import Iterator, Mapping, Sequence

from engine.reporting.report_schema import CurvePoint
from engine.runs.storage.curves import count_inherited_epochs, number_epochs
from engine.search.tree import SearchTree

CURVE_COLUMNS = "candidate", "epoch", "train_loss", "val_loss", "val_accuracy"


def build_curves(tree: SearchTree) -> dict[str, list[CurvePoint]]:
    """Return each candidate's curve by id. A curve starts at its parent's last epoch."""
    curves: dict[str, list[CurvePoint]] = {}
    for candidate in tree.candidates.values():
        start_epoch = count_inherited_epochs(tree, candidate)
        curves[candidate.id] = [
            {
                "epoch": epoch,
                "train_loss": metrics.train_loss,
                "val_loss": metrics.val_loss,
                "val_accuracy": metrics.val_accuracy,
            }
            for epoch, metrics in number_epochs(candidate, start_epoch)
        ]
    return curves


def iterate_curve_rows(curves: Mapping[str, Sequence[CurvePoint]]) -> Iterator[tuple[object, ...]]:
    """Yield a row of `CURVE_COLUMNS` for each epoch of each candidate, for `format_csv`."""
    for candidate_id, curve in curves.items():
        for point in curve:
            yield (
                candidate_id,
                point["epoch"],
                point["train_loss"],
                point["val_loss"],
                point["val_accuracy"],
            )

"""The table of `labtui compare`, with one row for each group of seeds, and its notes."""

import itertools
from collections.abc import Container, Sequence

from engine.reporting.comparison_groups import (
    RunGroup,
    compute_mean,
    format_setting_value,
    list_differing_keys,
)
from engine.reporting.report_schema import ConfidenceInterval
from engine.reporting.run_comparison import build_comparison_row
from engine.reporting.table_model import ReportTable, format_number

LENGTH_MARK = "†"
DATA_MARK = "‡"
SPEED_HEADINGS = "seconds", "images/s"

_FIXED_KEYS = "model.input", "search.mode"

type _Cells = dict[str, str]


def create_comparison_table(
    groups: Sequence[RunGroup], *, has_numeric_cells: bool = False
) -> ReportTable:
    """Return the table. A column that would say nothing is left out.

    With `has_numeric_cells`, as for CSV, no column is left out, each bound of an interval has its
    own, and so has each mark.
    """
    keys = select_label_keys(groups)
    labels = [_build_label_cells(group, keys) for group in groups]
    numbers = [_build_number_cells(group, groups[0], has_numeric_cells) for group in groups]
    omitted = set() if has_numeric_cells else _select_omitted_headings(groups)
    rows = [label | number for label, number in zip(labels, numbers, strict=True)]
    headings = [heading for heading in rows[0] if heading not in omitted]
    return ReportTable(
        headings,
        [[row[heading] for heading in headings] for row in rows],
        text_column_count=len(labels[0].keys() - omitted),
        caption=" ".join(list_comparison_notes(groups)),
    )


def select_columns(table: ReportTable, number_headings: Container[str]) -> ReportTable:
    """Return `table` with its text columns, and only those others that are in `number_headings`."""
    is_selected = [
        index < table.text_column_count or heading in number_headings
        for index, heading in enumerate(table.headings)
    ]
    return table._replace(
        headings=list(itertools.compress(table.headings, is_selected)),
        rows=[list(itertools.compress(row, is_selected)) for row in table.rows],
    )


def list_comparison_notes(groups: Sequence[RunGroup]) -> list[str]:
    """Return the sentences that a reader of the table needs, as plain text."""
    baseline = groups[0]
    gains = [(group, gain) for group in groups if (gain := group.compute_gain(baseline))]
    notes = []
    if any(len(group.scored_runs) > 1 for group in groups):
        notes.append("A row has the means over its seeds.")
    if gains:
        notes.append("Gain is in points of test accuracy over the first row, on the same photos.")
    if any(gain.pair_count == 1 for _, gain in gains):
        notes.append("An interval from one seed leaves out the variation between seeds.")
    if any(len(group.scored_runs) == 2 for group in groups):
        notes.append("An interval from two seeds is very wide. Use three or more.")
    notes += [
        f"The gain of {format_group_name(group)} uses only {gain.pair_count} "
        f"{'pair' if gain.pair_count == 1 else 'pairs'} of seeds with the first row."
        for group, gain in gains
        if gain.pair_count < max(len(group.scored_runs), len(baseline.scored_runs))
    ]
    if any(group.has_other_length(baseline) for group in groups):
        notes.append(
            f"{LENGTH_MARK} Its training length differs from the first row's, or between seeds, "
            "which can itself change the accuracy."
        )
    if any(group.has_other_data(baseline) for group in groups):
        notes.append(
            f"{DATA_MARK} Its photos or splits differ from the first row's, so their accuracies "
            "do not compare."
        )
    shown_keys = {*_FIXED_KEYS, *select_label_keys(groups)}
    if hidden_keys := [key for key in list_differing_keys(groups) if key not in shown_keys]:
        notes.append(f"The rows also differ in {', '.join(hidden_keys)}.")
    return notes + _list_run_notes(groups)


def select_label_keys(groups: Sequence[RunGroup]) -> list[str]:
    """Return the settings that, beside the input and the mode, tell the groups apart."""

    def count_labels(keys: Sequence[str]) -> int:
        return len({tuple(group.settings[key] for key in keys) for group in groups})

    selected = list(_FIXED_KEYS)
    for key in list_differing_keys(groups):
        if count_labels([*selected, key]) > count_labels(selected):
            selected.append(key)
    return selected[len(_FIXED_KEYS) :]


def format_group_name(group: RunGroup) -> str:
    """Return the run's name, or a pattern such as `rgb-seed*` for the names of several runs."""
    names = [run.name for run in group.runs]
    if len(names) == 1:
        return names[0]
    prefix = _find_common_prefix(names)
    suffix = _find_common_prefix([name[len(prefix) :][::-1] for name in names])[::-1]
    return f"{prefix}*{suffix}" if prefix or suffix else ", ".join(names)


def format_group_labels(groups: Sequence[RunGroup]) -> list[str]:
    """Return each group's differing settings as one label, or its name if those are ambiguous."""
    differing_keys = list_differing_keys(groups)
    fixed_keys = [key for key in _FIXED_KEYS if key in differing_keys]
    keys = select_label_keys(groups)
    labels = [
        ", ".join(
            [str(group.settings[key]) for key in fixed_keys]
            + [f"{key} {format_setting_value(group.settings[key])}" for key in keys]
        )
        for group in groups
    ]
    is_unambiguous = all(labels) and len(set(labels)) == len(labels)
    return labels if is_unambiguous else list(map(format_group_name, groups))


def _find_common_prefix(names: Sequence[str]) -> str:
    columns = itertools.takewhile(lambda column: len(set(column)) == 1, zip(*names, strict=False))
    return "".join(column[0] for column in columns)


def _select_omitted_headings(groups: Sequence[RunGroup]) -> set[str]:
    omitted = set()
    if all(len(group.runs) == 1 for group in groups):
        omitted.add("seeds")
    elif format_group_labels(groups) != list(map(format_group_name, groups)):
        omitted.add("run")
    if all(not run.best or run.best.label == "base" for group in groups for run in group.runs):
        omitted.add("best")
    if len(groups) == 1:
        omitted |= {"gain", "gain 95 % CI"}
    return omitted


def _build_label_cells(group: RunGroup, keys: Sequence[str]) -> _Cells:
    device_count = max(build_comparison_row(run.reader)["devices"] for run in group.counted_runs)
    best_labels = {run.best.label for run in group.counted_runs if run.best}
    return {
        "run": format_group_name(group),
        "input": str(group.settings["model.input"]),
        "mode": f"{group.settings['search.mode']}{f' ×{device_count}' if device_count else ''}",
        **{key: format_setting_value(group.settings[key]) for key in keys},
        "best": "varies" if len(best_labels) > 1 else "".join(best_labels),
    }


def _build_number_cells(group: RunGroup, baseline: RunGroup, is_numeric: bool) -> _Cells:
    rows = [build_comparison_row(run.reader) for run in group.counted_runs]
    gain = group.compute_gain(baseline)
    cells = {
        "seeds": format_number(sum(bool(row["best"]) for row in rows)),
        "epochs": format_number(compute_mean(row["epochs"] for row in rows), "g"),
        "val %": format_number(compute_mean(row["val_accuracy"] for row in rows), ".2f"),
        "test %": format_number(group.test_accuracy, ".2f"),
        **_format_interval("test", group.compute_test_interval(), ".1f", is_numeric),
        "gain": format_number(gain.points if gain else None, "+z.2f"),
        **_format_interval("gain", gain.interval if gain else None, "+z.1f", is_numeric),
        "seconds": format_number(compute_mean(row["seconds"] or None for row in rows), ",.0f"),
        "images/s": format_number(
            compute_mean(row["images_per_s"] or None for row in rows), ",.0f"
        ),
    }
    has_other_length = group.has_other_length(baseline)
    has_other_data = group.has_other_data(baseline)
    if is_numeric:
        return cells | {
            "length differs": format_setting_value(has_other_length),
            "data differs": format_setting_value(has_other_data),
        }
    if len(group.epoch_counts) > 1:
        cells["epochs"] = f"{group.epoch_counts[0]}–{group.epoch_counts[-1]}"
    if has_other_length:
        cells["epochs"] = LENGTH_MARK + cells["epochs"]
    if has_other_data:
        cells["test %"] = DATA_MARK + cells["test %"]
    return cells


def _format_interval(
    name: str, interval: ConfidenceInterval | None, format_spec: str, is_numeric: bool
) -> _Cells:
    low, high = (format_number(bound, format_spec) for bound in interval or (None, None))
    if is_numeric:
        return {f"{name} 95 % CI low": low, f"{name} 95 % CI high": high}
    return {f"{name} 95 % CI": f"{low} to {high}" if interval else ""}


def _list_run_notes(groups: Sequence[RunGroup]) -> list[str]:
    notes = []
    pending_names = []
    for group in groups:
        for run in group.runs:
            data = run.reader.state.data
            phase = run.reader.phase
            if data and data.is_unlabelled:
                notes.append(
                    f"{run.name} had no labels, so its accuracy is of matching views of a photo."
                )
            if phase == "queued" and not run.best:
                pending_names.append(run.name)
            elif group.scored_runs and run.test_errors is None:
                notes.append(f"{run.name} has no test score ({phase}), so its row leaves it out.")
            elif phase != "finished":
                state = "has failed" if phase == "failed" else f"is {phase}"
                notes.append(f"{run.name} {state}, so its figures are not final.")
    if pending_names:
        notes.append(f"Queued, with no figures yet: {', '.join(pending_names)}.")
    return notes

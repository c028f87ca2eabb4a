"""Builds the output of `labtui compare --json`, which has one row for each run."""

from collections.abc import Sequence

from engine.reporting.class_metrics import compute_test_metrics
from engine.reporting.command_schema import GroupedComparisonRow, GroupSummary, RunComparisonRow
from engine.reporting.comparison_groups import ComparedRun, RunGroup, group_runs
from engine.runs.storage.run_reader import RunReader
from engine.runs.storage.state import RunState
from engine.training.jobs import plan_batches


def build_comparison_rows(readers: Sequence[RunReader]) -> list[GroupedComparisonRow]:
    """Return a row for each of `readers`, in their order, with the summary of its group."""
    groups = group_runs(readers)
    rows: dict[RunReader, GroupedComparisonRow] = {}
    for group in groups:
        summary = _summarize_group(group, groups[0])
        for run in group.runs:
            rows[run.reader] = {**build_comparison_row(run.reader), "group": summary}
    return [rows[reader] for reader in readers]


def build_comparison_row(reader: RunReader) -> RunComparisonRow:
    settings = reader.directory.read_settings()
    run = ComparedRun(reader, settings.train.seed)
    state = reader.state
    best = run.best
    test_result = best.test_result if best else None
    candidates = state.tree.candidates.values()
    # Preparation is excluded, because only the first of several runs on a dataset performs it.
    training_seconds = state.elapsed_seconds - state.preparing_seconds if state.data else 0
    return {
        "name": reader.directory.name,
        "state": reader.phase,
        "input": settings.model.input,
        "mode": state.placement.mode if state.placement else None,
        "seed": run.seed,
        "devices": len({name for candidate in candidates for name in candidate.device_names}),
        "best": best.label if best else None,
        "epochs": run.epoch_count,
        "params": best.params if best else None,
        "madds": best.madds if best else None,
        "val_accuracy": best.val_accuracy if best else None,
        "test_accuracy": test_result.accuracy if test_result else None,
        **compute_test_metrics(test_result, state.data),
        "seconds": round(training_seconds, 1),
        "images_per_s": _count_trained_images(state) / training_seconds
        if training_seconds
        else None,
        "data_fingerprint": state.data.fingerprint if state.data else None,
    }


def _summarize_group(group: RunGroup, baseline: RunGroup) -> GroupSummary:
    gain = group.compute_gain(baseline)
    return {
        "runs": [run.name for run in group.runs],
        "test_accuracy": group.test_accuracy,
        "test_interval": group.compute_test_interval(),
        "gain": gain.points if gain else None,
        "gain_interval": gain.interval if gain else None,
        "length_differs": group.has_other_length(baseline),
        "data_differs": group.has_other_data(baseline),
    }


def _count_trained_images(state: RunState) -> int:
    """Return the number of images in all training steps of all candidates."""
    assert state.data
    image_count = 0
    for candidate in state.tree.candidates.values():
        batch_size, _ = plan_batches(candidate.train_settings, state.data.train)
        image_count += (candidate.probe_step_count + candidate.step) * batch_size
    return image_count

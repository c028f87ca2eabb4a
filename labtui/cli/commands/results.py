"""The commands that evaluate the results of runs: `compare` and `confirm`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from engine.common.errors import UserError
from engine.reporting.comparison_groups import group_runs
from engine.reporting.comparisons import summarize_confirmation
from engine.reporting.run_comparison import build_comparison_rows
from engine.reporting.summary_text import format_confirmation
from engine.runs.operations import lifecycle
from engine.runs.operations.confirmation import create_confirmation, validate_seed_count
from engine.runs.storage.registry import find_run_or_sweep
from engine.runs.storage.run_reader import RunReader, find_current_confirmation
from engine.runs.storage.sweep_directory import SweepDirectory
from engine.settings.loading import load_settings
from engine.settings.schema import MAX_SEED_COUNT, MIN_SEED_COUNT
from labtui.cli.commands.options import (
    AssignmentsOption,
    JsonOption,
    RunNameArgument,
    SettingsFileOption,
    open_run,
)
from labtui.cli.comparison_output import print_comparison
from labtui.cli.progress import show_progress
from labtui.cli.terminal import print_escaped


def compare_runs(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="Runs or sweeps.")],
    as_json: JsonOption = False,
    output_path: Annotated[
        Path | None,
        typer.Option(
            "--output", metavar="DIRECTORY", help="Write the table and charts for a paper."
        ),
    ] = None,
    settings_file: SettingsFileOption = None,
    assignments: AssignmentsOption = None,
) -> None:
    """Put runs side by side, as means over seeds: accuracy, gain over the first, and time."""
    settings = load_settings(settings_file, assignments)
    readers = _open_compared_runs(names, settings.runs)
    output_line = output_path and _write_comparison(readers, output_path, settings.data.path)
    if as_json:
        print(json.dumps(build_comparison_rows(readers), indent=2))
        return
    print_comparison(readers)
    if output_line:
        print_escaped(output_line)


def confirm_search(
    run_name: RunNameArgument,
    seed_count: Annotated[
        int | None,
        typer.Option(
            "--seeds", min=MIN_SEED_COUNT, max=MAX_SEED_COUNT, help=f"Default: {MIN_SEED_COUNT}."
        ),
    ] = None,
    should_wait: Annotated[
        bool, typer.Option("--wait/--no-wait", help="Show progress, and then the verdict.")
    ] = True,
    settings_file: SettingsFileOption = None,
    assignments: AssignmentsOption = None,
) -> None:
    """Retrain what a search found, and the network without it, to see if the gain is real."""
    search = open_run(run_name, settings_file, assignments)
    reader = find_current_confirmation(search) or create_confirmation(search, seed_count)
    validate_seed_count(reader, seed_count)
    if reader.phase != "finished":
        if not reader.is_live:
            reader = lifecycle.resume_run(reader.directory)
        show_progress(reader, should_wait=should_wait)
    if reader.phase != "finished":  # with --no-wait
        return
    assert reader.state.data
    summary = summarize_confirmation(reader.state.tree, reader.state.data.test_count)
    if summary is None:
        print(
            f"No verdict: not every seed was tested. Delete {reader.directory.name} to try again."
        )
        raise typer.Exit(1)
    print(format_confirmation(summary))
    print(f"`labtui export {run_name} DIR` now puts this into the report.")


def _open_compared_runs(names: Sequence[str], runs_path: Path) -> list[RunReader]:
    """Open each run once, in the order of `names`. A sweep stands for its runs."""
    directories = []
    for name in names:
        target = find_run_or_sweep(name, runs_path)
        directories += target.list_runs() if isinstance(target, SweepDirectory) else [target]
    if not directories:
        raise UserError(f"Every run of {', '.join(names)} has been deleted.")
    return list(map(RunReader.from_directory, dict.fromkeys(directories)))


def _write_comparison(readers: Sequence[RunReader], output_path: Path, photo_path: Path) -> str:
    """Return the line that names the files."""
    # These import matplotlib, which is slow.
    from engine.evaluation.output_directory import OutputDirectory
    from engine.reporting.comparison_files import COMPARISON_FILES, render_comparison_files

    output_directory = OutputDirectory(output_path, ".labtui-compare", COMPARISON_FILES)
    output_directory.validate_location(photo_path)
    output_directory.write_files(render_comparison_files(group_runs(readers)))
    return f"Wrote to {output_path}: {', '.join(COMPARISON_FILES)}."

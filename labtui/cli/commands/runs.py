"""The commands that start a run and control its lifecycle."""

from typing import Annotated

import typer

from engine.common.errors import UserError
from engine.runs.operations import deletion, lifecycle, queueing, sweep_lifecycle
from engine.runs.operations.creation import create_run
from engine.runs.storage.registry import list_runs
from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.run_reader import RunReader
from engine.runs.storage.sweep_directory import SweepDirectory
from engine.settings.loading import find_settings_file, load_settings, parse_overrides
from labtui.cli.commands.options import (
    AssignmentsOption,
    ModeOption,
    PresetOption,
    RunNameArgument,
    RunOrSweepArgument,
    SettingsFileOption,
    WaitOption,
    YesOption,
    find_run_directory,
    find_run_or_sweep_directory,
)
from labtui.cli.progress import format_run_result, show_progress
from labtui.cli.sweep_progress import print_sweep_result, show_sweep_progress
from labtui.cli.terminal import print_escaped
from labtui.formatting.status_text import format_run_plan

_MAX_ADDED_ROUND_COUNT = 100

QueueOption = Annotated[bool, typer.Option("--queue", help="Start after your earlier runs.")]


def start_search(
    run_name: RunNameArgument,
    mode: ModeOption = None,
    preset: PresetOption = None,
    should_queue: QueueOption = False,
    should_wait: WaitOption = False,
    settings_file: SettingsFileOption = None,
    assignments: AssignmentsOption = None,
) -> None:
    """Start a search. It goes on after you log out."""
    settings = load_settings(settings_file, assignments, preset, {"search.mode": mode})
    start_run = queueing.enqueue_run if should_queue else lifecycle.resume_run
    reader = start_run(create_run(run_name, settings))
    print(format_run_plan(settings, settings_file or find_settings_file()))
    show_progress(reader, should_wait=should_wait)


def start_training(
    run_name: RunNameArgument,
    mode: ModeOption = None,
    preset: PresetOption = None,
    should_queue: QueueOption = False,
    should_wait: WaitOption = False,
    settings_file: SettingsFileOption = None,
    assignments: AssignmentsOption = None,
) -> None:
    """Train one architecture, the one that [model] describes."""
    assignments = [*(assignments or ()), "search.strategy=single"]
    start_search(run_name, mode, preset, should_queue, should_wait, settings_file, assignments)


def start_pretraining(
    run_name: RunNameArgument,
    mode: ModeOption = None,
    should_queue: QueueOption = False,
    should_wait: WaitOption = False,
    settings_file: SettingsFileOption = None,
    assignments: AssignmentsOption = None,
) -> None:
    """Learn from photos with no labels, for an export that later runs can start from."""
    start_training(
        run_name,
        mode,
        should_queue=should_queue,
        should_wait=should_wait,
        settings_file=settings_file,
        assignments=[*(assignments or ()), "model.head=contrastive"],
    )


def resume_run(
    run_name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="A run or a sweep.")
    ] = None,
    should_resume_interrupted: Annotated[
        bool,
        typer.Option("--interrupted", help="This machine's cut-off runs and queue; for @reboot."),
    ] = False,
    mode: ModeOption = None,
    should_queue: QueueOption = False,
    should_wait: WaitOption = False,
    settings_file: SettingsFileOption = None,
    assignments: AssignmentsOption = None,
) -> None:
    """Continue a run or a sweep. --mode, --set and --settings can change its mode or servers."""
    if run_name is not None and not should_resume_interrupted:
        overrides = parse_overrides(
            assignments or (), {"search.mode": mode}, servers_file=settings_file
        )
        target = find_run_or_sweep_directory(run_name, settings_file, assignments)
        if isinstance(target, SweepDirectory):
            readers = sweep_lifecycle.resume_sweep(target, overrides)
            show_sweep_progress(target, readers, should_wait=should_wait)
        else:
            start_run = queueing.enqueue_run if should_queue else lifecycle.resume_run
            show_progress(start_run(target, overrides), should_wait=should_wait)
    elif should_resume_interrupted and not (run_name or mode or should_queue or should_wait):
        _resume_interrupted_runs(list_runs(load_settings(settings_file, assignments).runs))
    else:
        raise UserError("Give either a name, or --interrupted with no --mode, --queue or --wait.")


def extend_search(
    run_name: RunNameArgument,
    round_count: Annotated[
        int,
        typer.Option(
            "--rounds",
            min=1,
            max=_MAX_ADDED_ROUND_COUNT,
            metavar="N",
            help="How many more rounds to complete, whatever they gain.",
        ),
    ],
    mode: ModeOption = None,
    should_wait: WaitOption = False,
    settings_file: SettingsFileOption = None,
    assignments: AssignmentsOption = None,
) -> None:
    """Continue a finished or stopped search for more rounds."""
    overrides = parse_overrides(
        assignments or (), {"search.mode": mode}, servers_file=settings_file
    )
    run_directory = find_run_directory(run_name, settings_file, assignments)
    reader = lifecycle.extend_run(run_directory, round_count, overrides)
    print(f"{run_name} is extended to round {reader.state.tree.final_round_number}.")
    show_progress(reader, should_wait=should_wait)


def pause_run(
    run_name: RunOrSweepArgument,
    settings_file: SettingsFileOption = None,
    assignments: AssignmentsOption = None,
) -> None:
    """Checkpoint a run or a sweep, and free its devices."""
    target = find_run_or_sweep_directory(run_name, settings_file, assignments)
    if isinstance(target, SweepDirectory):
        was_live = any(directory.is_locked() for directory in target.list_runs())
        print_sweep_result(target, sweep_lifecycle.pause_sweep(target))
    else:
        was_live = target.is_locked()
        print(format_run_result(lifecycle.pause_run(target)))
    if was_live and any(item.reader.state.queue_entry for item in queueing.list_queue()):
        print("The queue continues, and may take the devices. `labtui queue` lists its runs.")


def stop_run(
    run_name: RunOrSweepArgument,
    settings_file: SettingsFileOption = None,
    assignments: AssignmentsOption = None,
) -> None:
    """End a search, keeping the best finished model."""
    run_directory = find_run_or_sweep_directory(run_name, settings_file, assignments)
    if isinstance(run_directory, SweepDirectory):
        print_sweep_result(run_directory, sweep_lifecycle.stop_sweep(run_directory))
        return
    try:
        reader = lifecycle.stop_run(run_directory)
    except KeyboardInterrupt:
        if RunReader.from_directory(run_directory).state.tree.end_reason:
            print(f"\nThe search of {run_name} has already ended.")
        else:
            print(f"\nThe request to stop {run_name} is withdrawn.")
        raise
    print(format_run_result(reader))
    if reader.phase != "finished":
        raise typer.Exit(1)


def delete_run(
    run_name: RunOrSweepArgument,
    is_confirmed: YesOption = False,
    settings_file: SettingsFileOption = None,
    assignments: AssignmentsOption = None,
) -> None:
    """Delete a run or a sweep, here and on its servers. Exports and prepared photos stay."""
    target = find_run_or_sweep_directory(run_name, settings_file, assignments)
    is_sweep = isinstance(target, SweepDirectory)
    if not is_confirmed:
        contents = "all its runs" if is_sweep else "its models"
        typer.confirm(f"Permanently delete {run_name} and {contents}?", abort=True)
    if isinstance(target, SweepDirectory):
        messages = sweep_lifecycle.delete_sweep(target)
    else:
        messages = deletion.delete_run(target)
    print_escaped(*messages, f"Deleted {run_name}.")


def _resume_interrupted_runs(run_directories: list[RunDirectory]) -> None:
    """Try to resume every interrupted run and then the queue. Raise one error for all failures."""
    error_messages = []
    for run_directory in lifecycle.find_interrupted_runs(run_directories):
        try:
            show_progress(lifecycle.resume_run(run_directory), should_wait=False)
        except UserError as error:
            error_messages.append(str(error))
    for reader in queueing.restart_queue(run_directories):
        show_progress(reader, should_wait=False)
    if error_messages:
        raise UserError(" ".join(error_messages))

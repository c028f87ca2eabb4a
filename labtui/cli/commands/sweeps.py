"""The `sweep` command."""

from typing import Annotated

import typer

from engine.common.errors import UserError
from engine.runs.operations.sweep_creation import create_sweep
from engine.runs.operations.sweep_lifecycle import resume_sweep
from engine.runs.operations.sweep_planning import parse_variations
from engine.settings.loading import load_settings
from labtui.cli.commands.options import (
    AssignmentsOption,
    ModeOption,
    PresetOption,
    SettingsFileOption,
    WaitOption,
)
from labtui.cli.sweep_progress import show_sweep_progress


def start_sweep(
    sweep_name: Annotated[str, typer.Argument(metavar="NAME", help="The sweep's name.")],
    variation_texts: Annotated[
        list[str] | None,
        typer.Option(
            "--vary",
            metavar="SECTION.KEY=LIST",
            help="A setting's values, as in 'train.seed=[0,1]'. Repeatable.",
        ),
    ] = None,
    should_train: Annotated[
        bool, typer.Option("--train", help="Train one architecture in each run, with no search.")
    ] = False,
    mode: ModeOption = None,
    preset: PresetOption = None,
    should_wait: WaitOption = False,
    settings_file: SettingsFileOption = None,
    assignments: AssignmentsOption = None,
) -> None:
    """Queue a run for every combination of some settings' values."""
    variations = parse_variations(variation_texts or ())
    flags = {"search.mode": mode, "search.strategy": "single" if should_train else None}
    for key, option in zip(flags, ("--mode", "--train"), strict=True):
        if flags[key] and key in variations:
            raise UserError(f"{option} sets {key}, so --vary cannot. Remove one of them.")
    sweep = create_sweep(
        sweep_name,
        variations,
        lambda values: load_settings(settings_file, assignments, preset, flags | values),
    )
    show_sweep_progress(sweep, resume_sweep(sweep), should_wait=should_wait)

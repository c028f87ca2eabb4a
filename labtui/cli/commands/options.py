"""Arguments and options that several commands take, and the lookup of a run from their values."""

from pathlib import Path
from typing import Annotated

import typer

from engine.runs.storage.registry import find_run, find_run_or_sweep
from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.run_reader import RunReader
from engine.runs.storage.sweep_directory import SweepDirectory
from engine.settings.loading import load_settings
from engine.settings.schema import SearchMode

RunNameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The run's name.")]
RunOrSweepArgument = Annotated[str, typer.Argument(metavar="NAME", help="A run or a sweep.")]
ExportDirectoryArgument = Annotated[
    Path, typer.Argument(metavar="DIR", help="The export's directory.")
]
SettingsFileOption = Annotated[
    Path | None,
    typer.Option(
        "--settings", metavar="FILE", help="Default: ./settings.toml, else ~/.config/labtui's."
    ),
]
AssignmentsOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="SECTION.KEY=VALUE", help="Overrides a setting. Repeatable."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
YesOption = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]
ModeOption = Annotated[
    SearchMode | None, typer.Option("--mode", help="How candidates share the devices.")
]
PresetOption = Annotated[
    str | None,
    typer.Option(
        "--preset",
        metavar="paper|distilled",
        help="The paper's recipe, or one for exports with no verifier.",
    ),
]
WaitOption = Annotated[
    bool,
    typer.Option("--wait", help="Show progress. Exit 0 when finished, 1 on failure, 3 on pause."),
]


def find_run_directory(
    run_name: str, settings_file: Path | None, assignments: list[str] | None
) -> RunDirectory:
    return find_run(run_name, load_settings(settings_file, assignments).runs)


def find_run_or_sweep_directory(
    name: str, settings_file: Path | None, assignments: list[str] | None
) -> RunDirectory | SweepDirectory:
    return find_run_or_sweep(name, load_settings(settings_file, assignments).runs)


def open_run(run_name: str, settings_file: Path | None, assignments: list[str] | None) -> RunReader:
    return RunReader.from_directory(find_run_directory(run_name, settings_file, assignments))

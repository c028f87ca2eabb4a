"""The `status` command."""

from typing import Annotated

import typer
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from engine.common.errors import UserError
from engine.reporting.run_status import build_run_status
from engine.runs.storage.registry import find_run_or_sweep, list_runs
from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.run_reader import RunReader
from engine.settings.loading import load_settings
from labtui.cli.commands.options import AssignmentsOption, JsonOption, SettingsFileOption
from labtui.cli.sweep_progress import format_sweep_state
from labtui.cli.terminal import print_escaped, print_json
from labtui.formatting.escaping import escape_control_characters
from labtui.formatting.status_text import (
    SHORT_LABEL_WIDTH,
    format_best_model,
    format_data_summary,
    format_duration,
    format_fastest_model,
    format_phase,
    format_status_detail,
    format_time_left,
    get_labels_by_device,
    is_confirmation,
)
from labtui.formatting.verdict import format_verdict
from labtui.rendering.servers import render_servers
from labtui.rendering.tree import list_tree_rows, render_tree_row

_EXPANDED_ROUND_COUNT = 10


def show_status(
    run_name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="A run or a sweep.")
    ] = None,
    as_json: JsonOption = False,
    settings_file: SettingsFileOption = None,
    assignments: AssignmentsOption = None,
) -> None:
    """Show your runs, those of a sweep, or one run."""
    runs_path = load_settings(settings_file, assignments).runs
    target = None if run_name is None else find_run_or_sweep(run_name, runs_path)
    if isinstance(target, RunDirectory):
        reader = RunReader.from_directory(target)
        if as_json:
            print_json(build_run_status(reader))
        else:
            _print_run_details(reader)
        return
    readers = _open_readable_runs(target.list_runs() if target else list_runs(runs_path))
    if as_json:
        print_json([build_run_status(reader) for reader in readers])
        return
    if target:
        print_escaped(format_sweep_state(target, readers))
    if readers or not target:
        runs_path = runs_path.resolve()
        has_other_projects = any(reader.directory.path.parent != runs_path for reader in readers)
        _print_run_table(readers, has_directories=target is None and has_other_projects)


def _open_readable_runs(run_directories: list[RunDirectory]) -> list[RunReader]:
    """Open each run. Report a corrupted run on stderr, so that the others are still listed."""
    readers = []
    for run_directory in run_directories:
        try:
            readers.append(RunReader.from_directory(run_directory))
        except UserError as error:
            typer.echo(escape_control_characters(error), err=True)
    return readers


def _print_run_details(reader: RunReader) -> None:
    state = reader.state
    console = Console(soft_wrap=True)
    heading_parts = (
        format_phase(reader),
        format_duration(reader.elapsed_seconds),
        format_time_left(reader),
    )
    heading = " · ".join(filter(None, heading_parts))
    console.print(Text(escape_control_characters(heading), "bold"))
    if state.data:
        print_escaped(format_data_summary(state.data))
    has_verdict = reader.phase == "finished" and is_confirmation(state.tree)
    for detail in (
        format_status_detail(reader),
        format_best_model(state.tree),
        format_fastest_model(state.tree),
        format_verdict(reader) if has_verdict else "",
    ):
        if detail:
            print_escaped(detail)
    released = reader.directory.read_requests().released
    if released:
        print(f"released: {' '.join(map(str, released))}")
    server_lines = render_servers(reader.servers, get_labels_by_device(reader), console.width)
    console.print(Text("\n").join([*server_lines, *_render_search_tree(reader)]))


def _render_search_tree(reader: RunReader) -> list[Text]:
    """Render the tree with only the last `_EXPANDED_ROUND_COUNT` rounds expanded."""
    tree = reader.state.tree
    first_expanded_round = len(tree.rounds) - _EXPANDED_ROUND_COUNT
    rows = list_tree_rows(tree, lambda search_round: search_round.number >= first_expanded_round)
    return [
        render_tree_row(reader, row, is_expanded=row.round >= first_expanded_round) for row in rows
    ]


def _print_run_table(readers: list[RunReader], *, has_directories: bool) -> None:
    if not readers:
        print("No runs yet. Start one with `labtui run NAME`, or try `labtui demo`.")
        return
    # The runs of a sweep differ only at the end of their names.
    name_column = Column("name", no_wrap=True)
    table = Table(name_column, "state", "time", "result", box=None, pad_edge=False)
    if has_directories:
        table.add_column("in")
    for reader in readers:
        state = reader.state
        values = (
            reader.directory.name,
            reader.phase,
            format_duration(reader.elapsed_seconds),
            state.failure
            if reader.phase == "failed"
            else format_best_model(state.tree, SHORT_LABEL_WIDTH),
            *([reader.directory.path.parent] if has_directories else []),
        )
        table.add_row(*(Text(escape_control_characters(value)) for value in values))
    Console().print(table)

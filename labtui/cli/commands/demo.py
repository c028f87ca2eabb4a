"""The `demo` command."""

from pathlib import Path
from typing import Annotated

import typer

from engine.export import exporter
from labtui.cli.commands.models import print_export_location
from labtui.cli.progress import print_progress_until_end
from labtui.cli.terminal import is_interactive, print_escaped
from labtui.demo import DEMO_NOTICE

_DEFAULT_DIRECTORY = Path("labtui-demo")


def run_demo(
    is_headless: Annotated[
        bool, typer.Option("--no-ui", help="Progress lines, no dashboard.")
    ] = False,
    demo_directory: Annotated[
        Path, typer.Option("--dir", help="Where it all goes.")
    ] = _DEFAULT_DIRECTORY,
) -> None:
    """Run the whole job on generated faces. Needs no network or GPU."""
    from labtui.demo.workspace import start_demo

    print_escaped(f"{DEMO_NOTICE} Rendering them into {demo_directory}.")
    reader, export_directory = start_demo(demo_directory.absolute())
    if is_headless or not is_interactive():
        print_progress_until_end(reader)
    else:
        from labtui.tui.app import DashboardApp

        run_directory = reader.directory
        app = DashboardApp(
            run_directory.read_settings(), run_directory, demo_export=export_directory
        )
        is_export_in_progress = app.run()
        if is_export_in_progress:
            return
        reader.read_updates()
        if reader.phase != "finished":
            print_escaped(
                f"When it has finished: labtui export {run_directory.name} {export_directory}"
            )
            return
    if not export_directory.exists():
        exporter.export_model(reader, export_directory, on_notice=print_escaped)
    print_export_location(export_directory)

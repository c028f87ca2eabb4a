"""The Typer app: the command table, the top-level options and the handling of user errors."""

import importlib
import sys
from collections.abc import Callable, Iterable
from typing import Annotated

import typer
from typer.core import TyperGroup

from engine.common.errors import UserError
from engine.common.version import get_engine_version
from engine.pipeline.errors import ExportError, InputError
from engine.settings.loading import load_settings
from labtui.cli.commands.options import AssignmentsOption, SettingsFileOption
from labtui.cli.terminal import is_interactive
from labtui.formatting.escaping import escape_control_characters

_USER_ERROR_EXIT_CODE = 2
# `--help` lists the commands in this order. Each value is a function in labtui.cli.commands,
# whose docstring is the help text.
_COMMANDS: dict[str, str] = {
    "demo": "demo.run_demo",
    "init": "data.write_settings_file",
    "prepare": "data.prepare_data",
    "clean": "data.remove_unused_data",
    "erase": "data.erase_person",
    "run": "runs.start_search",
    "train": "runs.start_training",
    "pretrain": "runs.start_pretraining",
    "sweep": "sweeps.start_sweep",
    "queue": "queue.show_queue",
    "pause": "runs.pause_run",
    "resume": "runs.resume_run",
    "extend": "runs.extend_search",
    "stop": "runs.stop_run",
    "delete": "runs.delete_run",
    "status": "status.show_status",
    "setup": "servers.install_server",
    "doctor": "servers.run_diagnostics",
    "servers": "servers.show_servers",
    "release": "servers.release_devices",
    "reclaim": "servers.reclaim_devices",
    "compare": "results.compare_runs",
    "confirm": "results.confirm_search",
    "export": "models.export_model",
    "predict": "recognition.predict_labels",
    "enroll": "recognition.enroll_person",
    "unenroll": "recognition.unenroll_person",
    "evaluate": "evaluation.evaluate_export",
    "verify": "evaluation.verify_photos",
}
_SUBCOMMANDS: dict[str, dict[str, str]] = {
    "queue": {"move": "queue.move_runs", "cancel": "queue.cancel_runs"}
}


class _OrderedGroup(TyperGroup):
    def list_commands(self, ctx: object) -> list[str]:
        """Typer would list a command that has subcommands last."""
        return list(_COMMANDS)


def create_app(command_names: Iterable[str] = _COMMANDS) -> typer.Typer:
    """Return the app with `command_names`. Only the modules of those commands are imported."""
    app = typer.Typer(
        cls=_OrderedGroup,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(handle_top_level_options)
    for command_name in command_names:
        function = _import_function(_COMMANDS[command_name])
        if command_name not in _SUBCOMMANDS:
            app.command(name=command_name)(function)
            continue
        command_group = typer.Typer(callback=function, invoke_without_command=True)
        for subcommand_name, function_path in _SUBCOMMANDS[command_name].items():
            command_group.command(name=subcommand_name)(_import_function(function_path))
        app.add_typer(command_group, name=command_name)
    return app


def _import_function(function_path: str) -> Callable[..., None]:
    module_name, function_name = function_path.split(".")
    return getattr(importlib.import_module(f"labtui.cli.commands.{module_name}"), function_name)


def handle_top_level_options(
    context: typer.Context,
    settings_file: SettingsFileOption = None,
    assignments: AssignmentsOption = None,
    should_print_version: Annotated[
        bool, typer.Option("--version", help="Print the version.")
    ] = False,
) -> None:
    """Turn a directory of face photos into the best MobileNet for them.

    With no command, opens the dashboard.
    """
    if should_print_version:
        from importlib import metadata  # slow to import

        print(f"labtui {metadata.version('labtui')}, engine {get_engine_version()}")
        raise typer.Exit
    if context.invoked_subcommand:
        if settings_file or assignments:
            raise UserError(
                "Put --settings and --set after the command: "
                f"labtui {context.invoked_subcommand} ..."
            )
        return
    settings = load_settings(settings_file, assignments)
    if not is_interactive():
        raise UserError("The dashboard needs a terminal. Use `ssh -t`, or `labtui status`.")
    from labtui.tui.app import DashboardApp

    DashboardApp(
        settings,
        assignments=assignments or (),
        settings_file=settings_file,
        should_reload_settings=True,
    ).run()


def main() -> None:
    """Run the app. Report a `UserError` or an `OSError` as one line, with no traceback."""
    # The help, and the suggestions for a mistyped command, need every command.
    arguments = sys.argv[1:]
    command_names = [name for name in arguments[:1] if name in _COMMANDS]
    if arguments and not command_names:
        command_names = list(_COMMANDS)
    try:
        create_app(command_names)(prog_name="labtui")
    except (UserError, ExportError, InputError, OSError) as error:
        print(f"labtui: {escape_control_characters(error)}", file=sys.stderr)
        sys.exit(_USER_ERROR_EXIT_CODE)

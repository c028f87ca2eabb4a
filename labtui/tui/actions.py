"""The handlers of the dashboard's commands. Each prompts if it must, then calls the engine."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from textual.screen import Screen

from engine.cluster.device_ids import DeviceSelector
from engine.common.errors import UserError
from engine.reporting.file_names import HTML_FILE
from engine.runs.operations import device_release, lifecycle
from engine.runs.storage.registry import list_runs
from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.run_reader import RunReader, find_current_confirmation
from engine.settings.schema import MAX_REPLICATION_ROUND_COUNT, MAX_SEED_COUNT, MIN_SEED_COUNT
from labtui.demo import DEMO_NOTICE
from labtui.formatting.escaping import escape_lines
from labtui.formatting.status_text import get_display_label
from labtui.tui.dashboard_state import DashboardState
from labtui.tui.export_process import ExportRequest, run_export_process
from labtui.tui.key_bindings import CommandName
from labtui.tui.notifications import show_notification
from labtui.tui.screens.command_output import CommandOutputScreen
from labtui.tui.screens.confirm import ConfirmScreen
from labtui.tui.screens.count_prompt import CountPrompt, CountPromptScreen
from labtui.tui.screens.export import ExportScreen
from labtui.tui.screens.help import HelpScreen
from labtui.tui.screens.inference import InferenceScreen
from labtui.tui.screens.new_search import NewSearchScreen
from labtui.tui.screens.processes import ProcessScreen
from labtui.tui.screens.release_devices import ReleaseDevicesScreen
from labtui.tui.screens.resume import ResumeScreen
from labtui.tui.screens.run_list import RunListResult, RunListScreen
from labtui.tui.screens.welcome import WelcomeChoice, WelcomeScreen
from labtui.tui.task_runner import TaskKind, TaskRunner
from labtui.tui.view_models.confirmation import format_confirmation_hint, start_confirmation
from labtui.tui.view_models.export import ExportViewModel
from labtui.tui.view_models.inference import InferenceCommand, InferenceViewModel
from labtui.tui.view_models.new_search import NewSearchViewModel
from labtui.tui.view_models.release_devices import ReleaseChanges, ReleaseViewModel
from labtui.tui.view_models.resume import ResumeViewModel
from labtui.tui.view_models.run_list import RunSummaryCache


class DashboardActions:
    """`on_change` is called whenever the open run or the set of pending tasks changes."""

    def __init__(
        self,
        screen: Screen[None],
        state: DashboardState,
        on_change: Callable[[], None],
        demo_output_directory: Path | None,
    ) -> None:
        self._screen = screen
        self._state = state
        self._on_change = on_change
        self._demo_reader = state.run_reader if demo_output_directory else None
        self._demo_output_directory = demo_output_directory
        self._summary_cache = RunSummaryCache()
        self._task_runner = TaskRunner(screen, on_change)

    @property
    def status_text(self) -> str:
        """The descriptions of the pending tasks, or else the demo's notice if the demo is open."""
        if pending_tasks := self._task_runner.pending_tasks:
            return " ".join(f"{description}…" for description in pending_tasks)
        if self._demo_reader and self._demo_reader is self._state.run_reader:
            return DEMO_NOTICE
        return ""

    @property
    def is_exporting(self) -> bool:
        return self._task_runner.has_pending_task(TaskKind.EXPORT)

    def format_exit_message(self) -> str:
        """Return one line for each task or run that continues after the dashboard exits."""
        lines = [
            f"{description} goes on."
            for description, kind in self._task_runner.pending_tasks.items()
            if kind is not TaskKind.IN_PROCESS
        ]
        if self._state.is_run_live and not self._task_runner.has_pending_task(TaskKind.HALT):
            run_name = self._run_reader.directory.name
            lines.append(f"The search {run_name} goes on. `labtui` shows it again.")
        return escape_lines(*lines)

    def run_command(self, name: CommandName) -> None:
        handlers: dict[CommandName, Callable[[], None]] = {
            "new_search": self._prompt_new_search,
            "pause": self._pause_run,
            "resume": self._resume_run,
            "resume_with_changes": self._prompt_resume,
            "stop": self._prompt_stop,
            "release_devices": self._prompt_device_release,
            "list_processes": self._show_processes,
            "export": self._prompt_export,
            "compare": lambda: self._show_run_list(is_comparing=True),
            "confirm": self._prompt_confirmation,
            "extend": self._prompt_extension,
            "evaluate": lambda: self._prompt_inference("evaluate"),
            "predict": lambda: self._prompt_inference("predict"),
            "list_runs": self._show_run_list,
            "help": self._show_help,
            "quit": self._quit_app,
        }
        handlers[name]()

    def show_start_dialog(self) -> None:
        """Show the run list, or the welcome dialog if there are no runs."""
        if directories := list_runs(self._state.settings.runs):
            self._show_run_list(directories)
        else:
            self._show_dialog(WelcomeScreen(), self._handle_welcome_choice)

    def export_demo_if_finished(self) -> None:
        """Export the demo's best model, at most once."""
        reader = self._demo_reader
        output_directory = self._demo_output_directory
        if reader is None or output_directory is None or reader.phase != "finished":
            return
        best_candidate = reader.state.tree.best
        if best_candidate:
            self._demo_output_directory = None
            self._start_export(ExportRequest(reader.directory, output_directory, best_candidate.id))

    @property
    def _run_reader(self) -> RunReader:
        """The open run, for the commands that are available only with one."""
        assert self._state.run_reader
        return self._state.run_reader

    def _handle_welcome_choice(self, choice: WelcomeChoice) -> None:
        if choice == "demo":
            self._task_runner.start_task(
                "Rendering the demo's faces", _start_demo_run, self._open_demo
            )
        else:
            self._prompt_new_search()

    def _open_demo(self, demo: tuple[RunReader, Path]) -> None:
        self._demo_reader, self._demo_output_directory = demo
        self._open_run(self._demo_reader)

    def _open_run(self, reader: RunReader) -> None:
        self._state.open_run(reader)
        self._on_change()

    def _prompt_new_search(self) -> None:
        if self._reload_settings():
            view_model = NewSearchViewModel(self._state.settings, self._state.assignments)
            self._show_dialog(NewSearchScreen(view_model), self._open_run)

    def _reload_settings(self) -> bool:
        """Return whether the settings file is valid. If it is not, show the error."""
        try:
            self._state.reload_settings()
        except (UserError, OSError) as error:
            show_notification(self._screen, error, "error")
            return False
        return True

    def _show_run_list(
        self, directories: list[RunDirectory] | None = None, is_comparing: bool = False
    ) -> None:
        def handle_result(result: RunListResult) -> None:
            if isinstance(result, RunReader):
                self._open_run(result)
            else:
                self._prompt_new_search()

        runs_path = self._state.settings.runs
        directories = directories or list_runs(runs_path)
        screen = RunListScreen(runs_path, directories, self._summary_cache, is_comparing)
        self._show_dialog(screen, handle_result)

    def _pause_run(self) -> None:
        directory = self._run_reader.directory
        self._task_runner.start_task(
            f"Pausing {directory.name}", lambda: lifecycle.pause_run(directory), kind=TaskKind.HALT
        )

    def _resume_run(self) -> None:
        directory = self._run_reader.directory
        self._task_runner.start_task(
            f"Resuming {directory.name}", lambda: lifecycle.resume_run(directory)
        )

    def _prompt_resume(self) -> None:
        if self._reload_settings():
            view_model = ResumeViewModel(self._run_reader, self._state.settings)
            self._show_dialog(ResumeScreen(view_model), lambda _: self._on_change())

    def _prompt_stop(self) -> None:
        directory = self._run_reader.directory

        def stop_run(_: bool) -> None:
            self._task_runner.start_task(
                f"Stopping {directory.name}",
                lambda: lifecycle.stop_run(directory),
                kind=TaskKind.HALT,
            )

        warning = _format_stop_warning(self._run_reader)
        self._show_dialog(ConfirmScreen(f"Stop {directory.name}?", warning, "stop"), stop_run)

    def _prompt_device_release(self) -> None:
        directory = self._run_reader.directory

        def apply_changes(changes: ReleaseChanges) -> None:
            description = _format_release_changes(changes)
            if description:
                self._task_runner.start_task(
                    description,
                    lambda: device_release.release_devices(
                        directory, changes.released, changes.reclaimed
                    ),
                )

        view_model = ReleaseViewModel(self._run_reader)
        self._show_dialog(ReleaseDevicesScreen(view_model, self._state.servers), apply_changes)

    def _prompt_export(self) -> None:
        self._show_dialog(ExportScreen(ExportViewModel(self._run_reader)), self._start_export)

    def _start_export(self, request: ExportRequest) -> None:
        def notify_exported(notices: list[str]) -> None:
            for notice in notices:
                show_notification(self._screen, notice)
            show_notification(self._screen, request.output_directory / HTML_FILE, title="Exported")

        self._task_runner.start_task(
            f"Exporting to {request.output_directory}",
            lambda: run_export_process(request),
            notify_exported,
            TaskKind.EXPORT,
        )

    def _prompt_confirmation(self) -> None:
        """Open the search's confirmation, or ask for the seed count of a new one."""
        directory = self._run_reader.directory
        prompt = CountPrompt(
            f"Confirm {directory.name}",
            "Seeds",
            format_confirmation_hint(self._run_reader.state.tree),
            range(MIN_SEED_COUNT, MAX_SEED_COUNT + 1),
            lambda seed_count: start_confirmation(directory, seed_count),
        )

        def handle_lookup(confirmation: RunReader | None) -> None:
            if confirmation:
                self._open_run(confirmation)
            else:
                self._show_dialog(CountPromptScreen(prompt), self._open_run)

        self._task_runner.start_task(
            f"Reading {directory.name}",
            lambda: find_current_confirmation(RunReader.from_directory(directory)),
            handle_lookup,
        )

    def _prompt_extension(self) -> None:
        directory = self._run_reader.directory
        prompt = CountPrompt(
            f"Extend {directory.name}",
            "Rounds",
            "How many more rounds to complete, whatever they gain. It starts now, ahead of any "
            "queued run.",
            range(1, MAX_REPLICATION_ROUND_COUNT + 1),
            lambda round_count: lifecycle.extend_run(directory, round_count),
        )
        self._show_dialog(CountPromptScreen(prompt), self._open_run)

    def _prompt_inference(self, command: InferenceCommand) -> None:
        reader = self._state.run_reader
        directory = reader.directory if reader else None
        self._show_dialog(
            InferenceScreen(InferenceViewModel(command, directory, self._state.settings_options)),
            lambda arguments: self._show_dialog(CommandOutputScreen(arguments)),
        )

    def _show_processes(self) -> None:
        self._show_dialog(ProcessScreen(self._state))

    def _show_help(self) -> None:
        self._screen.app.push_screen(HelpScreen())

    def _quit_app(self) -> None:
        self._screen.call_next(self._screen.app.action_quit)

    def _show_dialog(
        self, dialog: Screen[Any], on_result: Callable[[Any], None] = lambda result: None
    ) -> None:
        """Show `dialog`, and call `on_result` unless the operator cancels."""

        def handle_close(result: object) -> None:
            if result is not None:
                on_result(result)

        self._screen.app.clear_notifications()
        self._screen.app.push_screen(dialog, handle_close)


def _start_demo_run() -> tuple[RunReader, Path]:
    from labtui.demo.workspace import start_demo  # imports numpy, which would delay start-up

    return start_demo(Path("labtui-demo").absolute())


def _format_stop_warning(reader: RunReader) -> str:
    warning = "Stopping discards unfinished training; pausing keeps it."
    best_candidate = reader.state.tree.best
    if best_candidate is None:
        return f"{warning} It has no model to keep yet."
    return (
        f"{warning} Its best model, {get_display_label(best_candidate)} of round "
        f"{best_candidate.round_number}, is kept. It is tested if a device is free."
    )


def _format_release_changes(changes: ReleaseChanges) -> str:
    def join_selectors(selectors: Sequence[DeviceSelector]) -> str:
        return " ".join(map(str, selectors))

    sentences = []
    if changes.released:
        sentences.append(f"Releasing {join_selectors(changes.released)}")
    if changes.reclaimed:
        sentences.append(f"Reclaiming {join_selectors(changes.reclaimed)}")
    return ". ".join(sentences)

"""Compare runs, and write the comparison's files."""

from collections.abc import Sequence
from pathlib import Path

from engine.common.errors import UserError
from engine.reporting.table_model import ReportTable
from engine.runs.storage.registry import find_run
from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.run_reader import RunReader
from labtui.tui.export_process import run_command_process
from labtui.tui.view_models.path_text import resolve_path


class CompareViewModel:
    """The first of `directories` is the baseline."""

    def __init__(self, directories: Sequence[RunDirectory], runs_path: Path) -> None:
        self._directories = directories
        self._runs_path = runs_path

    def read_table(self) -> ReportTable:
        """Read every run. This blocks."""
        from engine.reporting.comparison_groups import group_runs  # these imports are slow
        from engine.reporting.comparison_table import create_comparison_table

        return create_comparison_table(group_runs(map(RunReader.from_directory, self._directories)))

    def write_files(self, output_text: str) -> str:
        """Run `labtui compare --output`, and return its report of the files. This blocks.

        Raise `UserError` if it fails, or would take a run's name for that of another run.
        """
        output_path = resolve_path(output_text)
        for directory in self._directories:
            if find_run(directory.name, self._runs_path) != directory:
                raise UserError(
                    f"{directory.path} has the name of a run in {self._runs_path}. "
                    "Open the dashboard in its own project."
                )
        names = [directory.name for directory in self._directories]
        options = f"--output={output_path}", f"--set=runs={self._runs_path}"
        return run_command_process("compare", *names, *options)[-1]

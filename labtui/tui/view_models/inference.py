"""Build the command lines of `labtui evaluate` and `labtui predict` from a form's paths."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from engine.common.errors import UserError
from engine.inference.model_card import ModelCard
from engine.pipeline.card import CARD_FILE
from engine.runs.storage.run_directory import RunDirectory
from labtui.tui.view_models.path_text import resolve_path

InferenceCommand = Literal["evaluate", "predict"]

_OUTPUT_OPTIONS = {"evaluate": "--output", "predict": "--annotate"}


class InferenceViewModel:
    """Only `evaluate` takes `settings_options`."""

    def __init__(
        self,
        command: InferenceCommand,
        run_directory: RunDirectory | None,
        settings_options: Sequence[str],
    ) -> None:
        self.command = command
        self._run_directory = run_directory
        self._settings_options = settings_options if command == "evaluate" else ()

    def get_default_export(self) -> str:
        """Return the path of the open run's latest export, or "" if it has none."""
        paths = self._run_directory.list_export_paths() if self._run_directory else []
        card_files = filter(os.path.isfile, (path / CARD_FILE for path in paths))
        latest_file = max(card_files, key=os.path.getmtime, default=None)
        return _shorten_path(latest_file.parent) if latest_file else ""

    def validate_export(self, text: str) -> str:
        """Return a description of the export. Raise `UserError` if `text` names none."""
        if not text.strip():
            raise UserError("Type an export's directory. On the dashboard, e writes one.")
        return f"The export of {ModelCard.from_export(resolve_path(text)).candidate}."

    def validate_photos(self, text: str) -> None:
        if not text.strip():
            raise UserError("Type the path of the photos.")
        if not resolve_path(text).exists():
            raise UserError(f"{resolve_path(text)} does not exist.")

    def build_arguments(self, export_text: str, photos_text: str, output_text: str) -> list[str]:
        options = list(self._settings_options)
        if output_text.strip():
            output_path = _shorten_path(resolve_path(output_text))
            options.append(f"{_OUTPUT_OPTIONS[self.command]}={output_path}")
        paths = [_shorten_path(resolve_path(text)) for text in (export_text, photos_text)]
        return [self.command, *paths, *options]


def _shorten_path(path: Path) -> str:
    """Return `path` relative to the working directory, unless that would be ambiguous.

    A leading `-` would be read as an option, and a leading `~` as a home directory.
    """
    relative_path = os.path.relpath(path)
    return str(path) if relative_path.startswith(("..", "-", "~")) else relative_path

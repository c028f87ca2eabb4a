"""Convert the values of the new-search form into settings, validate them, and start the run."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from engine.data.sources.catalog import validate_layout
from engine.data.sources.file_counts import FileCounts, count_files
from engine.runs.operations import lifecycle, queueing
from engine.runs.operations.creation import create_run, validate_run_name
from engine.runs.operations.validation import validate_input
from engine.runs.storage.run_reader import RunReader
from engine.settings.loading import apply_overrides, parse_overrides
from engine.settings.schema import ServerSettings, Settings
from labtui.tui.view_models.advanced_values import AdvancedValues
from labtui.tui.view_models.device_selection import ServerSelection
from labtui.tui.view_models.path_text import resolve_path

NO_PRESET = "standard"
_DEFAULT_DATA_DIRECTORY_NAME = "photos"


@dataclass(frozen=True)
class FormValues:
    run_name: str
    data_path_text: str
    mode: str
    model_input: str
    preset: str
    training_texts: Mapping[str, str]
    """The size, epochs and rounds that the operator has typed, by dotted key."""
    should_queue: bool
    advanced: AdvancedValues


class NewSearchViewModel:
    """Form values override `assignments`, which override the preset and then `base_settings`."""

    def __init__(self, base_settings: Settings, assignments: Sequence[str]) -> None:
        self.base_settings = base_settings
        self.selection = ServerSelection(base_settings.effective_servers)
        self._assignments = assignments

    def get_default_run_name(self) -> str:
        return time.strftime("search-%m%d-%H%M")

    def get_default_data_path(self) -> str:
        """Return `data.path`, or an empty string if it is the default and does not exist."""
        path = self.base_settings.data.path
        is_missing_default = path.name == _DEFAULT_DATA_DIRECTORY_NAME and not os.path.lexists(path)
        return "" if is_missing_default else str(path)

    def create_settings(self, values: FormValues, **extra_overrides: object) -> Settings:
        """Apply the selected options. The text fields and the devices are not applied."""
        overrides: dict[str, object] = {
            "search.mode": values.mode,
            "model.input": values.model_input,
            **values.advanced.create_overrides(self.base_settings),
            **extra_overrides,
        }
        table = parse_overrides(self._assignments, overrides)
        # It is invalid with some strategies, so only its field sets it.
        table["search"]["max_latency_ms"] = None
        return apply_overrides(
            self.base_settings.model_dump(),
            None if values.preset == NO_PRESET else values.preset,
            table,
        )

    def create_training_settings(self, values: FormValues) -> Settings:
        """Also apply the size, epochs and rounds. Raise `UserError` if one is invalid."""
        return self.create_settings(values, **values.training_texts)

    def validate_name(self, values: FormValues) -> None:
        validate_run_name(values.run_name, self.base_settings.runs)

    def validate_model_input(self, settings: Settings) -> None:
        validate_input(settings)

    def validate_data_path(self, values: FormValues) -> None:
        validate_layout(self._create_settings_with_data(values).data)

    def count_data_files(self, values: FormValues) -> FileCounts:
        return count_files(self._create_settings_with_data(values).data)

    def start_run(self, values: FormValues, servers: tuple[ServerSettings, ...]) -> RunReader:
        """Create the run, and block until it is queued or its controller has started."""
        settings = self._create_settings_with_data(values, servers=servers, **values.training_texts)
        directory = create_run(values.run_name, values.advanced.apply_text_fields(settings))
        if values.should_queue:
            return queueing.enqueue_run(directory)
        return lifecycle.resume_run(directory)

    def _create_settings_with_data(self, values: FormValues, **extra_overrides: object) -> Settings:
        data_override = {"data.path": resolve_path(values.data_path_text)}
        return self.create_settings(values, **data_override, **extra_overrides)

"""The form that starts a new search."""

import asyncio
import contextlib
from typing import ClassVar

from textual import on, work
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.widget import Widget
from textual.widgets import Input

from engine.common.errors import SettingError, UserError
from engine.data.sources.file_counts import FileCounts
from engine.runs.storage.run_reader import RunReader
from engine.settings.schema import Settings
from labtui.formatting.status_text import format_file_counts
from labtui.tui.background_tasks import run_in_daemon_thread
from labtui.tui.screens.advanced_fields import AdvancedFields
from labtui.tui.screens.dialog import DialogScreen
from labtui.tui.screens.training_fields import TrainingFields
from labtui.tui.view_models.duration_estimate import (
    MeasuredSpeed,
    estimate_training_image_count,
    format_duration_estimate,
    read_measured_speeds,
)
from labtui.tui.view_models.new_search import (
    NO_PRESET,
    FormValues,
    NewSearchViewModel,
)
from labtui.tui.view_models.path_text import list_completions
from labtui.tui.widgets.choices import OptionSwitch
from labtui.tui.widgets.devices import DeviceCheckboxList, DevicePicker
from labtui.tui.widgets.form_fields import FieldMessage, compose_field
from labtui.tui.widgets.inputs import DirectoryInput, TextInput
from labtui.tui.widgets.modes import ModePicker

_MODEL_INPUT_HINTS = {
    "rgb+d": "Colour and depth, each with a stem of its own.",
    "rgbd": "Colour and depth, as four channels of one stem.",
    "rgb": "Colour only.",
}
_PRESET_HINTS = {
    NO_PRESET: "Your settings: by default, short rounds with a control.",
    "paper": "The paper's settings: up to 50 epochs for each candidate.",
}
_START_HINTS = {
    "now": "On the devices that are free.",
    "queue": "After your running and queued runs have ended.",
}
_NO_ESTIMATE_HINT = "The duration is estimated once all fields are valid."
_DEBOUNCE_SECONDS = 0.2
_MAX_COMPLETIONS_LENGTH = 200


class NewSearchScreen(DialogScreen[RunReader]):
    BINDINGS: ClassVar[list[BindingType]] = [("enter", "submit_form")]

    def __init__(self, view_model: NewSearchViewModel) -> None:
        super().__init__()
        settings = view_model.base_settings
        self._view_model = view_model
        self._file_counts: FileCounts | None = None
        self._measured_speeds: list[MeasuredSpeed] = []
        self._name_input = TextInput(view_model.get_default_run_name(), id="name")
        self._data_path_input = DirectoryInput(view_model.get_default_data_path(), id="data-path")
        self._mode_picker = ModePicker(settings.search.mode)
        self._model_input_switch = OptionSwitch(_MODEL_INPUT_HINTS, settings.model.input)
        self._preset_switch = OptionSwitch(_PRESET_HINTS, NO_PRESET)
        self._training_fields = TrainingFields()
        self._start_switch = OptionSwitch(_START_HINTS, "now")
        self._controls: dict[str, Widget] = {
            "Name": self._name_input,
            "Photos": self._data_path_input,
            "Devices": DevicePicker(view_model.selection),
            "Mode": self._mode_picker,
            "Input": self._model_input_switch,
            "Preset": self._preset_switch,
            "Training": self._training_fields,
            "Start": self._start_switch,
        }
        self._field_messages = {label: FieldMessage() for label in self._controls}
        self._advanced_fields = AdvancedFields(settings)

    def compose(self) -> ComposeResult:
        widgets: list[Widget] = []
        for label, control in self._controls.items():
            widgets += compose_field(label, control, self._field_messages[label])
        widgets += self._advanced_fields.compose()
        key_hints = "tab next · arrows choose · space toggle · enter start"
        yield self.create_frame("New search", key_hints, *widgets, is_form=True)

    def on_mount(self) -> None:
        self._training_fields.show_defaults(self._view_model.base_settings)
        self.call_after_refresh(self._load_measured_speeds)
        if not self._data_path_input.value:
            self._data_path_input.focus()
            self._inspect_data_path()

    @on(Input.Submitted)
    async def action_submit_form(self) -> None:
        if not self._validate_name():
            self._name_input.focus()
            return
        if not self._validate_options(should_reveal_error=True):
            return
        values = self._get_values()
        servers = self._view_model.selection.get_selected_servers()
        try:
            await run_in_daemon_thread(lambda: self._view_model.validate_data_path(values))
        except (UserError, OSError) as error:
            self._show_data_path_error(error)
            self._data_path_input.focus()
            return
        self.close_after_task(
            "Checking the servers and starting",
            lambda: self._view_model.start_run(values, servers),
            self._field_messages["Start"],
        )

    @on(Input.Changed, "#name")
    def _validate_name(self) -> bool:
        return self._field_messages["Name"].run_validator(
            lambda: self._view_model.validate_name(self._get_values())
        )

    @on(Input.Changed, "#data-path")
    @work(exclusive=True, group="data-path")
    async def _inspect_data_path(self) -> None:
        """Show the path's completions, or else its file counts. The next edit cancels this."""
        message = self._field_messages["Photos"]
        path_text = self._data_path_input.value
        self._file_counts = None
        if not path_text:
            message.show_hint("A directory of photos, or a CSV file of them. Tab completes.")
            return
        completions = list_completions(path_text)
        if completions:
            message.show_hint(f"tab completes: {'  '.join(completions)[:_MAX_COMPLETIONS_LENGTH]}")
            return
        await asyncio.sleep(_DEBOUNCE_SECONDS)
        values = self._get_values()
        try:
            file_counts = await run_in_daemon_thread(
                lambda: self._view_model.count_data_files(values)
            )
        except (UserError, OSError) as error:
            self._show_data_path_error(error)
            return
        message.show_hint(format_file_counts(file_counts))
        self._file_counts = file_counts
        self._validate_options()

    @work
    async def _load_measured_speeds(self) -> None:
        runs_path = self._view_model.base_settings.runs
        with contextlib.suppress(OSError):  # the estimate then assumes a speed
            self._measured_speeds = await run_in_daemon_thread(
                lambda: read_measured_speeds(runs_path)
            )
        if self._measured_speeds:
            self._validate_options()

    @on(DeviceCheckboxList.SelectionChanged)
    @on(OptionSwitch.ValueChanged)
    @on(Input.Changed, ".option")
    def _handle_option_change(self) -> None:
        self._validate_options()

    def _validate_options(self, should_reveal_error: bool = False) -> bool:
        """Update the messages of all fields but name and photos. Return whether all are valid."""
        messages = self._field_messages
        selection = self._view_model.selection
        values = self._get_values()
        settings = self._view_model.create_settings(values)
        self._training_fields.show_defaults(settings)
        is_basic_valid = messages["Training"].run_validator(
            lambda: self._view_model.create_training_settings(values), _NO_ESTIMATE_HINT
        )
        if is_basic_valid:
            settings = self._view_model.create_training_settings(values)
        image_count = estimate_training_image_count(self._file_counts) if self._file_counts else 0
        self._mode_picker.update_descriptions(
            settings, selection.list_planning_devices(), image_count
        )
        messages["Start"].show_hint(_START_HINTS[self._start_switch.value])
        messages["Preset"].show_hint(_PRESET_HINTS[values.preset])
        is_basic_valid &= messages["Devices"].run_validator(selection.validate_selection)
        is_basic_valid &= messages["Input"].run_validator(
            lambda: self._view_model.validate_model_input(settings),
            _MODEL_INPUT_HINTS[values.model_input],
        )
        is_advanced_valid = self._advanced_fields.validate_fields(settings)
        if should_reveal_error and is_basic_valid and not is_advanced_valid:
            self._advanced_fields.reveal_first_error()
        if is_basic_valid and is_advanced_valid:
            self._show_estimate(values.advanced.resolve_architecture(settings))
        return is_basic_valid and is_advanced_valid

    def _show_estimate(self, settings: Settings) -> None:
        file_counts = self._file_counts
        if file_counts:
            device_ids = [item.id for item in self._view_model.selection.list_planning_devices()]
            self._field_messages["Training"].run_validator(
                lambda: format_duration_estimate(
                    settings, device_ids, file_counts, self._measured_speeds
                )
            )

    def _show_data_path_error(self, error: Exception) -> None:
        # The operator corrects the path in this field, not in the settings file.
        message = error.cause if isinstance(error, SettingError) else str(error)
        self._field_messages["Photos"].show_error(message)

    def _get_values(self) -> FormValues:
        advanced = self._advanced_fields.get_values()
        return FormValues(
            run_name=self._name_input.value.strip(),
            data_path_text=self._data_path_input.value,
            mode=self._mode_picker.value,
            model_input=self._model_input_switch.value,
            preset=self._preset_switch.value,
            training_texts=self._training_fields.get_texts(advanced.strategy),
            should_queue=self._start_switch.value == "queue",
            advanced=advanced,
        )

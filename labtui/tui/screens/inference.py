"""The form for evaluating an export on photos, or for predicting their labels."""

from typing import NamedTuple

from textual import on
from textual.app import ComposeResult
from textual.widgets import Input

from labtui.tui.screens.dialog import DialogScreen
from labtui.tui.view_models.inference import InferenceCommand, InferenceViewModel
from labtui.tui.widgets.form_fields import FieldMessage, compose_field
from labtui.tui.widgets.inputs import DirectoryInput


class _FieldHints(NamedTuple):
    photos: str
    output: str


_HINTS: dict[InferenceCommand, _FieldHints] = {
    "evaluate": _FieldHints(
        "Labelled photos, as a directory or a CSV file. Tab completes.",
        "Optional: a directory for JSON, tables and charts.",
    ),
    "predict": _FieldHints(
        "A photo, or a directory of them. Tab completes.",
        "Optional: a directory for copies with boxes and names.",
    ),
}


class InferenceScreen(DialogScreen[list[str]]):
    """Its result is the arguments of the command."""

    def __init__(self, view_model: InferenceViewModel) -> None:
        super().__init__()
        self._view_model = view_model
        self._hints = _HINTS[view_model.command]
        self._export_input = DirectoryInput(view_model.get_default_export(), id="export")
        self._photos_input = DirectoryInput("", id="photos")
        self._output_input = DirectoryInput("")
        self._export_message = FieldMessage()
        self._photos_message = FieldMessage(self._hints.photos)

    def compose(self) -> ComposeResult:
        yield self.create_frame(
            self._view_model.command.title(),
            "tab next · enter run",
            *compose_field("Export", self._export_input, self._export_message),
            *compose_field("Photos", self._photos_input, self._photos_message),
            *compose_field("Output", self._output_input, FieldMessage(self._hints.output)),
            is_form=True,
        )

    def on_mount(self) -> None:
        if self._validate_export():
            self._photos_input.focus()

    @on(Input.Submitted)
    def _submit_form(self) -> None:
        if not self._validate_export():
            self._export_input.focus()
        elif not self._photos_message.run_validator(
            lambda: self._view_model.validate_photos(self._photos_input.value)
        ):
            self._photos_input.focus()
        else:
            inputs = (self._export_input, self._photos_input, self._output_input)
            self.dismiss(self._view_model.build_arguments(*(field.value for field in inputs)))

    @on(Input.Changed, "#export")
    def _validate_export(self) -> bool:
        return self._export_message.run_validator(
            lambda: self._view_model.validate_export(self._export_input.value)
        )

    @on(Input.Changed, "#photos")
    def _clear_photos_error(self) -> None:
        self._photos_message.show_hint(self._hints.photos)

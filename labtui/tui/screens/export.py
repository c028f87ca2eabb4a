"""The dialog that selects a model and an output directory for an export."""

from typing import ClassVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.widgets import Input

from engine.common.text import format_millions
from engine.search.candidate import Candidate
from labtui.formatting.status_text import SHORT_LABEL_WIDTH, format_short_label
from labtui.rendering.meters import format_latency
from labtui.tui.export_process import ExportRequest
from labtui.tui.screens.dialog import DialogScreen
from labtui.tui.view_models.export import ExportViewModel
from labtui.tui.view_models.path_text import resolve_path
from labtui.tui.widgets.choices import OptionSwitch, RadioList
from labtui.tui.widgets.form_fields import FieldMessage, compose_field
from labtui.tui.widgets.inputs import DirectoryInput
from labtui.tui.widgets.menu import LineMenu

_LABEL_WIDTH = 14
_MODEL_HINT = "With validation accuracy and Mult-Adds."
_COMPACT_MODEL_HINT = "Val accuracy, Mult-Adds, latency. Fastest: within noise of best."
_PRECISION_HINTS = {
    "fp32": "Of model.onnx. This is the model as it was trained.",
    "fp16": "Half the size. Refused if it loses over 1 point.",
    "int8": "Under a third of the size. Refused if it loses over 1 point.",
}


class ExportScreen(DialogScreen[ExportRequest]):
    BINDINGS: ClassVar[list[BindingType]] = [("enter", "submit_form")]

    def __init__(self, view_model: ExportViewModel) -> None:
        super().__init__()
        self._view_model = view_model
        candidates = view_model.candidates
        rows = {candidate.id: self._render_candidate(candidate) for candidate in candidates}
        self._model_list = RadioList(rows, candidates[0].id)
        self._default_directory = view_model.get_default_directory_name(self._model_list.value)
        self._directory_input = DirectoryInput(self._default_directory)
        self._directory_message = FieldMessage()
        self._precision_switch = OptionSwitch(_PRECISION_HINTS, "fp32")
        self._precision_message = FieldMessage(_PRECISION_HINTS["fp32"])

    def compose(self) -> ComposeResult:
        model_message = FieldMessage(
            _COMPACT_MODEL_HINT if self._view_model.fastest_candidate else _MODEL_HINT
        )
        yield self.create_frame(
            "Export",
            "↑↓ choose · tab next · enter export",
            *compose_field("Model", self._model_list, model_message),
            *compose_field("Output", self._directory_input, self._directory_message),
            *compose_field("Format", self._precision_switch, self._precision_message),
            is_form=True,
        )

    @on(Input.Submitted)
    def action_submit_form(self) -> None:
        if self._validate_directory():
            output_directory = resolve_path(self._directory_input.value)
            self.dismiss(
                self._view_model.create_request(
                    self._model_list.value, output_directory, self._precision_switch.value
                )
            )

    @on(OptionSwitch.ValueChanged)
    def _show_precision_hint(self) -> None:
        self._precision_message.show_hint(_PRECISION_HINTS[self._precision_switch.value])

    @on(LineMenu.CursorMoved)
    def _update_default_directory(self) -> None:
        is_unedited = self._directory_input.value == self._default_directory
        if is_unedited:
            candidate_id = self._model_list.value
            self._default_directory = self._view_model.get_default_directory_name(candidate_id)
            self._directory_input.value = self._default_directory

    @on(Input.Changed)
    def _validate_directory(self) -> bool:
        return self._directory_message.run_validator(
            lambda: self._view_model.validate_directory(resolve_path(self._directory_input.value))
        )

    def _render_candidate(self, candidate: Candidate) -> Text:
        view_model = self._view_model
        if view_model.fastest_candidate:  # a compact search's ids name the round and the reduction
            row = Text(candidate.id.ljust(SHORT_LABEL_WIDTH))
        else:
            row = Text.assemble(
                f"{format_short_label(candidate, _LABEL_WIDTH):<{_LABEL_WIDTH}} ",
                (f"round {candidate.round_number:<3}", "dim"),
            )
        row.append(f"{candidate.val_accuracy:6.2f} % {format_millions(candidate.madds):>9}")
        if latency := format_latency(candidate):
            row.append(f" {latency:>8}")
        is_fastest = candidate is view_model.fastest_candidate
        if candidate is view_model.best_candidate:
            row.append("  best, fastest" if is_fastest else "  best", "bold yellow")
        elif is_fastest:
            row.append("  fastest", "bold green")
        elif candidate in view_model.pareto_front:
            row.append("  Pareto")
        return row

"""The dialog that asks for one count, and then starts a run with it."""

from collections.abc import Callable
from typing import NamedTuple

from textual import on
from textual.app import ComposeResult
from textual.widgets import Input

from engine.runs.storage.run_reader import RunReader
from labtui.tui.screens.dialog import DialogScreen
from labtui.tui.view_models.counts import parse_count
from labtui.tui.widgets.form_fields import FieldMessage, compose_field
from labtui.tui.widgets.inputs import TextInput


class CountPrompt(NamedTuple):
    title: str
    label: str
    hint: str
    allowed_counts: range
    """The first is the default."""
    start_run: Callable[[int], RunReader]
    """Blocks until the run's controller has started."""


class CountPromptScreen(DialogScreen[RunReader]):
    def __init__(self, prompt: CountPrompt) -> None:
        super().__init__()
        self._prompt = prompt
        self._count_input = TextInput(str(prompt.allowed_counts[0]))
        self._field_message = FieldMessage(prompt.hint)

    def compose(self) -> ComposeResult:
        field = compose_field(self._prompt.label, self._count_input, self._field_message)
        yield self.create_frame(self._prompt.title, "enter start", *field, is_form=True)

    @on(Input.Submitted)
    def _submit_form(self) -> None:
        if self._validate_count():
            count = self._parse_count()
            self.close_after_task(
                "Starting", lambda: self._prompt.start_run(count), self._field_message
            )

    @on(Input.Changed)
    def _validate_count(self) -> bool:
        return self._field_message.run_validator(self._parse_count, self._prompt.hint)

    def _parse_count(self) -> int:
        prompt = self._prompt
        return parse_count(self._count_input.value, prompt.label, prompt.allowed_counts)

"""Single-line text inputs."""

from typing import ClassVar

from rich.highlighter import Highlighter
from rich.text import Text
from textual.binding import BindingType
from textual.widgets import Input

from labtui.tui.view_models.path_text import complete_path


class _ControlCharacterMask(Highlighter):
    """Replaces each control character by one character, so that cursor positions stay valid."""

    def highlight(self, text: Text) -> None:
        text.plain = "".join(
            character if character.isprintable() else "�" for character in text.plain
        )


class TextInput(Input):
    def __init__(self, value: str, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(
            value, highlighter=_ControlCharacterMask(), id=id, classes=classes, compact=True
        )
        self.cursor_blink = False  # every blink is traffic over SSH


class DirectoryInput(TextInput):
    """Tab completes the path as in a shell, or moves the focus if there is no completion."""

    BINDINGS: ClassVar[list[BindingType]] = [("tab", "complete_path")]

    def action_complete_path(self) -> None:
        completed_text = complete_path(self.value)
        if completed_text is None:
            self.screen.focus_next()
            return
        self.value = completed_text
        self.cursor_position = len(completed_text)

"""The dialog that offers a new search or the demo when there are no runs."""

from typing import ClassVar, Literal

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.widgets import Static

from labtui.tui.screens.dialog import DialogScreen
from labtui.tui.widgets.menu import LineMenu

WelcomeChoice = Literal["new", "demo"]

# The title and the description of each choice, whose first letter is its key.
_CHOICES: dict[WelcomeChoice, tuple[str, str]] = {
    "new": ("New search", "on your own photos, in a directory per person"),
    "demo": ("Demo", "a minute on generated faces, in ./labtui-demo"),
}


class WelcomeScreen(DialogScreen[WelcomeChoice]):
    BINDINGS: ClassVar[list[BindingType]] = [
        ("enter", "submit_choice"),
        ("n", "dismiss('new')"),
        ("d", "dismiss('demo')"),
        ("q", "app.quit"),
    ]

    def compose(self) -> ComposeResult:
        rows = [
            Text.assemble(
                (f"{choice[0]} ", "bold cyan"), (f"{title:<12}", "bold"), (description, "dim")
            )
            for choice, (title, description) in _CHOICES.items()
        ]
        introduction = Static("labtui finds the best MobileNet for a directory of face photos.\n")
        menu = LineMenu(rows=rows)
        yield self.create_frame("Welcome", "enter choose · q quit", introduction, menu)

    def action_submit_choice(self) -> None:
        self.dismiss(list(_CHOICES)[self.query_one(LineMenu).cursor_index])

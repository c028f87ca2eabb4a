"""The dialog that runs a labtui command in a child process, and shows its output."""

import asyncio
import contextlib
import os
import shlex
import signal
import time
from collections import deque
from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import BindingType

from engine.common.processes import build_module_command, describe_exit, set_parent_death_signal
from labtui.rendering.paragraphs import render_paragraph
from labtui.tui.screens.dialog import DialogScreen
from labtui.tui.widgets.form_fields import FieldMessage
from labtui.tui.widgets.line_view import LineView

MAX_LINE_COUNT = 10_000
_MAX_LINE_BYTES = 2**20
_REFRESH_INTERVAL_SECONDS = 1
_ERROR_PREFIX = "labtui: "


class CommandOutputScreen(DialogScreen[None]):
    """The child keeps models out of the dashboard's memory. Closing the dialog interrupts it."""

    BINDINGS: ClassVar[list[BindingType]] = [("q", "dismiss")]
    DEFAULT_CLASSES = "-full-screen"

    def __init__(self, arguments: Sequence[str]) -> None:
        super().__init__()
        self._arguments = arguments
        self._lines: deque[Text] = deque(maxlen=MAX_LINE_COUNT)
        self._start_time = time.monotonic()
        self._output_view = LineView(can_focus=True)
        self._status_message = FieldMessage()

    def compose(self) -> ComposeResult:
        title = self._arguments[0].title()
        yield self.create_frame(title, "↑↓ scroll", self._output_view, self._status_message)

    def on_mount(self) -> None:
        self.call_after_refresh(self._run_command)

    @work
    async def _run_command(self) -> None:
        self._append_output(f"$ labtui {shlex.join(self._arguments)}", "dim")
        self._show_progress()
        timer = self.set_interval(_REFRESH_INTERVAL_SECONDS, self._show_progress)
        try:
            error = await self._read_child_output()
        except OSError as start_error:
            error = str(start_error)
        timer.stop()
        self._show_progress()
        if error:
            self._status_message.show_error(error)
        elif len(self._lines) == MAX_LINE_COUNT:
            self._status_message.show_hint(f"Done. These are the last {MAX_LINE_COUNT:,} lines.")
        else:
            self._status_message.show_hint("Done.")

    async def _read_child_output(self) -> str:
        """Run the command to its end. Return its error message, or "" if it succeeds."""
        process = await asyncio.create_subprocess_exec(
            *build_module_command("labtui", *self._arguments),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            env=os.environ | {"PYTHONUNBUFFERED": "1"},
            preexec_fn=set_parent_death_signal,
            limit=_MAX_LINE_BYTES,
        )
        assert process.stdout
        last_line = ""
        try:
            async for line_bytes in process.stdout:
                last_line = line_bytes.decode(errors="replace").rstrip()
                self._append_output(last_line)
            exit_code = await process.wait()
        except asyncio.CancelledError:
            with contextlib.suppress(ProcessLookupError):
                process.send_signal(signal.SIGINT)  # lets it delete its temporary files
            raise
        if not exit_code:
            return ""
        if last_line.startswith(_ERROR_PREFIX):
            return last_line.removeprefix(_ERROR_PREFIX)
        return f"The command ended with {describe_exit(exit_code, last_line)}."

    def _append_output(self, text: str, style: str = "") -> None:
        width = self._output_view.size.width - 1  # the scrollbar may appear later
        self._lines.extend(render_paragraph(text, width, style, indent=2) or [Text()])

    def _show_progress(self) -> None:
        self._output_view.set_lines(list(self._lines))
        elapsed_seconds = time.monotonic() - self._start_time
        self._status_message.show_hint(f"Running for {elapsed_seconds:.0f} s. Esc cancels.")

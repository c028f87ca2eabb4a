"""The lines under the status bar: errors, pending tasks and the reason for the run's phase."""

from collections.abc import Sequence

from textual.widgets import Static

from engine.cluster.server_snapshot import STALE_SECONDS
from engine.runs.storage.run_reader import RunReader
from labtui.formatting.escaping import escape_control_characters
from labtui.formatting.status_text import format_fastest_model, format_status_detail


class StatusBanner(Static):
    def __init__(self) -> None:
        super().__init__(id="banner", markup=False)

    def update_view(
        self, reader: RunReader | None, messages: Sequence[str], other_live_run_names: Sequence[str]
    ) -> None:
        """Show the non-empty `messages` and the run's status. Hide the banner if there are none."""
        sentences = list(messages)
        if reader and reader.phase != "failed":  # the overview panel shows a failure
            sentences.append(format_status_detail(reader))
            if reader.phase == "finished":
                sentences.append(format_fastest_model(reader.state.tree))
            is_stale = reader.status_age_seconds > STALE_SECONDS
            if reader.live_status.is_waiting_for_reclaim and not is_stale:
                sentences.append("Press g to reclaim.")
            if reader.phase == "interrupted":
                sentences.append("Press p to resume.")
        sentences.append(_format_live_runs(other_live_run_names))
        text = escape_control_characters(" ".join(filter(None, sentences)))
        self.display = bool(text)
        self.set_class(reader is not None and reader.phase == "finished", "-muted")
        if self.content != text:
            self.update(text)


def _format_live_runs(run_names: Sequence[str]) -> str:
    if not run_names:
        return ""
    others = f" and {len(run_names) - 1} more" if len(run_names) > 1 else ""
    return f"Running now: {run_names[0]}{others}. Press r for the runs."

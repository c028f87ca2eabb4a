"""The rows of the run list: their summaries, their filter and their order."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from engine.common.errors import UserError
from engine.runs.storage.queue_index import read_queue_index
from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.run_reader import RunReader
from labtui.formatting.status_text import get_display_label

SortKey = Literal["Updated", "State", "Name", "Val acc", "Test acc"]
"""The heading of the column."""

SORT_KEYS: tuple[SortKey, ...] = get_args(SortKey)
_DESCENDING_KEYS = ("Updated", "Val acc", "Test acc")
_STATE_ORDER = (
    *("running", "preparing", "pausing", "queued", "interrupted", "failed", "paused"),
    *("finished", "damaged", "…"),
)


@dataclass(frozen=True)
class RunSummary:
    directory: RunDirectory
    state: str = "…"
    """The run's phase, "damaged" if it is unreadable, or "…" until it has been read."""
    created_at: float = 0
    updated_at: float | None = None
    best_label: str = ""
    val_accuracy: float | None = None
    test_accuracy: float | None = None
    strategy: str = ""
    model: str = ""
    elapsed_seconds: float | None = None
    is_waiting: bool = False
    """Whether it is in the queue, and not live."""
    queue_position: int | None = None

    def matches_filter(self, filter_text: str) -> bool:
        """Return whether each word is part of the name, state, strategy or model, in any case."""
        text = f"{self.directory.name} {self.state} {self.strategy} {self.model}".casefold()
        return all(word in text for word in filter_text.casefold().split())


_SORT_VALUE_GETTERS: dict[SortKey, Callable[[RunSummary], Any]] = {
    "Updated": lambda summary: summary.updated_at,
    "State": lambda summary: (_STATE_ORDER.index(summary.state), summary.queue_position or 0),
    "Name": lambda summary: summary.directory.name.casefold(),
    "Val acc": lambda summary: summary.val_accuracy,
    "Test acc": lambda summary: summary.test_accuracy,
}


@dataclass(frozen=True)
class RunOrder:
    key: SortKey = "Updated"
    is_reversed: bool = False

    @property
    def is_descending(self) -> bool:
        return (self.key in _DESCENDING_KEYS) != self.is_reversed

    def get_next_order(self) -> "RunOrder":
        return RunOrder(SORT_KEYS[(SORT_KEYS.index(self.key) + 1) % len(SORT_KEYS)])

    def sort_summaries(self, summaries: list[RunSummary]) -> list[RunSummary]:
        """Sort stably. Runs without a value come last in both directions."""
        get_value = _SORT_VALUE_GETTERS[self.key]
        known = [summary for summary in summaries if get_value(summary) is not None]
        unknown = [summary for summary in summaries if get_value(summary) is None]
        return sorted(known, key=get_value, reverse=self.is_descending) + unknown

    def sort_for_comparison(self, summaries: Sequence[RunSummary]) -> list[RunSummary]:
        """Return `summaries`, which are in this order, with the baseline first.

        The default order depends on which run ended last. It is replaced by the order of creation,
        which is that of a sweep's lists, as in `labtui compare`.
        """
        if self == RunOrder():
            return sorted(summaries, key=lambda summary: summary.created_at)
        return list(summaries)


class RunSummaryCache:
    """Reads a run's journal again only after that or the run's lock has changed."""

    def __init__(self) -> None:
        self._entries: dict[RunDirectory, tuple[object, RunSummary]] = {}
        self._queue_index: list[RunDirectory] = []
        self._lock = threading.Lock()

    def get_summaries(self, directories: Iterable[RunDirectory]) -> list[RunSummary]:
        """Return what is known of each run, with no I/O."""
        waiting = (item for item in self._queue_index if self._get_summary(item).is_waiting)
        positions = {directory: position for position, directory in enumerate(waiting, 1)}
        return [
            replace(summary, queue_position=positions[summary.directory])
            if summary.directory in positions
            else summary
            for summary in map(self._get_summary, directories)
        ]

    def update_summaries(self, directories: Iterable[RunDirectory]) -> None:
        """Read the changed runs among `directories`, and the queue's order. This blocks."""
        with self._lock:
            for directory in directories:
                try:
                    self._update_summary(directory)
                except (UserError, OSError):
                    self._entries[directory] = None, RunSummary(directory, "damaged")
            with contextlib.suppress(UserError, OSError):  # the runs then have no positions
                self._queue_index = read_queue_index()

    def _get_summary(self, directory: RunDirectory) -> RunSummary:
        entry = self._entries.get(directory)
        return entry[1] if entry else RunSummary(directory)

    def _update_summary(self, directory: RunDirectory) -> None:
        journal_stat = directory.journal_file.stat()
        version = journal_stat.st_mtime_ns, journal_stat.st_size, directory.is_locked()
        if directory not in self._entries or self._entries[directory][0] != version:
            self._entries[directory] = version, _read_summary(directory)


def _read_summary(directory: RunDirectory) -> RunSummary:
    reader = RunReader(directory)
    entries = reader.read_updates()
    settings = directory.read_settings()
    best = reader.state.tree.result
    return RunSummary(
        directory,
        state=reader.phase,
        created_at=entries[0].time if entries else 0,
        updated_at=reader.state.updated_at or None,
        best_label=get_display_label(best) if best else "",
        val_accuracy=best.val_accuracy if best else None,
        test_accuracy=best.test_result.accuracy if best and best.test_result else None,
        strategy="confirmation" if settings.confirms else settings.search.strategy,
        model=f"{settings.model.backbone} {settings.model.input}",
        elapsed_seconds=reader.state.elapsed_seconds,
        is_waiting=bool(reader.state.queue_entry) and not reader.is_live,
    )

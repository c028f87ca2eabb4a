"""Read a run from outside its controller: the journal, the lock and the live status."""

import asyncio
import contextlib
import socket
import time
from typing import Self

import aiofiles
from pydantic import ValidationError

from engine.cluster.server_snapshot import ServerSnapshot
from engine.runs.storage.events import Event, JournalEntry
from engine.runs.storage.journal import JournalReader, JournalWriter
from engine.runs.storage.live_status import LiveStatus
from engine.runs.storage.run_directory import RunDirectory, get_confirmation_directory
from engine.runs.storage.state import LIVE_PHASES, RunPhase, RunState
from engine.search.candidate import Candidate
from engine.settings.resolved import ResolvedSettings
from engine.training.results import JobProgress


class RunReader:
    def __init__(self, directory: RunDirectory) -> None:
        self.directory = directory
        self.state = RunState(directory.locate_store)
        self.live_status = LiveStatus()
        self.phase: RunPhase = "preparing"
        """The journal's phase, or "interrupted" if that is live but the run is not locked."""
        self._status_time = 0.0
        self._journal = JournalReader(directory.journal_file)

    @classmethod
    def from_directory(cls, directory: RunDirectory) -> Self:
        reader = cls(directory)
        reader.read_updates()
        return reader

    def read_updates(self) -> list[JournalEntry]:
        """Bring this reader up to date, and return the new journal entries."""
        # The lock is tested first, because a controller journals its end before it unlocks.
        is_locked = self.directory.is_locked()
        live_json = b""
        with contextlib.suppress(OSError):
            live_json = self.directory.live_file.read_bytes()
        entries = self._journal.read_entries()
        self._apply_updates(is_locked, entries, live_json)
        return entries

    async def read_updates_async(self) -> list[JournalEntry]:
        is_locked = await asyncio.to_thread(self.directory.is_locked)
        live_json = b""
        with contextlib.suppress(OSError):
            async with aiofiles.open(self.directory.live_file, "rb") as file:
                live_json = await file.read()
        entries = await self._journal.read_entries_async()
        self._apply_updates(is_locked, entries, live_json)
        return entries

    def append_event(self, event: Event) -> None:
        """Journal `event` and apply it. The caller must hold the run's lock."""
        self.read_updates()
        JournalWriter(self.directory.journal_file, self._journal.offset).append_event(event)
        self.read_updates()

    @property
    def is_live(self) -> bool:
        return self.phase in LIVE_PHASES

    @property
    def is_pending(self) -> bool:
        """The run is live, or the queue is yet to start or restart it."""
        return self.is_live or self.state.queue_entry is not None

    @property
    def pid(self) -> int | None:
        return self.state.controller.pid if self.is_live and self.state.controller else None

    @property
    def elapsed_seconds(self) -> float:
        """The run's duration up to the live status, by the controller's clock."""
        return self.state.elapsed_seconds + max(0, self.live_status.time - self.state.updated_at)

    @property
    def status_age_seconds(self) -> float:
        """The age of the live status, which grows while the controller or its disk is stalled."""
        return time.time() - self._status_time if self.live_status.pid else 0

    @property
    def servers(self) -> list[ServerSnapshot]:
        return [server.add_age(self.status_age_seconds) for server in self.live_status.servers]

    def get_progress(self, candidate: Candidate) -> JobProgress:
        """Return a running candidate's live progress, or else that of its last checkpoint."""
        if candidate.state == "running" and candidate.id in self.live_status.progress:
            return self.live_status.progress[candidate.id]
        return JobProgress(
            step=candidate.step,
            step_count=candidate.step_count,
            history=candidate.history,
            images_per_s=candidate.images_per_s,
            mean_job_count=self.state.get_mean_job_count(candidate.id),
        )

    def _apply_updates(
        self, is_locked: bool, entries: list[JournalEntry], live_json: bytes
    ) -> None:
        self.state.apply_entries(entries)
        self.phase = self.state.phase
        # New entries may be from a controller that took the lock after it was tested.
        if self.is_live and not is_locked and not (entries and self.directory.is_locked()):
            self.phase = "interrupted"
            self.state.drop_attempts()
        previous_time = self.live_status.time
        self.live_status = self._parse_live_status(live_json)
        if self.live_status.time != previous_time and self.state.controller:
            has_same_clock = self.state.controller.host == socket.gethostname()
            self._status_time = self.live_status.time if has_same_clock else time.time()

    def _parse_live_status(self, live_json: bytes) -> LiveStatus:
        """Return an empty status unless `live_json` is valid and from the current controller."""
        if self.is_live:
            with contextlib.suppress(ValidationError):
                live_status = LiveStatus.model_validate_json(live_json)
                if live_status.pid == self.pid:
                    return live_status
        return LiveStatus()


def read_current_settings(reader: RunReader) -> ResolvedSettings:
    """Return the run's stored settings, with the servers and mode that it last had."""
    settings = reader.directory.read_settings()
    placement = reader.state.placement
    return settings.with_placement(placement.servers, placement.mode) if placement else settings


def find_current_confirmation(search: RunReader) -> RunReader | None:
    """Return the confirmation of `search`, unless an extension selected another architecture."""
    confirmation = find_confirmation(search.directory)
    tree = search.state.tree
    if not (confirmation and tree.extension_count):
        return confirmation
    confirms = confirmation.directory.read_settings().confirms
    model = tree.selected_candidate
    assert confirms
    is_current = model and model.spec == tree.base.spec.with_confirmed_architecture(confirms)
    return confirmation if is_current else None


def find_confirmation(search: RunDirectory) -> RunReader | None:
    """Return the confirmation of `search`, and not that of an earlier run with the same name."""
    directory = get_confirmation_directory(search)
    confirms = directory.read_settings().confirms if directory.exists() else None
    return RunReader.from_directory(directory) if confirms and confirms.run == search.uuid else None

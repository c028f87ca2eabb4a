"""Find which of the user's live runs trains which candidate on each GPU."""

import contextlib
import threading
from pathlib import Path

from engine.common.errors import UserError
from engine.runs.storage.registry import list_runs
from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.run_reader import RunReader
from labtui.formatting.escaping import escape_control_characters
from labtui.formatting.status_text import get_labels_by_device


class GpuWorkloads:
    """Keeps a reader for each live run, so that an update reads only new journal entries."""

    def __init__(self, runs_path: Path) -> None:
        self._runs_path = runs_path
        self._readers: dict[RunDirectory, RunReader] = {}
        self._lock = threading.Lock()

    def read_labels(self) -> dict[str, str]:
        """Return the escaped run name and candidate label by GPU UUID. This blocks on file I/O.

        Server names can differ between projects, but UUIDs do not. Unreadable runs are skipped.
        """
        with self._lock:
            previous_readers, self._readers = self._readers, {}
            with contextlib.suppress(OSError):  # a run was deleted during the listing
                for directory in list_runs(self._runs_path):
                    self._update_reader(previous_readers.get(directory) or RunReader(directory))
            return {
                uuid: label
                for reader in self._readers.values()
                for uuid, label in _get_labels_by_uuid(reader).items()
            }

    def _update_reader(self, reader: RunReader) -> None:
        with contextlib.suppress(UserError, OSError):
            if reader.directory.is_locked():
                reader.read_updates()
                self._readers[reader.directory] = reader


def _get_labels_by_uuid(reader: RunReader) -> dict[str, str]:
    run_name = escape_control_characters(reader.directory.name)
    labels_by_device = dict.fromkeys(map(str, reader.live_status.occupied_device_ids), "(idle)")
    labels_by_device |= get_labels_by_device(reader)
    return {
        device.uuid: f"{run_name} {labels_by_device[str(device.id)]}"
        for server in reader.live_status.servers
        for device in server.devices
        if device.uuid and str(device.id) in labels_by_device
    }

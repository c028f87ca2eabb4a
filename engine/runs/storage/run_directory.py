"""A run's directory: its file names, its lock, and the operator's request files."""

import contextlib
import fcntl
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import ValidationError

from engine.cluster.device_ids import DeviceSelector
from engine.common.digests import compute_short_digest
from engine.common.errors import UserError
from engine.common.files import write_atomically
from engine.common.locks import report_unsupported_locks
from engine.runs.storage.relocation import relocate_settings
from engine.settings.resolved import ResolvedSettings
from engine.training.jobs import VERIFIER_FILE

RequestName = Literal["pause", "stop"]

START_WEIGHTS_FILE = "start.safetensors"
START_CARD_FILE = "start.json"
"""Exists only if the head keeps the classifier of the starting weights."""
DEPTH_MODEL_FILE = "depth-model"
PRETRAINING_HASHES_FILE = "seen-before.safetensors"
"""Perceptual hashes of the images that the starting weights and the teacher were trained on."""
TRAINING_HASHES_FILE = "trained-on.safetensors"
"""Those hashes together with the hashes of the run's own training images."""
TEACHER_WEIGHTS_FILE = "teacher.safetensors"
TEACHER_CARD_FILE = "teacher.json"
INPUT_FILES = (
    START_WEIGHTS_FILE,
    DEPTH_MODEL_FILE,
    PRETRAINING_HASHES_FILE,
    TRAINING_HASHES_FILE,
    TEACHER_WEIGHTS_FILE,
    TEACHER_CARD_FILE,
    VERIFIER_FILE,
)

# Longer than `is_locked` holds its shared lock.
_LOCK_TIMEOUT_SECONDS = 0.5
_LOCK_POLL_INTERVAL_SECONDS = 0.02


class OperatorRequests(NamedTuple):
    pause: bool
    stop: bool
    released: list[DeviceSelector]


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def journal_file(self) -> Path:
        return self.path / "journal"

    @property
    def settings_file(self) -> Path:
        return self.path / "settings.json"

    @property
    def live_file(self) -> Path:
        return self.path / "live.json"

    @property
    def lock_file(self) -> Path:
        return self.path / "lock"

    @property
    def id_file(self) -> Path:
        return self.path / "id"

    @property
    def log_file(self) -> Path:
        return self.path / "logs" / "controller.log"

    @property
    def reserved_space_file(self) -> Path:
        """A file that is deleted on a full disk, so that the failure can still be journalled."""
        return self.path / "reserve"

    @property
    def uuid(self) -> str:
        return self.id_file.read_text()

    def get_candidate_log_file(self, candidate_id: str) -> Path:
        return self.log_file.with_name(f"{candidate_id}.log")

    def get_remote_name(self, former_path: Path | None = None) -> str:
        """Return the name of this run's directory on servers, now or while it was at `former_path`.

        The name differs for a copy of the run, and for a later run of the same name.
        """
        path = former_path or self.path
        return f"{path.name}-{compute_short_digest(f'{path} {self.uuid}')[:8]}"

    def exists(self) -> bool:
        return all(map(os.path.isfile, (self.journal_file, self.id_file)))

    def read_settings(self) -> ResolvedSettings:
        """Return the stored settings, with the present paths if the project has moved."""
        try:
            settings = ResolvedSettings.model_validate_json(self.settings_file.read_bytes())
        except FileNotFoundError:
            raise UserError(f"{self.settings_file} is missing. Was the run deleted?") from None
        except (OSError, ValidationError):
            raise UserError(f"{self.settings_file} is damaged, or from a newer labtui.") from None
        return relocate_settings(settings, self.path.parent)

    def locate_store(self, recorded_path: Path) -> Path:
        """Return the present path of the dataset store that the journal records."""
        try:
            path = self.read_settings().data.cache / recorded_path.name
        except UserError:  # the journal is readable without the settings
            return recorded_path
        return recorded_path if recorded_path.exists() and not path.exists() else path

    def record_export_path(self, path: Path) -> None:
        """Store the directory of an export of this run, so that `erase` can name it."""
        content = os.fsencode(path)
        write_atomically(self.path / f"exported-{compute_short_digest(content)}", content)

    def list_export_paths(self) -> list[Path]:
        return [Path(os.fsdecode(file.read_bytes())) for file in self.path.glob("exported-*")]

    def acquire_lock(self) -> int | None:
        """Return a descriptor that holds the lock until all its copies close, or None if taken."""
        descriptor = os.open(self.lock_file, os.O_RDWR | os.O_CREAT, 0o600)
        deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
        while not self._try_lock(descriptor, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                os.close(descriptor)
                return None
            time.sleep(_LOCK_POLL_INTERVAL_SECONDS)
        return descriptor

    def is_locked(self) -> bool:
        with contextlib.suppress(FileNotFoundError), self.lock_file.open("rb") as file:
            return not self._try_lock(file.fileno(), fcntl.LOCK_SH)
        return False

    def read_requests(self) -> OperatorRequests:
        # A directory listing, unlike a lookup, bypasses NFS's cache of missing files.
        names = [file.name for file in self.path.glob("*.re*")]
        stems = sorted(
            name.removesuffix(".released") for name in names if name.endswith(".released")
        )
        released = list(map(DeviceSelector.from_string, stems))
        return OperatorRequests("pause.request" in names, "stop.request" in names, released)

    def add_request(self, name: RequestName) -> None:
        (self.path / f"{name}.request").touch()

    def remove_request(self, name: RequestName) -> None:
        (self.path / f"{name}.request").unlink(missing_ok=True)

    def release_device(self, selector: DeviceSelector) -> None:
        (self.path / f"{selector}.released").touch()

    def reclaim_device(self, selector: DeviceSelector) -> None:
        (self.path / f"{selector}.released").unlink(missing_ok=True)

    def _try_lock(self, descriptor: int, operation: int) -> bool:
        try:
            with report_unsupported_locks(self.lock_file):
                fcntl.flock(descriptor, operation | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True


def get_confirmation_directory(search: RunDirectory) -> RunDirectory:
    return RunDirectory(search.path.with_name(f"{search.name}+confirm"))

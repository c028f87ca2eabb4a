"""The resources of a job: its process group, data, files and channel to the controller."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from engine.common.files import create_private_directory, flush_to_disk, write_atomically
from engine.common.records import Record
from engine.data.reader import SplitReader
from engine.data.store import Dataset, DatasetStore, Split
from engine.training.image_sources import ImageSource, create_image_source
from engine.training.jobs import Job
from engine.training.process_group import ProcessGroup
from engine.training.shared_device import SharedDevice

logger = logging.getLogger(__name__)

_HEARTBEAT_INTERVAL_SECONDS = 0.5


class HaltInterrupt(Exception):
    """Unwinds a job on every rank, between two batches, after a halt request."""


@dataclass
class JobContext:
    """Only rank zero sends messages and accesses the run's files, so only its server needs them.

    Each job of a worker has a shallow copy, so all have the same readers and image sources.
    """

    group: ProcessGroup
    run_path: Path
    store: DatasetStore
    dataset: Dataset
    send_message: Callable[[Record], None]
    halt_event: threading.Event = field(default_factory=threading.Event)
    shared_device: SharedDevice = field(default_factory=SharedDevice)
    log_prefix: str = ""
    _readers: dict[Split, SplitReader] = field(default_factory=dict)
    _image_sources: dict[Split, ImageSource] = field(default_factory=dict)
    _last_heartbeat_time: float = 0

    def get_reader(self, split: Split) -> SplitReader:
        if split not in self._readers:
            self._readers[split] = SplitReader(self.store, self.dataset, split)
        return self._readers[split]

    def get_image_source(self, split: Split, job: Job) -> ImageSource:
        """Return the source that all jobs share. The first `job` decides whether it is resident."""
        if split not in self._image_sources:
            reader = self.get_reader(split)
            self._image_sources[split] = create_image_source(reader, job, self.group)
        return self._image_sources[split]

    def send_from_rank_zero(self, message: Record) -> None:
        if self.group.is_rank_zero:
            self.send_message(message)

    def write_log(self, line: str) -> None:
        if self.group.is_rank_zero:
            logger.info("%s%s", self.log_prefix, line)

    def send_heartbeat(self, get_progress: Callable[[], Record], *, force: bool = False) -> None:
        """Report progress at a limited rate. The controller treats a long gap as a hung worker."""
        if force or time.monotonic() - self._last_heartbeat_time >= _HEARTBEAT_INTERVAL_SECONDS:
            self._last_heartbeat_time = time.monotonic()
            self.send_from_rank_zero(get_progress())

    def read_file(self, file: str) -> bytes:
        """Return `run_path / file` from rank zero's server. Every rank must call this."""
        content = (self.run_path / file).read_bytes() if self.group.is_rank_zero else b""
        return self.group.broadcast_bytes(content)

    def write_file(self, file: str, get_content: Callable[[], bytes]) -> None:
        """Write `run_path / file` durably. Only rank zero calls `get_content`."""
        if self.group.is_rank_zero:
            path = self.run_path / file
            flush_to_disk(create_private_directory(path.parent).parent)
            write_atomically(path, get_content())

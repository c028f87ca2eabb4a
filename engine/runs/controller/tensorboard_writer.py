"""Keeps a TensorBoard event file for each candidate equal to what the journal records."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor

from engine.common.files import create_private_directory
from engine.runs.controller.scalar_history import ScalarHistory, ScalarSeries
from engine.runs.storage.journal import JournalReader
from engine.runs.storage.run_directory import RunDirectory

logger = logging.getLogger(__name__)

TENSORBOARD_DIRECTORY = "tensorboard"
_FILE_PREFIX = "events.out.tfevents.labtui."
_UPDATE_INTERVAL_SECONDS = 5


class TensorBoardWriter:
    """For the holder of the run's lock.

    A file's content is a function of the journal alone. So after any interruption the missing
    bytes are appended, and no step is written twice. The writer has its own fold of the journal,
    as it runs on a thread.
    """

    def __init__(self, directory: RunDirectory) -> None:
        self._path = directory.path / TENSORBOARD_DIRECTORY
        self._journal = JournalReader(directory.journal_file)
        self._history = ScalarHistory()
        self._unwritten_series: dict[str, ScalarSeries] = {}
        self._executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="tensorboard")
        self._has_logged_error = False

    @contextlib.asynccontextmanager
    async def keep_updated(self) -> AsyncIterator[None]:
        """Update the files periodically within the context, and once more at its normal end."""
        task = asyncio.create_task(self._update_periodically())
        try:
            yield
        finally:
            task.cancel()
        await self._update_on_thread()

    def update_files(self) -> None:
        """Write what the journal has gained. After an `OSError`, the next call writes the rest."""
        for entry in self._journal.read_entries():
            for series in self._history.apply_entry(entry):
                self._unwritten_series[series.candidate.id] = series
        for candidate_id, series in list(self._unwritten_series.items()):
            self._write_series(series)
            del self._unwritten_series[candidate_id]

    async def _update_periodically(self) -> None:
        while True:
            await asyncio.sleep(_UPDATE_INTERVAL_SECONDS)
            await self._update_on_thread()

    async def _update_on_thread(self) -> None:
        try:
            await asyncio.get_running_loop().run_in_executor(self._executor, self.update_files)
        except Exception:  # the files are only a copy, so they must never end a run
            if not self._has_logged_error:
                logger.exception("Cannot write the TensorBoard events in %s.", self._path)
            self._has_logged_error = True

    def _write_series(self, series: ScalarSeries) -> None:
        # Imported here, on the thread, so that the controller starts without it.
        from engine.runs.controller.event_encoding import encode_event_file

        content = encode_event_file(series)
        directory = create_private_directory(
            create_private_directory(self._path) / series.candidate.id
        )
        # A running TensorBoard follows appended bytes and later file names, but no replacement.
        path = directory / f"{_FILE_PREFIX}{series.revision:06}"
        with path.open("a+b") as file:
            file.seek(0)
            written_content = file.read()
            if not content.startswith(written_content):  # damaged, as by a power failure
                file.truncate(0)
                written_content = b""
            file.write(content[len(written_content) :])
        for old_path in set(directory.glob(f"{_FILE_PREFIX}*")) - {path}:
            old_path.write_bytes(b"")  # TensorBoard stops reading a run whose file is deleted

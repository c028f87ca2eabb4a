"""Keep one server's copy of a run's prepared data complete."""

import asyncio
import logging
from collections.abc import Callable

from engine.cluster.agent_connection import AgentConnection
from engine.cluster.dataset_upload import upload_view
from engine.cluster.server_errors import ServerError
from engine.cluster.server_snapshot import ServerSnapshot
from engine.data.dataset_view import DatasetView
from engine.data.store import DatasetStore, DataSummary

logger = logging.getLogger(__name__)

_RETRY_DELAY_SECONDS = 15
_POLL_INTERVAL_SECONDS = 0.1


class DatasetSync:
    def __init__(
        self,
        data: DataSummary,
        connection: AgentConnection,
        upload_lock: asyncio.Lock,
        on_change: Callable[[], None],
    ) -> None:
        self.dataset_id = data.dataset
        """The id that the server's workers open: on a remote server, that of the uploaded view."""
        self.remote_store_path = connection.transport.get_store_path(data.store)
        self._store = DatasetStore(data.store)
        self._local_dataset_id = data.dataset
        self._connection = connection
        self._upload_lock = upload_lock
        self._on_change = on_change
        self._is_complete = False
        self._is_first_sync_finished = False
        self._is_checksum_sync_pending = False
        self._copied_fraction: float | None = None
        self._error = ""

    @property
    def is_first_sync_finished(self) -> bool:
        """The first upload has succeeded or failed, or the server was lost before it."""
        return self._is_first_sync_finished

    def add_progress(self, snapshot: ServerSnapshot) -> ServerSnapshot:
        """Return `snapshot` in the state "copying" unless the server has all of the data."""
        if self._is_complete:
            return snapshot
        progress = {"detail": self._error, "copied_fraction": self._copied_fraction}
        return snapshot.model_copy(update={"state": "copying", **progress})

    def request_checksum_sync(self) -> None:
        """Compare the copy by content, not only by size, before the server gets another job."""
        self._is_complete = False
        self._is_checksum_sync_pending = True

    async def maintain_copy(self) -> None:
        """Run until cancelled. Check again after each reconnection, as local disks get wiped."""
        while True:
            state = self._connection.snapshot.state
            if state == "lost":
                self._is_first_sync_finished = True
            if state not in ("ready", "queued"):
                self._is_complete = False
            elif not self._is_complete:
                await self._sync_copy()
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)

    async def _sync_copy(self) -> None:
        try:
            if self._connection.settings.is_remote:
                await self._upload_dataset()
        except ServerError as error:
            logger.warning("The upload of the prepared data failed: %s", error)
            self._error = error.description
        else:
            self._error = ""
            self._is_complete = True
            self._is_checksum_sync_pending = False
        self._copied_fraction = None
        self._is_first_sync_finished = True
        self._on_change()
        if self._error:
            await asyncio.sleep(_RETRY_DELAY_SECONDS)

    async def _upload_dataset(self) -> None:
        view = await asyncio.to_thread(self._create_view)
        self.dataset_id = view.dataset_id
        await asyncio.to_thread(self._store.record_server_copy, self._connection.settings)
        async with self._upload_lock:
            await upload_view(
                self._connection.transport,
                self._store,
                view,
                self._set_copied_fraction,
                use_checksums=self._is_checksum_sync_pending,
            )

    def _set_copied_fraction(self, fraction: float) -> None:
        self._copied_fraction = fraction

    def _create_view(self) -> DatasetView:
        return DatasetView(self._store, self._store.read_dataset(self._local_dataset_id))

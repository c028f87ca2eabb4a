"""Whether a GPU may be used now, and the locks that keep other labtui runs off it."""

import math
import socket
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from engine.cluster.telemetry import GpuTelemetry
from engine.common.user_account import get_user_name

OTHER_RUN_REASON = "another labtui run"
_IN_USE_MEMORY_BYTES = 2 * 2**30
# NVML lists a killed worker's process for a few more seconds.
_TEARDOWN_SECONDS = 5


class GpuAvailability:
    """A GPU is unavailable while another process uses it, and for `cooldown_seconds` afterwards.

    The cooldown covers a script that releases its GPU between two experiments.
    """

    def __init__(self, cooldown_seconds: float, clock: Callable[[], float]) -> None:
        self._cooldown_seconds = cooldown_seconds
        self._clock = clock
        self._locks: dict[str, socket.socket] = {}
        self._reference_counts: Counter[str] = Counter()
        self._last_used_at: dict[str, float] = {}
        self._unlocked_at: dict[str, float] = {}
        self._used_since: dict[str, float] = {}

    def record_usage(self, gpu: GpuTelemetry) -> None:
        """Restart the cooldown if a process that belongs to no labtui run is using `gpu`.

        The killed worker of a run that has just ended is listed with no user, or only as used
        memory. Such use therefore counts only once it has lasted for `_TEARDOWN_SECONDS`.
        """
        if self._is_locked_by_other_run(gpu.uuid) or not self._list_other_users(gpu):
            self._used_since.pop(gpu.uuid, None)
            return
        now = self._clock()
        used_seconds = now - self._used_since.setdefault(gpu.uuid, now)
        is_identified = any(item.user and not item.is_own_worker for item in gpu.processes or ())
        if is_identified or used_seconds >= _TEARDOWN_SECONDS:
            self._last_used_at[gpu.uuid] = now

    def get_unavailable_reason(self, gpu: GpuTelemetry) -> str | None:
        if gpu.error:
            return gpu.error
        if self._is_locked_by_other_run(gpu.uuid):
            return OTHER_RUN_REASON
        users = self._list_other_users(gpu)
        if users:
            return f"in use by {', '.join(users)}"
        if gpu.is_exclusive and gpu.processes and gpu.uuid not in self._locks:
            return "held by a process in exclusive compute mode"
        idle_seconds = self._clock() - self._last_used_at.get(gpu.uuid, -math.inf)
        if idle_seconds < self._cooldown_seconds:
            minutes_left = (self._cooldown_seconds - idle_seconds) // 60 + 1
            return f"cooldown, {minutes_left:.0f} min left"
        return None

    def acquire_locks(self, uuids: Sequence[str]) -> bool:
        """Add a reference to the lock of each GPU, or to none if another run holds one of them."""
        for index, uuid in enumerate(uuids):
            lock = self._locks.get(uuid) or _bind_lock(uuid)
            if lock is None:
                self.release_locks(uuids[:index])
                return False
            self._locks[uuid] = lock
            self._reference_counts[uuid] += 1
        return True

    def release_locks(self, uuids: Iterable[str]) -> None:
        """Remove a reference to the lock of each GPU, and unlock those that have no more."""
        for uuid in uuids:
            self._reference_counts[uuid] -= 1
            if not self._reference_counts[uuid]:
                self._locks.pop(uuid).close()
                self._unlocked_at[uuid] = self._clock()

    def _is_locked_by_other_run(self, uuid: str) -> bool:
        if uuid in self._locks:
            return False
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
            return probe.connect_ex(_get_lock_address(uuid)) == 0

    def _list_other_users(self, gpu: GpuTelemetry) -> list[str]:
        """Return the owners of the processes on `gpu` that are not this agent's workers."""
        users = {process.user for process in gpu.processes or ()}
        seconds_since_unlock = self._clock() - self._unlocked_at.get(gpu.uuid, -math.inf)
        if gpu.uuid in self._locks or seconds_since_unlock < _TEARDOWN_SECONDS:
            return sorted(user for user in users if user and user != get_user_name())
        if not users and (gpu.memory_used or 0) > _IN_USE_MEMORY_BYTES:
            users = {None}  # in a container, NVML may list no process
        return sorted({user or "another user" for user in users})


def _get_lock_address(uuid: str) -> str:
    # An abstract socket name is visible to all users and leaves no file. Other installed versions
    # of labtui use the same address, so it must not change.
    return f"\0labtui-{uuid}"


def _bind_lock(uuid: str) -> socket.socket | None:
    lock = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    try:
        lock.bind(_get_lock_address(uuid))
    except OSError:
        lock.close()
        return None
    return lock

"""Count failures, to decide whether a device, a job or the network is at fault."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from engine.cluster.device_ids import DeviceId

logger = logging.getLogger(__name__)

QUARANTINE_SECONDS = 600
MAX_PROBE_FAILURE_COUNT = 5
"""Consecutive failures. A worker that exits before it reports its probe counts as one."""
MAX_JOB_CRASH_COUNT = 6
"""Crashes with no checkpoint in between. They use up no retry, but must not repeat forever."""
MAX_TRANSFER_FAILURE_COUNT = 5
"""Failed uploads and downloads of one server, with no checkpoint in between."""
_AVOIDANCE_CRASH_COUNT = 2
_MAX_RENDEZVOUS_FAILURE_COUNT = 2


class _Quarantine(NamedTuple):
    end_time: float
    reason: str


class DeviceHealth:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._probe_failure_counts: Counter[DeviceId] = Counter()
        self._crashes_by_job: defaultdict[str, list[Collection[DeviceId]]] = defaultdict(list)
        self._transfer_failure_counts: Counter[str] = Counter()
        self._first_storage_error_times: dict[str, float] = {}
        self._device_quarantines: dict[DeviceId, _Quarantine] = {}
        self._server_quarantines: dict[str, _Quarantine] = {}
        self._rendezvous_failure_count = 0
        self._rendezvous_quarantine: _Quarantine | None = None

    def get_quarantine_reason(self, device_id: DeviceId) -> str | None:
        server_reason = self._get_reason(self._server_quarantines.get(device_id.server_name))
        return server_reason or self._get_reason(self._device_quarantines.get(device_id))

    def get_rendezvous_error(self) -> str | None:
        """Return why multi-server groups are disabled, or None if they are enabled."""
        return self._get_reason(self._rendezvous_quarantine)

    def is_job_at_fault(self, job_id: str) -> bool:
        """Return whether the job keeps crashing workers whose devices passed their probes."""
        return len(self._crashes_by_job.get(job_id, ())) >= MAX_JOB_CRASH_COUNT

    def get_avoided_devices(self, job_id: str) -> frozenset[DeviceId]:
        """Return the devices on which the job keeps crashing. A probe misses faults under load."""
        crashes = self._crashes_by_job.get(job_id, ())
        counts = Counter(device_id for device_ids in crashes for device_id in device_ids)
        return frozenset(key for key, count in counts.items() if count >= _AVOIDANCE_CRASH_COUNT)

    def is_job_suspected(self, job_id: str) -> bool:
        """Return whether the job must run alone, so that a further crash has only one suspect."""
        return len(self._crashes_by_job.get(job_id, ())) >= _AVOIDANCE_CRASH_COUNT

    def record_probe_success(self, device_ids: Iterable[DeviceId]) -> None:
        for device_id in device_ids:
            del self._probe_failure_counts[device_id]

    def record_probe_failure(self, device_ids: Iterable[DeviceId], reason: str) -> None:
        for device_id in device_ids:
            self._probe_failure_counts[device_id] += 1
            if self._probe_failure_counts[device_id] >= MAX_PROBE_FAILURE_COUNT:
                logger.warning("Quarantined %s for %d s: %s", device_id, QUARANTINE_SECONDS, reason)
                self._device_quarantines[device_id] = self._create_quarantine(
                    f"its worker fails to start ({reason}); run `labtui doctor`"
                )

    def record_crash(self, job_id: str, device_ids: Collection[DeviceId]) -> None:
        self._crashes_by_job[job_id].append(device_ids)

    def record_checkpoint(self, job_id: str, server_names: Sequence[str]) -> None:
        """Reset the failure counts. The checkpoint came from the first of `server_names`."""
        self._crashes_by_job.pop(job_id, None)
        del self._transfer_failure_counts[server_names[0]]
        if len(server_names) > 1:
            self._rendezvous_failure_count = 0

    def record_transfer_failure(self, server_name: str, reason: str) -> None:
        self._transfer_failure_counts[server_name] += 1
        if self._transfer_failure_counts[server_name] >= MAX_TRANSFER_FAILURE_COUNT:
            self._quarantine_server(server_name, reason)

    def record_storage_error(self, server_name: str, reason: str, worker_start_time: float) -> None:
        """Quarantine the server if the worker started after its first storage error.

        That error caused a checksum sync, which does not repair the files of a running worker.
        """
        first_error_time = self._first_storage_error_times.setdefault(server_name, self._clock())
        if worker_start_time > first_error_time:
            self._quarantine_server(server_name, reason)

    def record_rendezvous_failure(self, description: str, *, is_timeout: bool) -> None:
        """Disable multi-server groups. A failure other than a timeout is first retried once.

        The likeliest cause of such a failure is that another process has just bound the port.
        """
        logger.warning("%s", description)
        self._rendezvous_failure_count += 1
        if is_timeout or self._rendezvous_failure_count >= _MAX_RENDEZVOUS_FAILURE_COUNT:
            self._rendezvous_quarantine = self._create_quarantine(
                f"{description.rstrip('.')}. Multi-server groups are disabled for "
                f"{QUARANTINE_SECONDS} s. Unless the servers were only slow to start, "
                "set `interface` for each of them and run `labtui doctor`"
            )

    def _quarantine_server(self, server_name: str, reason: str) -> None:
        logger.warning("Quarantined %s for %d s: %s", server_name, QUARANTINE_SECONDS, reason)
        self._server_quarantines[server_name] = self._create_quarantine(reason)

    def _create_quarantine(self, reason: str) -> _Quarantine:
        return _Quarantine(self._clock() + QUARANTINE_SECONDS, reason)

    def _get_reason(self, quarantine: _Quarantine | None) -> str | None:
        return quarantine.reason if quarantine and self._clock() < quarantine.end_time else None

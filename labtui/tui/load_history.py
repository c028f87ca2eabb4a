"""The recent utilization of each server and GPU, for the sparklines."""

import statistics
from collections import deque
from collections.abc import Iterator, Sequence

from engine.cluster.device_ids import DeviceId
from engine.cluster.server_snapshot import ServerSnapshot

_BUCKET_SECONDS = 10
_MAX_BUCKET_COUNT = 60


class LoadHistory(dict[str, deque[float | None]]):
    """Mean utilization per time bucket, by server or device name. None means no sample.

    The open bucket is left out, as each change of a sparkline repaints its whole row.
    """

    def __init__(self) -> None:
        self._bucket_index = 0
        self._bucket_samples: dict[str, list[float]] = {}

    def record_samples(self, servers: Sequence[ServerSnapshot], timestamp: float) -> None:
        self._advance_to_bucket(int(timestamp // _BUCKET_SECONDS))
        for name, utilization in _iterate_samples(servers):
            if utilization is not None:
                self._bucket_samples.setdefault(name, []).append(utilization)
                self.setdefault(name, deque(maxlen=_MAX_BUCKET_COUNT))

    def _advance_to_bucket(self, bucket_index: int) -> None:
        if bucket_index == self._bucket_index:
            return
        skipped_bucket_count = min(_MAX_BUCKET_COUNT, bucket_index - self._bucket_index - 1)
        for name, buckets in self.items():
            samples = self._bucket_samples.get(name)
            buckets.append(statistics.fmean(samples) if samples else None)
            buckets.extend([None] * skipped_bucket_count)
        self._bucket_index = bucket_index
        self._bucket_samples = {}


def _iterate_samples(servers: Sequence[ServerSnapshot]) -> Iterator[tuple[str, float | None]]:
    for server in servers:
        if server.status and not server.stale_seconds:
            yield server.name, server.status.telemetry.cpu_percent
            for gpu in server.status.telemetry.gpus:
                yield str(DeviceId(server.name, str(gpu.index))), gpu.utilisation

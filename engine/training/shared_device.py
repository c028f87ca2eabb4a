"""The batches and the clock that the jobs of one worker share. They all run on one thread."""

import contextlib
import time
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import NamedTuple

import torch

from engine.training.batches import ImageBatch


class BatchPosition(NamedTuple):
    """Jobs at equal positions train on equal augmented batches."""

    sequence_key: Hashable
    step: int

    @property
    def previous(self) -> "BatchPosition":
        return self._replace(step=self.step - 1)


class _Cursor(NamedTuple):
    batch: ImageBatch
    later_batches: Iterator[ImageBatch]


class SharedDevice:
    def __init__(self) -> None:
        self.job_count = 1
        self._excluded_seconds = 0.0
        self._cursors: dict[BatchPosition, _Cursor] = {}
        self._batch_stream: torch.cuda.Stream | None = None

    def get_training_time(self) -> float:
        """Return a monotonic time that does not advance within `exclude_time`."""
        return time.monotonic() - self._excluded_seconds

    @contextlib.contextmanager
    def exclude_time(self) -> Iterator[None]:
        """Keep one job's start or validation out of the other jobs' throughput."""
        start_time = self.get_training_time()
        try:
            yield
        finally:
            self._excluded_seconds += self.get_training_time() - start_time

    def load_batch(
        self,
        position: BatchPosition,
        device: torch.device,
        iterate_batches: Callable[[], Iterator[ImageBatch]],
    ) -> ImageBatch:
        """Return the batch at `position`, ready for the current stream. It must not be modified.

        `iterate_batches` must start at `position`. It is called only if no job has loaded that
        batch, and the iterator of the previous one is missing or exhausted.
        """
        if device.type != "cuda":
            return self._advance_cursor(position, iterate_batches)
        # On a job's own stream, the augmentation would make all jobs wait for its queued steps.
        self._batch_stream = self._batch_stream or torch.cuda.Stream(device, priority=-1)
        with torch.cuda.stream(self._batch_stream):
            batch = self._advance_cursor(position, iterate_batches)
        job_stream = torch.cuda.current_stream(device)
        job_stream.wait_stream(self._batch_stream)
        for tensor in batch:
            tensor.record_stream(job_stream)
        return batch

    def discard_unused_batches(self, next_positions: Collection[BatchPosition]) -> None:
        """Free each batch and iterator that leads to none of `next_positions`."""
        retained = {*next_positions, *(position.previous for position in next_positions)}
        for position in self._cursors.keys() - retained:
            del self._cursors[position]

    def _advance_cursor(
        self, position: BatchPosition, iterate_batches: Callable[[], Iterator[ImageBatch]]
    ) -> ImageBatch:
        if position not in self._cursors:
            previous = self._cursors.pop(position.previous, None)
            batches = previous.later_batches if previous else iter(())
            batch = next(batches, None)
            if batch is None:
                batches = iterate_batches()
                batch = next(batches)
            self._cursors[position] = _Cursor(batch, batches)
        return self._cursors[position].batch

"""Runs a function on batches in threads. Decoders and onnxruntime release the GIL."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

_BATCH_SIZE = 8
# Each thread holds a batch of decoded photos, and more threads would mostly wait for the GIL.
_MAX_THREAD_COUNT = 8


def map_batches[Item, Result](
    function: Callable[[Sequence[Item]], Iterable[Result]], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield the results of all batches in order, reading only a few batches ahead."""
    has_affinity = hasattr(os, "sched_getaffinity")
    core_count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count()
    thread_count = min(_MAX_THREAD_COUNT, core_count or 1)
    futures: deque[Future[list[Result]]] = deque()
    with ThreadPoolExecutor(thread_count) as pool:
        for batch in itertools.batched(items, _BATCH_SIZE):
            futures.append(pool.submit(lambda batch: list(function(batch)), batch))
            if len(futures) > thread_count:
                yield from futures.popleft().result()
        while futures:
            yield from futures.popleft().result()

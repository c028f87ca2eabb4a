"""Replays a training step as one CUDA graph, because launch overhead exceeds kernel time."""

import collections
import functools
import gc
import itertools
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from engine.training.batches import RawBatch, StepBatch

StepFunction = Callable[[StepBatch, Iterable[Tensor]], Tensor]

# Bounds the staging memory and the latency of a pause, and still keeps the GPU busy.
_MAX_QUEUED_STEP_COUNT = 8


def select_job_stream(device: torch.device, stream_index: int) -> None:
    """Direct this thread's kernels and random numbers to `stream_index`. A CPU needs neither.

    No two live graphs may have one index, as torch keeps cuBLAS's workspace by stream. torch 2.11
    also keeps a replay's seed in one device tensor for each generator state, which concurrent
    replays would overwrite.
    """
    if device.type == "cuda":
        torch.cuda.set_stream(_get_job_stream(device, stream_index))
        generator_state = _get_generator_state(device, stream_index)
        torch.cuda.default_generators[device.index].graphsafe_set_state(generator_state)


def set_capture_stream(device: torch.device) -> None:
    """Move this thread off the default stream, which cannot be captured, if it is on that.

    Call before creating a model: autograd and DDP remember the stream that they start on.
    """
    current_stream = torch.cuda.current_stream(device)
    if current_stream == torch.cuda.default_stream(device):
        stream = _get_job_stream(device, 0)
        stream.wait_stream(current_stream)
        torch.cuda.set_stream(stream)


# torch cycles through 32 streams of each priority, so a stream for each new job would soon repeat.
@functools.cache
def _get_job_stream(device: torch.device, stream_index: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device, priority=-1)  # above the streams of the weight gradients


@functools.cache
def _get_generator_state(device: torch.device, stream_index: int) -> torch.Generator:
    torch.cuda.init()  # fills `default_generators`
    return torch.cuda.default_generators[device.index].clone_state()


def capture_graph[Result](function: Callable[[], Result]) -> tuple[torch.cuda.CUDAGraph, Result]:
    """Capture `function` on the current stream, which must not be the default one.

    Each graph has a memory pool of its own, so any two can be replayed concurrently.
    """
    graph = torch.cuda.CUDAGraph()
    was_gc_enabled = gc.isenabled()
    gc.disable()  # destroying an earlier graph would invalidate the capture
    try:
        # The threads that read images pin memory meanwhile, which only this mode allows.
        stream = torch.cuda.current_stream()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            return graph, function()
    finally:
        if was_gc_enabled:
            gc.enable()


def measure_replay_milliseconds(graph: torch.cuda.CUDAGraph, replay_count: int) -> float:
    """Return the shortest of `replay_count` replays, after one that is not timed."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(replay_count + 1)]
    for event in events:
        graph.replay()
        event.record()
    events[-1].synchronize()
    return min(start.elapsed_time(end) for start, end in itertools.pairwise(events))


class StepGraph:
    """Runs `eager_step_count` steps, captures the next, and replays it from then on."""

    def __init__(self, eager_step_count: int) -> None:
        self._remaining_eager_step_count = eager_step_count
        self._graph: torch.cuda.CUDAGraph | None = None
        self._device_inputs: list[Tensor] = []
        self._packed_inputs: Tensor | None = None
        self._loss: Tensor | None = None
        self._step_events: collections.deque[torch.cuda.Event] = collections.deque()

    def run_step(
        self, step_function: StepFunction, batch: StepBatch, learning_rates: Sequence[float]
    ) -> Tensor:
        """Return the loss. `step_function` and the batch's shapes must be equal in every call."""
        is_raw = isinstance(batch, RawBatch)
        device_inputs, host_tensors = (batch[:1], batch[1:]) if is_raw else (batch[:], ())
        # One copy moves all the small inputs. The widest dtype is first, to keep each aligned.
        inputs = *host_tensors, torch.tensor(learning_rates)
        input_bytes = [tensor.flatten().view(torch.uint8) for tensor in inputs]
        host_inputs = torch.cat(input_bytes).pin_memory()
        if self._packed_inputs is None:
            # Other jobs read an augmented batch too, so it must not become this graph's input.
            self._device_inputs = [item if is_raw else item.clone() for item in device_inputs]
            self._packed_inputs = torch.empty_like(host_inputs, device=batch[0].device)
        for static_input, tensor in zip(self._device_inputs, device_inputs, strict=True):
            if tensor.data_ptr() != static_input.data_ptr():  # it is not a resident split
                static_input.copy_(tensor)
        self._packed_inputs.copy_(host_inputs, non_blocking=True)
        if self._graph is None or self._loss is None:
            sections = self._packed_inputs.split(list(map(len, input_bytes)))
            *small_inputs, static_rates = (
                section.view(tensor.dtype).view(tensor.shape)
                for section, tensor in zip(sections, inputs, strict=True)
            )
            static_batch = type(batch)(*self._device_inputs, *small_inputs)
            run_static_step = functools.partial(step_function, static_batch, static_rates)
            if self._remaining_eager_step_count:
                self._remaining_eager_step_count -= 1
                return run_static_step()
            try:
                self._graph, self._loss = capture_graph(run_static_step)
            except Exception as error:
                error.add_note("In a new run, train.cuda_graph = false avoids capturing the step.")
                raise
        self._graph.replay()
        self._limit_queued_steps()
        return self._loss

    def _limit_queued_steps(self) -> None:
        event = torch.cuda.Event(blocking=True)
        event.record()
        self._step_events.append(event)
        if len(self._step_events) > _MAX_QUEUED_STEP_COUNT:
            self._step_events.popleft().synchronize()

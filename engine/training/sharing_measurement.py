"""Measures how many copies of a job a device should train at once, by throughput and memory."""

import gc
import itertools
import time
from collections.abc import Generator, Iterable, Sequence

import psutil
import torch

from engine.kernels.backend import TORCH_BACKEND
from engine.models.factory import create_network
from engine.training.batches import augment_batch, create_random_batch
from engine.training.cuda_graph import select_job_stream
from engine.training.image_sources import get_free_gpu_bytes
from engine.training.job_context import JobContext
from engine.training.jobs import TrainingJob, plan_batches
from engine.training.kernel_selection import resolve_kernels
from engine.training.objectives.factory import create_objective
from engine.training.results import JobProgress, SharingMeasured
from engine.training.step_executor import StepExecutor

MAX_MEASURED_JOB_COUNT = 8
_MIN_SPEEDUP = 1.1
# Beyond the peak, more jobs still shorten a round, as fewer are left to run alone at its end.
_MIN_PEAK_FRACTION = 0.95
_WARM_UP_STEP_COUNT = 3  # an eager step, the capture, and a replay
_TIMED_STEP_COUNT = 16
_HEADROOM_BYTES = 2**30


def measure_sharing(job: TrainingJob, context: JobContext) -> SharingMeasured:
    """Time copies of `job` on noise. The worker must have no other job, and `job` stream 0."""
    step_rates = measure_step_rates(job, context)
    result = select_slot_count(step_rates)
    step_rates.close()  # frees the copies
    gc.collect()
    select_job_stream(context.group.device, 0)
    context.write_log(
        f"sharing: {result.slot_count} at once, {result.speedup:.2f} times the throughput of one"
    )
    return result


def select_slot_count(step_rates: Iterable[float]) -> SharingMeasured:
    """Select from the total rates of 1, 2, … jobs. Stop reading them once more jobs do not help."""
    accepted_rates: list[float] = []
    for rate in step_rates:
        if accepted_rates and rate < max(
            _MIN_SPEEDUP * accepted_rates[0], _MIN_PEAK_FRACTION * max(accepted_rates)
        ):
            break
        accepted_rates.append(rate)
    speedup = accepted_rates[-1] / accepted_rates[0]
    return SharingMeasured(slot_count=len(accepted_rates), speedup=speedup)


def measure_step_rates(job: TrainingJob, context: JobContext) -> Generator[float, None, None]:
    """Yield the total steps per second of 1, 2, … copies of `job`, while memory allows another."""
    group = context.group
    device = group.device

    def send_heartbeat() -> None:
        context.send_heartbeat(
            lambda: JobProgress(step=0, step_count=0, history=(), images_per_s=None)
        )

    for split in ("train", "val"):  # resident data has priority over further jobs
        context.get_image_source(split, job)
    batch_size, _ = plan_batches(job.train_settings, len(context.get_reader("train")))
    use_fused = resolve_kernels(job, batch_size, context, send_heartbeat)
    # The teacher may read a depth channel that the student does not.
    input_spec = (
        job.spec.model_copy(update={"input": "rgbd"}) if job.channel_count > 3 else job.spec
    )
    noise = create_random_batch(input_spec, batch_size, device)
    batch = augment_batch(noise, TORCH_BACKEND, is_flip_only=True)
    group.synchronize_device()  # all streams read the batch
    executors: list[StepExecutor] = []

    def run_steps(stream_indices: Sequence[int], step_count: int) -> None:
        for _, stream_index in itertools.product(range(step_count), stream_indices):
            select_job_stream(device, stream_index)
            executors[stream_index].run_step(batch, batch_size, learning_rate=0.0)
            send_heartbeat()
        group.synchronize_device()

    initial_free_bytes = _get_free_bytes(device)
    for job_count in range(1, MAX_MEASURED_JOB_COUNT + 1):
        select_job_stream(device, job_count - 1)
        objective = create_objective(create_network(job.spec), job, context)
        executors.append(StepExecutor(objective.train(), job.train_settings, group, use_fused))
        run_steps([job_count - 1], _WARM_UP_STEP_COUNT)
        start_time = time.perf_counter()
        run_steps(range(job_count), _TIMED_STEP_COUNT)
        yield job_count * _TIMED_STEP_COUNT / (time.perf_counter() - start_time)
        free_bytes = _get_free_bytes(device)
        job_bytes = (initial_free_bytes - free_bytes) / job_count
        # One more job, and as much again for validation and for candidates that are larger.
        if free_bytes < 2 * job_bytes + _HEADROOM_BYTES:
            return


def _get_free_bytes(device: torch.device) -> int:
    return (
        get_free_gpu_bytes(device) if device.type == "cuda" else psutil.virtual_memory().available
    )

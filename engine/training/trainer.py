"""The training loop, which is the same for one device and for DDP."""

import enum
import functools
import math
import time
from collections.abc import Generator, Iterator
from typing import Any

import torch

from engine.models.factory import create_network
from engine.models.weight_files import copy_tensors_to_cpu, dump_tensors, load_tensors
from engine.models.weight_transfer import transfer_weights
from engine.training.batches import StepBatch, TrainingBatches
from engine.training.checkpoint import TrainingCheckpoint, TrainingState
from engine.training.evaluation import evaluate_split
from engine.training.expansion_score import compute_score_ratios
from engine.training.job_context import HaltInterrupt, JobContext
from engine.training.jobs import TrainingJob
from engine.training.kernel_selection import resolve_kernels
from engine.training.metrics import EpochMetrics, find_best_epoch_index
from engine.training.objectives.factory import create_objective
from engine.training.results import CheckpointSaved, JobHalted, JobProgress
from engine.training.schedule import TrainingSchedule
from engine.training.seeds import seed_device
from engine.training.shared_device import BatchPosition
from engine.training.step_executor import StepExecutor

type JobSteps[Result] = Generator[BatchPosition, None, Result]
"""Yields before each training step, so that the caller can interleave several jobs."""


class DivergenceError(ArithmeticError):
    def __init__(self) -> None:
        super().__init__(
            "the loss is no longer finite; a new run needs a lower train.lr or search.lr"
        )


class _BoundaryAction(enum.IntEnum):
    """What all ranks do between two batches."""

    CONTINUE = 0
    SAVE = 1
    SAVE_AND_HALT = 2


class Trainer:
    """Runs one `TrainingJob`. Every rank of the group creates and runs its own instance."""

    def __init__(self, job: TrainingJob, context: JobContext) -> None:
        self._job = job
        self._context = context
        self._group = context.group
        self._batches = TrainingBatches(context.get_image_source("train", job), job, self._group)
        checkpoint = _load_initial_checkpoint(job, context)
        state = checkpoint.training_state
        self._step = state.step
        self._history = state.history
        self._best_weights = checkpoint.best_weights
        self._best_loss_parts = state.val_loss_parts
        self._trained_image_count = 0
        self._training_seconds = 0.0
        self._device_seconds = 0.0

        seed_device(
            torch.device("cpu"), job.train_settings.seed, job.round_number, "initialisation"
        )
        network = create_network(job.spec)
        transfer_weights(checkpoint.weights, network)
        objective = create_objective(network, job, context)
        use_fused = resolve_kernels(job, self._batches.batch_size, context, self._send_heartbeat)
        self._executor = StepExecutor(objective, job.train_settings, self._group, use_fused)
        self._all_reduce_seconds = self._group.measure_all_reduce_seconds(
            sum(parameter.numel() for parameter in network.parameters() if parameter.requires_grad)
        )
        self._sequence_key = self._batches.get_sequence_key(network.training_backend)
        self._executor.restore_state(checkpoint.optimizer_state, state.scaler_state)
        objective.persistent_state.load_state_dict(
            checkpoint.objective_state, strict=bool(job.checkpoint_file)
        )

        # The loss is summed on the device, so that no step synchronises with the host. The saved
        # value is the sum over all ranks, so only one rank restores it.
        epoch_loss = state.epoch_loss if self._group.is_rank_zero else 0.0
        self._epoch_loss = torch.tensor(epoch_loss, dtype=torch.float64, device=self._group.device)
        self._last_checkpoint_time = time.monotonic()

    def run_job(self) -> CheckpointSaved | JobHalted:
        """Train until the last epoch, the end of a probe or a halt request.

        Raise `DivergenceError` if the loss is not finite.
        """
        steps = self.iterate_steps()
        try:
            while True:
                next(steps)
        except StopIteration as stop:
            return stop.value

    def iterate_steps(self) -> JobSteps[CheckpointSaved | JobHalted]:
        """Do as `run_job` does. No random state or autograd mode has to persist over a yield."""
        try:
            rung_step = self._job.rung_step
            return (yield from self._run_probe(rung_step) if rung_step else self._train_epochs())
        except HaltInterrupt:
            return JobHalted()

    def _run_probe(self, step_count: int) -> JobSteps[CheckpointSaved]:
        """Train and validate once. The weights are discarded, as a survivor starts again."""
        while self._step < step_count:
            if self._step % self._batches.steps_per_epoch == 0:
                self._epoch_loss.zero_()
            yield from self._train_epoch()
        with self._context.shared_device.exclude_time():
            metrics, _ = self._run_validation()
        return self._create_saved_message("", rung_metrics=metrics)

    def _train_epochs(self) -> JobSteps[CheckpointSaved]:
        job = self._job
        shared_device = self._context.shared_device
        # With no epochs to train, the initial weights are still evaluated once.
        while len(self._history) < max(1, self._schedule.epoch_count):
            epoch_end_step = (len(self._history) + 1) * self._batches.steps_per_epoch
            if self._step < min(self._schedule.step_count, epoch_end_step):
                yield from self._train_epoch()
            with shared_device.exclude_time():
                self._finish_epoch(*self._run_validation())
        with shared_device.exclude_time():
            ratios = compute_score_ratios(
                self._best_weights, job, self._context, self._handle_batch_boundary
            )
            file = f"{job.output_directory}/final.safetensors"
            self._context.write_file(file, lambda: dump_tensors(self._best_weights))
        return self._create_saved_message(
            file, is_final=True, score_ratios=ratios, val_loss_parts=self._best_loss_parts
        )

    def _train_epoch(self) -> JobSteps[None]:
        """Run the current epoch's remaining steps, up to the end of the schedule."""
        job = self._job
        schedule = self._schedule
        self._executor.objective.train()
        seed_parts = job.train_settings.seed, job.round_number
        batch_size, steps_per_epoch = self._batches.batch_size, self._batches.steps_per_epoch
        end_step = min(schedule.step_count, (self._step // steps_per_epoch + 1) * steps_per_epoch)
        batches = self._iterate_batches()
        step_start_time = self._context.shared_device.get_training_time()
        while self._step < end_step:
            yield BatchPosition(self._sequence_key, self._step)
            self._handle_batch_boundary()
            batch = next(batches)
            seed_device(self._group.device, *seed_parts, self._step, self._group.rank)
            learning_rate = schedule.get_learning_rate(self._step)
            self._epoch_loss += self._executor.run_step(
                batch, batch_size, learning_rate, job.micro_batch_count
            )
            self._step += 1
            self._trained_image_count += batch_size
            step_start_time = self._add_training_time(step_start_time)
            if self._trained_image_count == batch_size:  # show at once that training has begun
                self._context.send_heartbeat(self._get_progress, force=True)
        self._group.synchronize_stream()  # the steps that are still queued count as training time
        self._add_training_time(step_start_time)

    def _iterate_batches(self) -> Iterator[StepBatch]:
        """Yield the batch of `_step`, which the caller increments, until the end of the epoch."""
        if not self._job.shares_batches:
            yield from self._batches.iterate_epoch(self._step)
            return
        backend = self._executor.network.training_backend
        while True:
            yield self._context.shared_device.load_batch(
                BatchPosition(self._sequence_key, self._step),
                self._group.device,
                functools.partial(self._batches.iterate_augmented_epoch, self._step, backend),
            )

    def _add_training_time(self, start_time: float) -> float:
        """Count the time since `start_time` as training, and return the current training time."""
        shared_device = self._context.shared_device
        end_time = shared_device.get_training_time()
        self._training_seconds += end_time - start_time
        self._device_seconds += (end_time - start_time) / shared_device.job_count
        return end_time

    def _run_validation(self) -> tuple[EpochMetrics, tuple[float, ...]]:
        steps_per_epoch = self._batches.steps_per_epoch
        epoch_step_count = (self._step - 1) % steps_per_epoch + 1
        train_loss = self._reduce_epoch_loss() / epoch_step_count
        result = evaluate_split(
            self._executor.objective, "val", self._job, self._context, self._handle_batch_boundary
        )
        if not math.isfinite(result.loss):
            raise DivergenceError
        self._context.write_log(
            f"epoch {self._step / steps_per_epoch:.4g}: loss {train_loss:.3f}, "
            f"validation {result.loss:.3f} and {result.accuracy:.2f} %"
        )
        metrics = EpochMetrics(
            train_loss=train_loss if self._step else None,
            val_loss=result.loss,
            val_accuracy=result.accuracy,
            threshold=result.threshold,
        )
        return metrics, result.loss_parts

    def _finish_epoch(self, metrics: EpochMetrics, loss_parts: tuple[float, ...]) -> None:
        self._history += (metrics,)
        self._epoch_loss.zero_()
        is_best_epoch = find_best_epoch_index(self._history) == len(self._history) - 1
        # A segment's result is its last epoch too.
        if is_best_epoch or self._job.segment or self._job.train_settings.keeps_last_epoch:
            self._best_weights = copy_tensors_to_cpu(self._executor.network.state_dict())
            self._best_loss_parts = loss_parts

    def _get_pending_action(self) -> _BoundaryAction:
        """Return the action that this rank's halt event and clock call for."""
        if self._context.halt_event.is_set():
            return _BoundaryAction.SAVE_AND_HALT
        elapsed_seconds = time.monotonic() - self._last_checkpoint_time
        if elapsed_seconds >= self._job.train_settings.checkpoint_seconds:
            return _BoundaryAction.SAVE
        return _BoundaryAction.CONTINUE

    def _handle_batch_boundary(self) -> None:
        """Send a heartbeat, and carry out rank zero's pending action on every rank.

        A halt writes a checkpoint and then raises `HaltInterrupt`.
        """
        self._send_heartbeat()
        action = self._group.broadcast_integer(self._get_pending_action())
        if action != _BoundaryAction.CONTINUE:
            self._context.send_from_rank_zero(self._create_saved_message(self._write_checkpoint()))
        if action == _BoundaryAction.SAVE_AND_HALT:
            raise HaltInterrupt

    def _write_checkpoint(self) -> str:
        """Write a checkpoint, and return its path relative to the run directory."""
        executor = self._executor
        checkpoint = TrainingCheckpoint(
            training_state=TrainingState(
                step=self._step,
                history=self._history,
                val_loss_parts=self._best_loss_parts,
                epoch_loss=self._reduce_epoch_loss(),
                scaler_state=executor.get_scaler_state(),
            ),
            weights=executor.network.state_dict(),
            best_weights=self._best_weights,
            optimizer_state=executor.get_optimizer_state(),
            objective_state=executor.objective.persistent_state.state_dict(),
        )
        file = f"{self._job.output_directory}/{self._step:012}.safetensors"
        self._context.write_file(file, checkpoint.to_bytes)
        self._last_checkpoint_time = time.monotonic()
        return file

    def _reduce_epoch_loss(self) -> float:
        """Return the epoch's loss summed over all ranks, or raise `DivergenceError`."""
        loss = float(self._group.all_reduce(self._epoch_loss))
        if not math.isfinite(loss):
            raise DivergenceError
        return loss

    @property
    def _schedule(self) -> TrainingSchedule:
        job = self._job
        if job.rung_step:
            return TrainingSchedule.from_step_count(job.train_settings, job.rung_step)
        return TrainingSchedule(
            job.train_settings, self._batches.steps_per_epoch, self._history, job.segment
        )

    def _send_heartbeat(self) -> None:
        self._context.send_heartbeat(self._get_progress)

    def _get_progress(self) -> JobProgress:
        seconds = self._training_seconds
        return JobProgress(
            step=self._step,
            step_count=self._schedule.step_count,
            history=self._history,
            images_per_s=self._trained_image_count / seconds if seconds else None,
            mean_job_count=seconds / self._device_seconds if seconds else 1,
        )

    def _create_saved_message(self, file: str, **fields: Any) -> CheckpointSaved:
        return CheckpointSaved(
            file=file,
            progress=self._get_progress(),
            execution_mode=self._executor.execution_mode,
            all_reduce_seconds=self._all_reduce_seconds,
            **fields,
        )


def _load_initial_checkpoint(job: TrainingJob, context: JobContext) -> TrainingCheckpoint:
    """Return the job's checkpoint, or else one at step 0 with its parent's weights, if any."""
    if job.checkpoint_file:
        content = context.read_file(job.checkpoint_file)
        return TrainingCheckpoint.from_bytes(content, job.checkpoint_file)
    parent_weights = {}
    if job.parent_file:
        parent_weights = load_tensors(context.read_file(job.parent_file), job.parent_file)
    return TrainingCheckpoint(TrainingState(), parent_weights)

"""Creates small training jobs, and runs them with halts."""

import dataclasses
import threading

from engine.models.spec import ModelSpec
from engine.training.jobs import ScoringJob, TrainingJob
from engine.training.results import CheckpointSaved, JobHalted
from engine.training.scoring import run_scoring_job
from engine.training.trainer import Trainer
from engine.worker.job_scheduler import JobScheduler

# MobileNetV2 with 7 instead of 17 inverted residual blocks. Block 3 can be replicated.
SHALLOW_CHANGES = "2n2", "4n1", "7n1", "11n1", "14n1"
SHALLOW_MOBILENET = f"model.changes={list(SHALLOW_CHANGES)}"
SMALL_CNN = "model.backbone=small_cnn"


def create_job(workspace, *assignments, **overrides):
    """Return a job of two epochs. `assignments` are settings, and `overrides` are job fields."""
    settings = workspace.load_settings(
        "train.epochs=2", "train.checkpoint_seconds=1000", *assignments
    )
    fields = {
        "spec": ModelSpec.from_settings(settings, class_count=7),
        "train_settings": settings.train,
        "round_number": 0,
        "parent_file": None,
        "output_directory": "output",
    }
    return TrainingJob(**fields | overrides)


class CountdownEvent:
    """A halt event that becomes set after `batch_count` checks."""

    def __init__(self, batch_count):
        self.remaining_count = batch_count

    def is_set(self):
        self.remaining_count -= 1
        return self.remaining_count < 0


def train_with_halts(job, job_context, batches_per_attempt):
    """Halt and resume `job` until it ends. Its files are in the directory `halted`."""
    job = job.model_copy(update={"output_directory": "halted"})
    while True:
        messages = []
        attempt_context = dataclasses.replace(
            job_context,
            halt_event=CountdownEvent(batches_per_attempt),
            send_message=messages.append,
        )
        result = Trainer(job, attempt_context).run_job()
        if not isinstance(result, JobHalted):
            return result
        checkpoints = [message for message in messages if isinstance(message, CheckpointSaved)]
        job = job.model_copy(update={"checkpoint_file": checkpoints[-1].file})


def create_sibling_jobs(workspace, *assignments, positions=(3, None, 3)):
    """Return jobs of one round, numbered from 1. Each has a replica at one of `positions`."""
    job = create_job(workspace, SHALLOW_MOBILENET, *assignments)
    return [
        job.model_copy(
            update={
                "number": number,
                "spec": job.spec.with_replica(position) if position else job.spec,
                "output_directory": f"shared-{number}",
                "shares_batches": True,
            }
        )
        for number, position in enumerate(positions, 1)
    ]


def train_weights_alone(job, job_context):
    job = job.model_copy(update={"output_directory": "alone", "shares_batches": False})
    return job_context.read_file(Trainer(job, job_context).run_job().file)


class SharedWorker:
    """A `JobScheduler`, with the reports of each job by its number."""

    def __init__(self, job_context):
        self.reports = {}
        self._context = dataclasses.replace(job_context, send_message=self._record_message)
        self.scheduler = JobScheduler(self._context)

    def _record_message(self, message):
        self.reports.setdefault(message.job_number, []).append(message.report)

    def add_jobs(self, *jobs):
        for job in jobs:
            self.scheduler.add_job(job, threading.Event())

    def run_jobs(self, *jobs):
        self.add_jobs(*jobs)
        while self.scheduler.has_jobs:
            self.scheduler.advance_jobs()

    def get_last_checkpoint(self, job):
        return [item for item in self.reports[job.number] if isinstance(item, CheckpointSaved)][-1]

    def read_weights(self, job):
        return self._context.read_file(self.get_last_checkpoint(job).file)


def create_scoring_job(job, result):
    return ScoringJob(spec=job.spec, train_settings=job.train_settings, weights_file=result.file)


def measure_test_accuracy(job, result, job_context):
    return run_scoring_job(create_scoring_job(job, result), job_context).accuracy

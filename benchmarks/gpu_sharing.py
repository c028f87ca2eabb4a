"""Times a round of six candidates that share one GPU: python -m benchmarks.gpu_sharing

Each round is a worker's real work on generated images: building the models, capturing the graphs,
training, validating and writing the weights. Kernel compilation and the upload of the data precede
the timing. The weights must be equal for every number of jobs.
"""

import argparse
import dataclasses
import gc
import threading
import time

import torch

from benchmarks import samples
from engine.training.job_context import JobContext
from engine.training.jobs import TrainingJob
from engine.training.results import CheckpointSaved
from engine.training.sharing_measurement import measure_step_rates, select_slot_count
from engine.worker.job_scheduler import JobScheduler
from engine.worker.protocol import JobError, JobMessage

CLASS_COUNT = 100
POSITIONS = 3, 5, 8, 13, 15
JOB_COUNTS = 1, 2, 3, 6


def run_round(jobs: list[TrainingJob], job_count: int, context: JobContext) -> dict[int, bytes]:
    """Keep `job_count` of `jobs` running, as the controller does. Return the weights by job."""
    weights = {}

    def record_message(message: JobMessage) -> None:
        report = message.report
        if isinstance(report, JobError):
            raise SystemExit(f"Job {message.job_number} failed: {report.reason}")
        if isinstance(report, CheckpointSaved) and report.is_final:
            weights[message.job_number] = context.read_file(report.file)

    scheduler = JobScheduler(dataclasses.replace(context, send_message=record_message))
    started_count = 0
    while len(weights) < len(jobs):
        for job in jobs[started_count : len(weights) + job_count]:
            shared_job = job.model_copy(update={"shares_batches": job_count > 1})
            scheduler.add_job(shared_job, threading.Event())
            started_count += 1
        scheduler.advance_jobs()
    return weights


def create_round(base_job: TrainingJob, epoch_count: int) -> list[TrainingJob]:
    update = {"epochs": epoch_count, "patience": 0}
    train_settings = base_job.train_settings.model_copy(update=update)
    specs = [*map(base_job.spec.with_replica, POSITIONS), base_job.spec]
    return [
        TrainingJob(
            number=number,
            spec=spec,
            train_settings=train_settings,
            thread_count=2,
            round_number=1,
            parent_file=None,
            output_directory=str(number),
        )
        for number, spec in enumerate(specs, 1)
    ]


def print_measurements(base_job: TrainingJob, context: JobContext, epoch_count: int) -> None:
    run_round(create_round(base_job, 1)[:2], 2, context)
    start_time = time.perf_counter()
    step_rates = list(measure_step_rates(base_job, context))
    gc.collect()
    seconds = time.perf_counter() - start_time
    image_rates = (f"{rate * base_job.train_settings.batch_size:,.0f}" for rate in step_rates)
    print(f"Images/s of 1 to {len(step_rates)} jobs, in {seconds:.1f} s: {'; '.join(image_rates)}")
    print(f"search.jobs_per_gpu would be {select_slot_count(step_rates).slot_count}\n")

    jobs = create_round(base_job, epoch_count)
    results = []
    print("| Jobs at once | Seconds | Speed-up | Equal weights |\n|--:|--:|--:|---|")
    for job_count in JOB_COUNTS:
        start_time = time.perf_counter()
        weights = run_round(jobs, job_count, context)
        seconds = time.perf_counter() - start_time
        results.append((seconds, weights))
        serial_seconds, serial_weights = results[0]
        figures = f"{seconds:.1f} | {serial_seconds / seconds:.2f}× | {weights == serial_weights}"
        print(f"| {job_count} | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda:0")
    parser.add_argument("--size", type=int, default=112)
    parser.add_argument("--images", type=int, default=12_000)
    parser.add_argument("--epochs", type=int, default=4)
    arguments = parser.parse_args()
    torch.backends.cudnn.benchmark = True  # as in a worker
    with samples.create_base_directory() as base_directory:
        image_directory = base_directory / "photos"
        class_count = min(CLASS_COUNT, arguments.images // 20)
        samples.generate_noise_images(
            image_directory, arguments.images, class_count, arguments.size
        )
        overrides = {
            "data": {"size": arguments.size, "detect": "none", "depth": "none"},
            "model": {"input": "rgb", "pretrained": False},
        }
        settings = samples.create_settings(base_directory, image_directory, overrides)
        data = samples.run_preparation(settings)
        context = samples.create_job_context(data, arguments.device, base_directory)
        gc.freeze()
        print(f"{data.train:,} images at {arguments.size} px, {arguments.epochs} epochs")
        print_measurements(samples.create_base_job(settings, context), context, arguments.epochs)


if __name__ == "__main__":
    main()

"""Run the jobs that arrive on stdin, alone or as a rank under torchrun."""

import os
from typing import NoReturn

from engine.training.job_context import JobContext
from engine.training.jobs import Job
from engine.worker.command_reader import CommandReader
from engine.worker.job_scheduler import JobScheduler, WorkerUnusableError


def run_jobs(context: JobContext, commands: CommandReader) -> NoReturn:
    """Run jobs until stdin closes, or an error leaves the process unusable."""
    scheduler = JobScheduler(context)
    try:
        while True:
            while scheduler.accepts_jobs and (commands.has_command or not scheduler.has_jobs):
                job = commands.receive_command()
                assert isinstance(job, Job)
                scheduler.add_job(job, commands.get_halt_event(job.number))
            scheduler.advance_jobs()
    except WorkerUnusableError:
        os._exit(1)  # a normal exit, or freeing the job, may block on other ranks or on the GPU

"""Prepare a worker process for its first job: check its version, data and device, and warm up."""

import contextlib
import gc
import logging
import multiprocessing
import os
from pathlib import Path

import torch

from engine.common.errors import UserError
from engine.common.logging_setup import PLAIN_FORMAT, configure_logging
from engine.common.message_stream import claim_stdout
from engine.common.version import check_engine_version
from engine.data.store import DatasetStore
from engine.training.job_context import JobContext
from engine.training.process_group import ProcessGroup
from engine.worker.command_reader import CommandReader
from engine.worker.device_probe import probe_device
from engine.worker.error_classification import classify_error, create_job_error
from engine.worker.job_loop import run_jobs
from engine.worker.job_scheduler import set_thread_count
from engine.worker.optional_imports import skip_optional_imports
from engine.worker.protocol import ErrorKind, OpenDataset, WorkerReady, WorkerSetup
from engine.worker.smoke_test import train_one_step

logger = logging.getLogger(__name__)


def run_worker(setup_json: str) -> None:
    send_message = claim_stdout()
    configure_logging(PLAIN_FORMAT)  # the candidate's log adds the timestamps
    setup = WorkerSetup.model_validate_json(setup_json)
    torch.set_flush_denormal(True)  # decayed weights and moments otherwise slow a CPU severalfold
    # numba creates a multiprocessing lock. With another start method, that starts a resource
    # tracker process, which warns of a leak when the worker is killed.
    multiprocessing.set_start_method("fork")
    try:
        check_engine_version(setup.engine_version)
    except UserError as error:
        send_message(create_job_error(error, classify_error(error)))
        return

    local_rank = int(os.environ.get("LOCAL_RANK", "0"))
    device = torch.device(f"cuda:{local_rank}" if setup.device_type == "cuda" else "cpu")
    try:
        probe_device(device)
    except Exception as error:
        logger.exception("The probe of %s failed.", device)
        send_message(create_job_error(error, ErrorKind.DEVICE, local_rank))
        os._exit(1)

    group = ProcessGroup.from_environment(setup.device_type)
    commands = CommandReader(group)
    if group.is_rank_zero:
        send_message(WorkerReady())
    _warm_up(group.device)

    command = commands.receive_command()
    assert isinstance(command, OpenDataset)
    location = command.locations[setup.server_name]
    store = DatasetStore(Path(location.store_path))
    try:
        dataset = store.read_dataset(location.dataset_id)
    except UserError as error:
        send_message(create_job_error(error, classify_error(error)))
        os._exit(1)
    run_jobs(JobContext(group, Path(setup.run_path), store, dataset, send_message), commands)


def _warm_up(device: torch.device) -> None:
    """Load the libraries and kernels of a training step, and enable garbage collection."""
    set_thread_count(1, device)
    skip_optional_imports()
    gc.freeze()  # so that no collection traverses torch's objects
    with contextlib.suppress(Exception):  # the first job raises the same error, and reports it
        train_one_step(device, width=0.5)
    gc.collect()
    gc.freeze()
    gc.enable()
    torch.backends.cudnn.benchmark = True  # set last, or cuDNN would tune the warm-up's shapes

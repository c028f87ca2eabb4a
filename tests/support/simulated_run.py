"""A real controller and real agents in one process, joined by an in-memory transport.

The clock is virtual, and scripted coroutines stand in for the worker processes.
"""

import asyncio
import contextlib
import contextvars
from pathlib import Path

from engine.cluster.agent import ServerAgent
from engine.cluster.protocol import ForwardedMessage, Handshake, WorkerExited
from engine.cluster.server_errors import ServerError
from engine.cluster.transports.local import Transport
from engine.common.files import create_private_directory
from engine.runs.controller.control_loop import RunController
from engine.runs.operations.creation import write_run_directory
from engine.runs.storage.events import DataReady
from engine.runs.storage.journal import JournalReader
from engine.runs.storage.run_directory import RunDirectory
from engine.settings.resolved import ResolvedSettings
from engine.training.jobs import ScoringJob
from engine.training.metrics import EpochMetrics
from engine.training.results import (
    CheckpointSaved,
    ExecutionMode,
    JobHalted,
    JobProgress,
    ScoringResult,
    SharingMeasured,
)
from engine.worker.protocol import HaltRequest, JobError, JobMessage, OpenDataset, WorkerReady
from tests.support.virtual_time import VirtualTimeLoop

_MAX_RUN_SECONDS = 300
_METRICS = EpochMetrics(train_loss=1, val_loss=1, val_accuracy=50, threshold=0)
_job_number = contextvars.ContextVar("job_number", default=None)


class WorkerCrashError(Exception):
    """Ends a scripted worker, as if its process had exited."""


class ScriptedWorker:
    """Each job is a task, and each of its steps takes one second."""

    def __init__(self, run, request, commands, send_message):
        self.request = request
        self.device_names = [str(device.id) for device in request.devices]
        self._run = run
        self._commands = commands
        self._send_message = send_message
        self._halted_numbers = set()
        self.job_count = 0

    def send_message(self, message):
        """Within a job's task, send `message` as a report of that job."""
        if _job_number.get():
            message = JobMessage(job_number=_job_number.get(), report=message)
        self._send_message(ForwardedMessage(worker_name=self.request.worker_name, message=message))

    def raise_error(self, kind, **fields):
        reason = f"a {kind} error"
        self.send_message(JobError(kind=kind, reason=reason, job_count=self.job_count, **fields))
        raise WorkerCrashError

    def report_progress(self, step=0):
        self.send_message(JobProgress(step=step, step_count=99, history=(), images_per_s=None))

    def save_checkpoint(self, job, step, is_final=False):
        file = f"{job.output_directory}/{'final' if is_final else f'{step:04}'}"
        path = Path(self.request.setup.run_path, file)
        create_private_directory(path.parent)
        path.touch()
        history = (_METRICS,) if is_final else ()
        progress = JobProgress(
            step=step,
            step_count=self._run.step_count,
            history=history,
            images_per_s=self._run.images_per_s,
        )
        execution_mode = ExecutionMode(kernels="torch", cuda_graph=False)
        self.send_message(
            CheckpointSaved(
                file=file, progress=progress, execution_mode=execution_mode, is_final=is_final
            )
        )

    async def complete_job(self, job):
        if isinstance(job, ScoringJob):
            self.send_message(ScoringResult(accuracy=50, misclassifications={}))
            return
        if job.measures_sharing:
            self.send_message(SharingMeasured(slot_count=self._run.measured_slot_count, speedup=2))
        for step in range(1, self._run.step_count):
            self.save_checkpoint(job, step)
            await asyncio.sleep(1)
            if job.number in self._halted_numbers:
                self.send_message(JobHalted())
                return
        self.save_checkpoint(job, self._run.step_count, is_final=True)

    async def run_jobs(self):
        try:
            await self._run.start_worker(self)
            assert isinstance(await self._commands.get(), OpenDataset)
            async with asyncio.TaskGroup() as tasks:
                while True:
                    command = await self._commands.get()
                    if isinstance(command, HaltRequest):
                        self._halted_numbers.add(command.job_number)
                    else:
                        tasks.create_task(self._run_job(command))
        except* WorkerCrashError:
            pass
        return WorkerExited(worker_name=self.request.worker_name, reason="it crashed")

    async def _run_job(self, job):
        _job_number.set(job.number)
        self._run.jobs.append(job)
        self.job_count += 1
        try:
            await self._run.run_job(self, job)
        finally:
            self.job_count -= 1


class MemoryChannel:
    def __init__(self, transport):
        self._transport = transport
        self._requests = asyncio.Queue()
        self._replies = asyncio.Queue()
        self._agent_task = None

    def send_request(self, request):
        if isinstance(request, Handshake):
            agent = ServerAgent(request, self.send_reply, self._transport.run_worker)
            self._agent_task = asyncio.create_task(agent.serve_requests(self._iterate_requests()))
        elif not self._transport.is_partitioned:
            self._requests.put_nowait(request)

    def send_reply(self, reply):
        if not self._transport.is_partitioned:
            self._replies.put_nowait(reply)

    async def receive_replies(self):
        while True:
            yield await self._replies.get()

    async def shut_down(self, timeout_seconds):
        self._requests.put_nowait(None)
        await self._agent_task

    async def _iterate_requests(self):
        while request := await self._requests.get():
            yield request


class MemoryTransport(Transport):
    """A remote server's files are in a directory of their own."""

    def __init__(self, server, run):
        super().__init__(server)
        self.is_partitioned = False
        self.channel = None
        self.connection_count = 0
        self.checksum_sync_count = 0
        self._run = run
        self._workdir = create_private_directory(run.directory.path.parent.parent / server.name)

    def get_remote_path(self, local_path, remote_name):
        return str(self._workdir / remote_name if self.server.is_remote else local_path)

    async def start_agent(self):
        if self.is_partitioned:
            raise ServerError(self.server, "no route to host.")
        self.connection_count += 1
        self.channel = MemoryChannel(self)
        return self.channel

    async def run_worker(self, request, commands, send_message):
        worker = ScriptedWorker(self._run, request, commands, send_message)
        self._run.started_workers.append(worker)
        self._run.running_workers.append(worker)
        try:
            return await worker.run_jobs()
        finally:
            self._run.running_workers.remove(worker)

    async def upload_dataset(self, local_path, remote_path, files, on_file_sent, use_checksums):
        self.checksum_sync_count += use_checksums

    async def download_file(self, remote_path, local_path, file):
        create_private_directory((local_path / file).parent)
        (local_path / file).touch()


class SimulatedRun:
    """Set `start_worker` or `run_job`, or call `script_jobs`, to change what workers do."""

    def __init__(
        self,
        path,
        data,
        servers=({"name": "a", "devices": ["cpu"]},),
        is_prepared=True,
        **overrides,
    ):
        self.settings = ResolvedSettings.model_validate(
            {
                "model": {"backbone": "mobilenet_v2", "width": 0.25, "pretrained": False},
                "train": {"threads": 1, "base_threads": 1} | overrides.pop("train", {}),
                "search": {"strategy": "single", "survivors": 0} | overrides.pop("search", {}),
                "servers": servers,
                **overrides,
            }
        )
        self.directory = RunDirectory(path / "runs" / "simulated")
        events = [DataReady(data=data)] if is_prepared else []
        write_run_directory(self.directory, self.settings, {}, events)
        self.transports = {item.name: MemoryTransport(item, self) for item in self.settings.servers}
        self.step_count = 2
        self.images_per_s = None
        self.measured_slot_count = 3
        self.started_workers = []
        self.running_workers = []
        self.jobs = []
        self._job_scripts = []

    async def start_worker(self, worker):
        worker.send_message(WorkerReady())

    async def run_job(self, worker, job):
        script = self._job_scripts.pop(0) if self._job_scripts else ScriptedWorker.complete_job
        await script(worker, job)

    def script_jobs(self, *scripts):
        """Run each of the next jobs with one `async script(worker, job)`. Later jobs complete."""
        self._job_scripts += scripts

    def read_events(self, event_type):
        entries = JournalReader(self.directory.journal_file).read_entries()
        return [entry.event for entry in entries if entry.event.type == event_type]

    def read_recoveries(self):
        return [event.recovery for event in self.read_events("attempt_abandoned")]

    async def wait_until(self, condition):
        while not condition():
            await asyncio.sleep(0.1)

    def run_controller(self, scenario=None):
        """Run the controller to its end, beside the coroutine `scenario()`. Return the state."""

        async def run_tasks():
            controller = RunController(
                self.directory, self.settings, lambda server: self.transports[server.name]
            )
            async with asyncio.timeout(_MAX_RUN_SECONDS), asyncio.TaskGroup() as tasks:
                if scenario:
                    tasks.create_task(scenario())
                state = await controller.run_to_end()
                self.end_time = asyncio.get_running_loop().time()
            return state

        with contextlib.closing(VirtualTimeLoop()) as loop:
            return loop.run_until_complete(run_tasks())


def fail_with(kind, **fields):
    """Return a job script that reports an error of `kind`."""

    async def fail_job(worker, job):
        worker.raise_error(kind, **fields)

    return fail_job


async def crash_worker(worker, job=None):
    raise WorkerCrashError


async def hang_worker(worker, job=None):
    await asyncio.sleep(_MAX_RUN_SECONDS)


async def hang_after_progress(worker, job):
    worker.report_progress()
    await hang_worker(worker)

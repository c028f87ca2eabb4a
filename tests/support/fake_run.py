"""A run on two GPU servers with synthetic scores, in the real file formats, for readers of runs."""

import contextlib
import os
import random
import time

from engine.cluster.device_ids import DeviceId
from engine.cluster.devices import Device
from engine.cluster.gpu_processes import GpuProcess
from engine.cluster.network import read_network_info
from engine.cluster.protocol import AgentStatus
from engine.cluster.server_snapshot import ServerSnapshot
from engine.cluster.telemetry import GpuTelemetry, ServerTelemetry
from engine.common.files import write_atomically
from engine.common.version import get_engine_version
from engine.data.store import DataSummary
from engine.runs.planning.forecast import estimate_time_left
from engine.runs.storage import events
from engine.runs.storage.conversion import convert_record, convert_to_event
from engine.runs.storage.journal import JournalWriter
from engine.runs.storage.live_status import LiveStatus
from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.state import RunState
from engine.search.registry import create_strategy
from engine.settings.loading import validate_settings
from engine.training.metrics import EpochMetrics
from engine.training.results import JobProgress

_GIB = 2**30
_UNAVAILABLE_REASONS = {DeviceId("server1", "3"): "in use by alice"}
_OTHER_USERS_PROCESS = GpuProcess(
    pid=88_213, user="alice", command="python", age_seconds=3 * 86_400, memory_used=30 * _GIB
)
_CLASS_COUNT = 1208
_STEPS_PER_EPOCH = 1000
_IMAGES_PER_SECOND = 400
_CONTROLLER_PID = 1


class FakeRun(contextlib.AbstractContextManager):
    """A live run whose last round is in progress. It holds the run's lock, as a controller does.

    `checkpoint_count` is the number of checkpoints that each finished candidate has journalled.
    `gpu_counts` has a number for each server. `search_settings` override the `[search]` table.
    """

    def __init__(
        self,
        runs_directory,
        name="faces-03",
        round_count=3,
        checkpoint_count=1,
        controller_host="elsewhere",
        gpu_counts=(4, 2),
        **search_settings,
    ):
        self._gpu_indices = {
            f"server{number}": range(count) for number, count in enumerate(gpu_counts, 1)
        }
        self.settings = _create_settings(
            runs_directory, round_count, search_settings, self._gpu_indices
        )
        self.run_directory = _create_run_directory(runs_directory / name, self.settings)
        self._lock_descriptor = self.run_directory.acquire_lock()
        self._journal = JournalWriter(self.run_directory.journal_file, 0)
        self.state = RunState()
        self.tree = self.state.tree
        self._random = random.Random(0)
        self._checkpoint_count = checkpoint_count
        self._progress = {}
        self.servers = [
            self.create_server_snapshot(server_name) for server_name in self._gpu_indices
        ]
        self._record_run_start(controller_host)
        self._finish_rounds(round_count)
        self._start_open_candidates()
        self.publish_live_status()

    def __exit__(self, *exception_info):
        self.release_lock()

    def release_lock(self):
        """Release the run's lock, so that readers report the run as interrupted."""
        if self._lock_descriptor is not None:
            os.close(self._lock_descriptor)
            self._lock_descriptor = None

    def publish_live_status(self, **field_overrides):
        live_status = LiveStatus(
            pid=_CONTROLLER_PID,
            time=time.time(),
            servers=self.servers,
            progress=self._progress,
            waiting_for="a free device",
            time_left=estimate_time_left(
                self.settings, self.state, self._progress, len(self._list_available_device_ids())
            ),
        )
        content = live_status.model_copy(update=field_overrides).model_dump_json().encode()
        write_atomically(self.run_directory.live_file, content, durable=False)

    def advance_progress(self):
        """Publish new telemetry, steps and throughput, as after one second of training."""
        self.servers = [
            self.create_server_snapshot(server_name) for server_name in self._gpu_indices
        ]
        for candidate_id, progress in self._progress.items():
            changes = {
                "step": (progress.step + 40) % progress.step_count,
                "images_per_s": self._random.uniform(380, 420),
            }
            self._progress[candidate_id] = progress.model_copy(update=changes)
        self.publish_live_status()

    def create_server_snapshot(self, server_name, /, **gpu_overrides):
        gpus = [
            self._create_gpu_telemetry(server_name, index).model_copy(update=gpu_overrides)
            for index in self._gpu_indices[server_name]
        ]
        telemetry = ServerTelemetry(
            cores=32,
            cpu_percent=self._random.randint(20, 45),
            gpus=gpus,
            memory_used=88 * _GIB,
            memory_total=256 * _GIB,
            disk_free=900 * _GIB,
        )
        devices = []
        for gpu in gpus:
            device_id = DeviceId(server_name, str(gpu.index))
            reason = _UNAVAILABLE_REASONS.get(device_id)
            devices.append(Device(id=device_id, uuid=gpu.uuid, unavailable_reason=reason))
        status = AgentStatus(
            telemetry=telemetry,
            devices=devices,
            busy_device_ids=(),
            network=read_network_info(None),
            torch_version="2",
        )
        return ServerSnapshot(name=server_name, state="ready", status=status)

    def finish_candidate(self, candidate):
        attempt_number = self._find_attempt_number(candidate)
        if attempt_number is None:
            attempt_number = self._start_attempt(candidate, DeviceId("server1", "0"))
        history = self._generate_history(candidate, candidate.train_settings.epochs)
        step_count = len(history) * _STEPS_PER_EPOCH
        for checkpoint_number in range(1, self._checkpoint_count + 1):
            epoch_count = len(history) * checkpoint_number // self._checkpoint_count
            self.record_event(
                events.CheckpointRecorded(
                    attempt_number=attempt_number,
                    file=f"checkpoints/{attempt_number}/final",
                    is_final=checkpoint_number == self._checkpoint_count,
                    step=step_count * checkpoint_number // self._checkpoint_count,
                    step_count=step_count,
                    new_epochs=[
                        convert_record(epoch, events.StoredEpoch)
                        for epoch in history[len(candidate.history) : epoch_count]
                    ],
                    images_per_s=_IMAGES_PER_SECOND,
                )
            )

    def fail_candidate(self, candidate, reason):
        attempt_number = self._find_attempt_number(candidate)
        self.record_event(
            events.AttemptAbandoned(
                attempt_number=attempt_number, reason=reason, recovery="give_up"
            )
        )

    def finish_run(self):
        """Finish the open round, end the search and release the lock."""
        for candidate in self.tree.open_candidates:
            self.finish_candidate(candidate)
        strategy = create_strategy(self.settings, _CLASS_COUNT)
        self.record_event(convert_to_event(strategy.get_next_decision(self.tree)))
        self.record_event(events.SearchEndedEvent(reason="stopped by the operator"))
        self.record_event(events.ControllerEnded(state="finished"))
        self.release_lock()

    def rewind_to_preparation(self):
        """Drop every event but the controller's start. Only the journal is rewound."""
        journal_file = self.run_directory.journal_file
        first_line = journal_file.read_bytes().splitlines(keepends=True)[0]
        journal_file.write_bytes(first_line)
        self._journal = JournalWriter(journal_file, len(first_line))

    def apply_decisions(self):
        while decision := create_strategy(self.settings, _CLASS_COUNT).get_next_decision(self.tree):
            self.record_event(convert_to_event(decision))

    def record_event(self, event):
        self.state.apply_entry(self._journal.append_event(event))

    def _create_gpu_telemetry(self, server_name, index):
        process = _OTHER_USERS_PROCESS
        if DeviceId(server_name, str(index)) not in _UNAVAILABLE_REASONS:
            process = GpuProcess(
                pid=41_200 + 7 * index,
                user="operator",
                command="labtui worker",
                age_seconds=1500,
                memory_used=11 * _GIB,
                is_own_worker=True,
            )
        return GpuTelemetry(
            index=index,
            uuid=f"GPU-{server_name}-{index}",
            name="Tesla V100-SXM2-32GB",
            capability=(7, 0),
            utilisation=self._random.randint(55, 100),
            processes=(process,),
            memory_used=process.memory_used,
            memory_total=32 * _GIB,
            temperature=self._random.randint(66, 78),
            watts=self._random.randint(180, 290),
            watts_limit=300,
        )

    def _record_run_start(self, controller_host):
        self.record_event(
            events.ControllerStarted(
                host=controller_host,
                pid=_CONTROLLER_PID,
                mode="concurrent",
                servers=self.settings.servers,
                versions={"engine": get_engine_version()},
            )
        )
        data_summary = DataSummary(
            store="store",
            dataset="",
            fingerprint="",
            skipped=0,
            labels=[str(label) for label in range(_CLASS_COUNT)],
            train=32_000,
            val=6000,
            tested=[5] * _CLASS_COUNT,
            preprocessing={"size": 224, "detect": "mtcnn", "depth": "facemesh"},
        )
        self.record_event(events.DataReady(data=data_summary))
        self.apply_decisions()

    def _finish_rounds(self, round_count):
        while len(self.tree.rounds) <= round_count:
            for candidate in self.tree.open_candidates:
                self.finish_candidate(candidate)
            self.apply_decisions()

    def _start_open_candidates(self):
        """Start one candidate on each available device, the control first."""
        candidates = sorted(
            self.tree.open_candidates, key=lambda candidate: not candidate.is_control
        )
        device_ids = self._list_available_device_ids()
        for candidate, device_id in zip(candidates, device_ids, strict=False):
            self._start_attempt(candidate, device_id)
            history = self._generate_history(candidate, self._random.randint(3, 5))
            self._progress[candidate.id] = JobProgress(
                step=len(history) * _STEPS_PER_EPOCH + 300,
                step_count=candidate.train_settings.epochs * _STEPS_PER_EPOCH,
                history=history,
                images_per_s=_IMAGES_PER_SECOND,
            )
            log_file = self.run_directory.get_candidate_log_file(candidate.id)
            log_file.write_text(_format_candidate_log(history))

    def _list_available_device_ids(self):
        device_ids = (
            DeviceId(server_name, str(index))
            for server_name, indices in self._gpu_indices.items()
            for index in indices
        )
        return [device_id for device_id in device_ids if device_id not in _UNAVAILABLE_REASONS]

    def _find_attempt_number(self, candidate):
        for attempt_number, attempt in self.state.attempts.items():
            if attempt.candidate_id == candidate.id:
                return attempt_number
        return None

    def _start_attempt(self, candidate, device_id):
        attempt_number = self.state.last_attempt_number + 1
        self.record_event(
            events.AttemptStarted(
                attempt_number=attempt_number,
                candidate_id=candidate.id,
                device_names=(str(device_id),),
            )
        )
        return attempt_number

    def _generate_history(self, candidate, epoch_count):
        """Return epochs whose validation error decays geometrically from that of the parent."""
        parent = self.tree.candidates.get(candidate.parent_id)
        if parent:
            error_percent = 100 - parent.val_accuracy
            decay_factor = 0.99 if candidate.is_control else 0.98
        else:
            error_percent = 60
            decay_factor = 0.83
        history = []
        for _ in range(epoch_count):
            error_percent *= decay_factor + self._random.uniform(-0.025, 0.025)
            history.append(
                EpochMetrics(
                    train_loss=1 + error_percent / 30,
                    val_loss=error_percent / 20 + self._random.uniform(0, 0.01),
                    val_accuracy=100 - error_percent,
                    threshold=0.5,
                )
            )
        return tuple(history)


def _create_settings(runs_directory, round_count, search_settings, gpu_indices):
    search_defaults = {
        "epochs": 6,
        "survivors": 0,
        "threshold": 0.1,
        "min_rounds": round_count,
        "max_rounds": max(round_count, 6),
    }
    return validate_settings(
        {
            "runs": runs_directory,
            "search": search_defaults | search_settings,
            "servers": [
                {"name": server_name, "devices": list(indices)}
                for server_name, indices in gpu_indices.items()
            ],
            "data": {"path": "/data/faces"},
            "train": {"threads": 1, "base_threads": 1},
        }
    )


def _create_run_directory(path, settings):
    run_directory = RunDirectory(path)
    run_directory.log_file.parent.mkdir(parents=True)
    for file_name in ("journal", "lock", "id"):
        (path / file_name).touch()
    run_directory.settings_file.write_text(settings.model_dump_json())
    return run_directory


def _format_candidate_log(history):
    return "".join(
        f"01-02 09:{10 + epoch_number}:00 epoch {epoch_number}: loss {metrics.train_loss:.3f}, "
        f"validation {metrics.val_loss:.3f} and {metrics.val_accuracy:.2f} %\n"
        for epoch_number, metrics in enumerate(history, 1)
    )

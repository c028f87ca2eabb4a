"""Runs searches on two servers under seeded faults: python -m benchmarks.chaos [--seed N]

The servers are logins to a real sshd on this machine. The seed determines the kinds and the order
of the faults, but their exact moments also depend on timing. The only recovery action is
`labtui resume`.
"""

import argparse
import contextlib
import itertools
import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from engine.models.factory import load_network
from engine.pipeline.card import ExportFiles
from engine.runs.storage.events import AttemptStarted, CheckpointRecorded
from engine.runs.storage.journal import JournalReader
from engine.runs.storage.run_reader import RunReader
from engine.runs.storage.state import RunState
from labtui.demo.workspace import render_faces
from tests.support.servers import SshServer, format_servers
from tests.support.workspace import CliWorkspace, wait_until

# The module that each fault's target process runs. "freeze" suspends it, and the others kill it.
TARGET_MODULES = {
    "controller": "engine.runs.controller",
    "agent": "engine.cluster.agent",
    "worker": "engine.worker",
    "freeze": "engine.worker",
    "torchrun": "torch.distributed.run",
    "preparer": "engine.data.preparation_process",
}
FAULT_KINDS = ("controller", "agent", "worker", "ssh", "freeze", "pause")
STALL_SECONDS = 5
MIN_FAULT_COUNT = 100
MAX_REPEATED_SECONDS = 60
BASELINE_RUN_NAME = "baseline"
COMMON_OPTIONS = (
    "--set=train.checkpoint_seconds=0.3",
    "--set=train.epochs=90",
    "--set=train.patience=0",
    "--set=search.epochs=50",
)
# The default checkpoint interval, with a base model that trains for several intervals.
LONG_RUN_OPTIONS = *COMMON_OPTIONS, "--set=train.checkpoint_seconds=30", "--set=train.epochs=1200"


class FaultScenario(NamedTuple):
    mode: str
    options: tuple[str, ...]
    fault_kinds: tuple[str, ...]
    max_interval_seconds: float


SCENARIOS = (
    FaultScenario("concurrent", COMMON_OPTIONS, FAULT_KINDS * 4, 1),
    FaultScenario("ddp", COMMON_OPTIONS, (*FAULT_KINDS, "torchrun") * 3, 1),
    FaultScenario("hybrid", COMMON_OPTIONS, FAULT_KINDS * 4, 1),
    FaultScenario("concurrent", COMMON_OPTIONS, FAULT_KINDS * 3, 1),
    FaultScenario("hybrid", LONG_RUN_OPTIONS, ("controller", "worker", "agent", "freeze"), 35),
)


class TrainingProgress(NamedTuple):
    step: int = 0
    images_per_s: float = 1


class FaultInjector:
    """Injects faults into one search, and checks its invariants."""

    def __init__(self, workspace: CliWorkspace, run_name: str, seed: int) -> None:
        self.fault_counts: Counter[str] = Counter()
        self.failure_counts: Counter[str] = Counter()
        """How often the run failed, by reason."""
        self.max_repeated_seconds = 0.0
        """The most training time that one restart of a candidate repeated."""
        self._workspace = workspace
        self._run_name = run_name
        self._random = random.Random(seed)
        self._progress: dict[str, TrainingProgress] = {}
        self._state = RunState()
        self._finished_ids: set[str] = set()
        self._journal = JournalReader(workspace.path / "runs" / run_name / "journal")
        self._resume_timers: list[threading.Timer] = []

    def start_run(self, *options: str) -> None:
        stall_option = f"--set=stall_seconds={STALL_SECONDS}"
        self._workspace.run_cli("run", self._run_name, stall_option, *options)

    def inject_preparation_faults(self) -> None:
        for kind in self._random.sample(("preparer", "controller", "pause"), 3):
            self._supervise_until(lambda: self._state.data or self._find_targets("preparer"))
            time.sleep(self._random.uniform(0, 4))
            if not self._workspace.read_run(self._run_name).state.data:
                self._inject_fault(kind, " in preparation")

    def inject_faults(self, kinds: Sequence[str], max_interval_seconds: float) -> None:
        """Inject one fault for each of `kinds`, in random order, unless the search ends first."""
        for kind in self._random.sample(kinds, len(kinds)):
            # A third of the faults do not wait for progress, and so mostly interrupt a recovery.
            if self._random.random() < 2 / 3 or kind == "freeze" or max_interval_seconds > 10:
                self._wait_for_progress()
            self._supervise_for_seconds(
                self._random.uniform(max_interval_seconds / 4, max_interval_seconds)
            )
            self._supervise_until(partial(self._inject_fault, kind))

    def inject_export_faults(self) -> None:
        """Kill an export early, then as it writes a new directory, then as it replaces that."""
        output_directory = self._workspace.path / f"{self._run_name}-out"
        self._kill_export(output_directory, staging_parent=None)
        _verify_export(output_directory)
        self._kill_export(output_directory, staging_parent=output_directory.parent)
        if not output_directory.exists():
            self._workspace.run_cli("export", self._run_name, output_directory)
        _verify_export(output_directory)
        self._kill_export(output_directory, staging_parent=output_directory)
        _verify_export(output_directory)
        assert not any(output_directory.parent.glob(".export*"))

    def finish_and_verify(self) -> None:
        """Wait for the search and all its processes to end, then check its results."""
        self._supervise_until(lambda: False)
        for timer in self._resume_timers:
            timer.join()
        wait_until(lambda: not self._workspace.find_processes(), timeout_seconds=40)
        run = self._workspace.read_run(self._run_name)
        tree = run.state.tree
        assert tree.best.test_result, "the best model was not scored"
        assert all(candidate.state in ("done", "pruned") for candidate in tree.candidates.values())
        for candidate in tree.retained_candidates:
            weights = (run.directory.path / candidate.file).read_bytes()
            load_network(candidate.spec, weights, candidate.id)
        assert self.max_repeated_seconds <= MAX_REPEATED_SECONDS

    def _kill_export(self, output_directory: Path, staging_parent: Path | None) -> None:
        """Kill an export after a random delay, and not before it writes in `staging_parent`."""
        command = [sys.executable, "-m", "labtui", "export", self._run_name, output_directory]
        with subprocess.Popen(
            command, cwd=self._workspace.path, stdout=subprocess.DEVNULL
        ) as export:
            time.sleep(self._random.uniform(0, 3))
            if staging_parent:
                while export.poll() is None and not any(staging_parent.glob(".export*")):
                    time.sleep(0.001)
            export.kill()
        if export.returncode < 0:
            self.fault_counts["export"] += 1

    def _inject_fault(self, kind: str, label_suffix: str = "") -> bool:
        """Inject a fault of `kind`. Return False if no target process is running."""
        if kind == "pause":
            self._workspace.run_cli("pause", self._run_name, exit_code=None)
        else:
            targets = self._find_targets(kind)
            if not targets:
                return False
            target_process = self._random.choice(targets)
            with contextlib.suppress(psutil.NoSuchProcess):
                if kind == "freeze":
                    target_process.suspend()
                else:
                    target_process.kill()
            if kind == "freeze":
                # The process resumes either before or after the stall timeout.
                delay_seconds = self._random.uniform(1, 3 * STALL_SECONDS)
                timer = threading.Timer(delay_seconds, _resume_process, (target_process,))
                self._resume_timers.append(timer)
                timer.start()
        self.fault_counts[kind + label_suffix] += 1
        return True

    def _find_targets(self, kind: str) -> list[psutil.Process]:
        if kind != "ssh":
            return self._workspace.find_processes(TARGET_MODULES[kind])
        with contextlib.suppress(psutil.Error):
            processes = self._workspace.find_processes()
            return [process for process in processes if process.name() == "ssh"]
        return []

    def _wait_for_progress(self) -> None:
        previous_progress = dict(self._progress)
        self._supervise_until(lambda: self._progress != previous_progress)

    def _supervise_for_seconds(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        self._supervise_until(lambda: time.monotonic() > deadline)

    def _supervise_until(self, condition: Callable[[], object]) -> None:
        """Poll the run until `condition` holds or the run finishes. Resume it whenever it stops."""

        def poll_run() -> bool:
            time.sleep(0.05)
            run = self._workspace.read_run(self._run_name)
            self._process_journal()
            self._record_progress(run)
            if run.phase == "failed":
                self.failure_counts[run.state.end_reason[:60]] += 1
            if not run.is_live and run.phase != "finished":
                wait_until(lambda: not run.directory.is_locked())
                self._workspace.run_cli("resume", self._run_name)
            return run.phase == "finished" or bool(condition())

        wait_until(poll_run, timeout_seconds=400)

    def _record_progress(self, run: RunReader) -> None:
        for candidate_id, progress in run.live_status.progress.items():
            previous_step = self._progress.get(candidate_id, TrainingProgress()).step
            if progress.images_per_s and progress.step > previous_step:
                self._progress[candidate_id] = TrainingProgress(
                    progress.step, progress.images_per_s
                )

    def _process_journal(self) -> None:
        """Apply new entries. Measure repeated training, and check that no candidate ends twice."""
        for entry in self._journal.read_entries():
            event = entry.event
            if isinstance(event, AttemptStarted):
                candidate = self._state.tree.candidates[event.candidate_id]
                progress = self._progress.pop(candidate.id, TrainingProgress())
                if candidate.is_unfinished:
                    lost_step_count = progress.step - candidate.step
                    lost_image_count = lost_step_count * candidate.train_settings.batch_size
                    lost_seconds = lost_image_count / progress.images_per_s
                    self.max_repeated_seconds = max(self.max_repeated_seconds, lost_seconds)
            elif isinstance(event, CheckpointRecorded) and event.is_final:
                candidate_id = self._state.attempts[event.attempt_number].candidate_id
                assert candidate_id not in self._finished_ids, f"{candidate_id} was trained twice"
                self._finished_ids.add(candidate_id)
            self._state.apply_entry(entry)


def _resume_process(process: psutil.Process) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        process.resume()


def _verify_export(directory: Path) -> None:
    """Check that `directory` is either absent or a complete export."""
    if directory.exists():
        files = ExportFiles(directory)
        assert all(map(files.read_file, files.digests))


def run_scenario(
    workspace: CliWorkspace, scenario: FaultScenario, run_name: str, seed: int
) -> Counter[str]:
    """Run one search from unprepared data, and return its fault counts."""
    shutil.rmtree(workspace.load_settings().data.cache)
    injector = FaultInjector(workspace, run_name, seed)
    injector.start_run(f"--mode={scenario.mode}", *scenario.options)
    injector.inject_preparation_faults()
    injector.inject_faults(scenario.fault_kinds, scenario.max_interval_seconds)
    injector.finish_and_verify()
    if scenario.mode == "concurrent":
        expected_results = workspace.read_results(BASELINE_RUN_NAME)
        assert workspace.read_results(run_name) == expected_results, "the weights differ"
        injector.inject_export_faults()
    print(
        f"{run_name}: at most {injector.max_repeated_seconds:.1f} s repeated; "
        f"faults {dict(injector.fault_counts)}; run failures {dict(injector.failure_counts)}",
        flush=True,
    )
    return injector.fault_counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    fault_counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as directory, SshServer(Path(directory, "sshd")) as sshd:
        os.environ["XDG_STATE_HOME"] = directory
        face_directory = Path(directory, "faces")
        render_faces(face_directory, class_count=7, images_per_class=20, image_size=32)
        servers = format_servers(sshd.create_settings("one"), sshd.create_settings("two"))
        with CliWorkspace(directory, face_directory, servers) as workspace:
            workspace.run_cli("run", BASELINE_RUN_NAME, "--wait", *COMMON_OPTIONS)
            for index, scenario in enumerate(itertools.cycle(SCENARIOS)):
                # On a fast machine, a search can finish before all its faults are injected.
                if index >= len(SCENARIOS) and fault_counts.total() >= MIN_FAULT_COUNT:
                    break
                run_name = f"{scenario.mode}-{index}"
                fault_counts += run_scenario(workspace, scenario, run_name, 100 * seed + index)
    print(f"All searches passed. {fault_counts.total()} faults: {dict(fault_counts)}")


if __name__ == "__main__":
    main()

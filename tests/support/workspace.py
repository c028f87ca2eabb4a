"""An operator's project directory with small settings, driven through the real command line."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

from engine.common.files import write_atomically
from engine.runs.storage.journal import JournalReader
from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.run_reader import RunReader
from engine.settings.loading import load_settings

# With the `face_directory` fixture, an epoch has 7 steps and the rung is at step 4.
SETTINGS = """
[data]
path = {data_path}
cache = {cache_path}
size = 32
detect = "none"
depth = "files"
[model]
width = 0.25
pretrained = false
[train]
epochs = 2
batch_size = 14
lr = 0.008
threads = 1
base_threads = 1
[search]
positions = [3, 8]
epochs = 2
survivors = 1
min_rounds = 2
max_rounds = 2
"""
# MobileNetV2 with 8 instead of 17 inverted residual blocks, among them blocks 3 and 8.
SHALLOW_OPTION = '--set=model.changes=["2n2", "4n1", "7n2", "11n1", "14n1"]'
TIED_DDP_OPTIONS = (
    SHALLOW_OPTION,
    "--mode=ddp",
    "--set=search.replica=tied",
    "--set=search.positions=[8]",
    "--set=search.max_rounds=1",
)
ONE_SLOT = '[[servers]]\nname = "here"\ndevices = ["cpu"]\n'
TWO_SLOTS = '[[servers]]\nname = "here"\ndevices = ["cpu", "cpu"]\n'
BREAKPOINT_STEP = 3

_SITE_DIRECTORY = Path(__file__).with_name("site")


def wait_until(condition, timeout_seconds=150):
    """Poll `condition`, and return its first true value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(0.1)
    return value


def format_assignments(*assignments):
    return [f"--set={assignment}" for assignment in assignments]


class CliWorkspace(contextlib.AbstractContextManager):
    def __init__(self, path, face_directory, servers=TWO_SLOTS):
        self.path = Path(path)
        self.face_directory = face_directory
        self.write_settings(servers)

    def __exit__(self, *error):
        for process in self.find_processes():
            with contextlib.suppress(psutil.Error):
                process.kill()

    @property
    def environment(self):
        """The variables that mark a process as this workspace's, and enable its breakpoints."""
        python_path = filter(None, [str(_SITE_DIRECTORY), os.environ.get("PYTHONPATH")])
        return {"LABTUI_TEST_WORKSPACE": str(self.path), "PYTHONPATH": os.pathsep.join(python_path)}

    def write_settings(self, servers):
        text = SETTINGS.format(
            data_path=json.dumps(str(self.face_directory)),
            cache_path=json.dumps(str(self.face_directory.parent / "prepared")),
        )
        write_atomically(self.path / "settings.toml", (text + servers).encode(), durable=False)

    def load_settings(self, *assignments):
        return load_settings(self.path / "settings.toml", assignments)

    def run_cli(self, *arguments, exit_code=0, env=None):
        """Run `labtui`. `exit_code=None` accepts any."""
        result = subprocess.run(
            [sys.executable, "-m", "labtui", *map(str, arguments)],
            cwd=self.path,
            env=os.environ | self.environment | (env or {}),
            capture_output=True,
            text=True,
        )
        assert exit_code in (None, result.returncode), (
            result.stdout + result.stderr + self.read_logs()
        )
        return result

    def read_logs(self):
        return "".join(log.read_text()[-2000:] for log in self.path.glob("runs/*/logs/*"))

    def get_status(self, name):
        return json.loads(self.run_cli("status", name, "--json").stdout)

    def read_run(self, name):
        return RunReader.from_directory(RunDirectory(self.path / "runs" / name))

    def read_events(self, name, event_type):
        entries = JournalReader(self.path / "runs" / name / "journal").read_entries()
        return [entry.event for entry in entries if entry.event.type == event_type]

    def read_results(self, name):
        """Return every candidate's metrics, and each winner's and control's weights."""
        reader = self.read_run(name)
        tree = reader.state.tree
        metrics = {
            model.id: (model.state, model.rung_metrics, model.history, model.test_result)
            for model in tree.candidates.values()
        }
        weights = {
            model.id: (reader.directory.path / model.file).read_bytes()
            for search_round in tree.rounds
            for model in (search_round.winner, search_round.control)
            if model
        }
        return metrics, weights

    def wait_for_run(self, name, condition):
        """Return the first true `condition(reader)`. Fail if the run ends first."""
        reader = self.read_run(name)

        def poll_run():
            reader.read_updates()
            assert reader.is_live, f"{reader.phase}: {reader.state.end_reason}\n{self.read_logs()}"
            return condition(reader)

        return wait_until(poll_run)

    def wait_for_end(self, name):
        reader = self.read_run(name)

        def has_ended():
            reader.read_updates()
            return not reader.is_live

        wait_until(has_ended, timeout_seconds=300)
        return reader

    def set_breakpoint(self, round_number=0, step=BREAKPOINT_STEP):
        """Make each job of that round checkpoint at `step`, and wait there."""
        write_atomically(self.path / "breakpoint.json", json.dumps([round_number, step]).encode())

    def clear_breakpoint(self):
        (self.path / "breakpoint.json").unlink()

    def wait_for_breakpoint(self, name, device_name=None):
        """Return a candidate that waits at the breakpoint, once its checkpoint is journalled."""
        position = json.loads((self.path / "breakpoint.json").read_text())

        def find_candidate(reader):
            for attempt in reader.state.attempts.values():
                candidate = reader.state.tree.candidates[attempt.candidate_id]
                checkpoint_id = candidate.checkpoint_id
                if (
                    [candidate.round_number, candidate.step] == position
                    and checkpoint_id
                    and checkpoint_id.attempt_number == attempt.attempt_number
                    and device_name in (None, *attempt.device_names)
                ):
                    return candidate
            return None

        return self.wait_for_run(name, find_candidate)

    @contextlib.contextmanager
    def block_torchrun(self):
        """Make each torchrun wait before its first import."""
        (self.path / "block-torchrun").touch()
        yield
        (self.path / "block-torchrun").unlink()

    def find_processes(self, module=""):
        """Return the processes that this workspace's commands started, or those of `module`."""
        processes = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                is_match = not module or process.cmdline()[3:4] == [module]
                if is_match and process.environ().get("LABTUI_TEST_WORKSPACE") == str(self.path):
                    processes.append(process)
        return processes

"""Draws each state of the dashboard at 80×24 and 160×48: python -m benchmarks.screenshots DIRECTORY

The runs and the telemetry are simulated. `running-160x48.png` is `docs/dashboard.png`.
"""

import argparse
import asyncio
import contextlib
import random
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from benchmarks import samples
from benchmarks.simulated_gpus import install_fake_nvml
from benchmarks.terminal_image import draw_screen
from engine.cluster.server_snapshot import ServerSnapshot
from engine.data.preparation_client import PreparationProgress
from engine.runs.operations.queueing import create_queue_entry
from engine.runs.storage.events import ControllerEnded
from engine.runs.storage.queue_index import write_queue_index
from engine.runs.storage.registry import register_run
from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.run_reader import RunReader
from labtui.demo.workspace import render_faces
from labtui.tui.load_history import LoadHistory
from tests.support.dashboard_driver import LARGE_TERMINAL, SMALL_TERMINAL, open_dashboard
from tests.support.fake_run import FakeRun

HISTORY_SECONDS = 600
SETTLE_SECONDS = 0.3
FIXTURE_DIRECTORY = Path(__file__).parents[1] / "tests/fixtures/format-1"


def end_run(run: FakeRun, state: str, reason: str | None = None) -> None:
    run.record_event(ControllerEnded(state=state, reason=reason))
    run.release_lock()


def start_preparation(run: FakeRun) -> None:
    run.rewind_to_preparation()
    progress = PreparationProgress(done=18_400, total=44_040, seconds_left=420)
    run.publish_live_status(preparing=progress, waiting_for=None)
    run.run_directory.log_file.write_text("Connected to server1\nConnected to server2\n")


def fail_preparation(run: FakeRun) -> None:
    start_preparation(run)
    end_run(run, "failed", "No face was found in 71 % of the photos of /data/faces.")


def fail_round(run: FakeRun) -> None:
    for candidate in run.tree.open_candidates:
        if candidate.state == "running":
            run.fail_candidate(candidate, "the loss is not finite")
    end_run(run, "failed", "every candidate of round 3 failed: the loss is not finite")


def lose_servers(run: FakeRun) -> None:
    run.servers = [
        ServerSnapshot(name="server1", state="lost", detail="ssh: Connection timed out."),
        run.create_server_snapshot("server2", temperature=88),
    ]
    run.publish_live_status()


def tie_control(run: FakeRun) -> None:
    progress = RunReader.from_directory(run.run_directory).live_status.progress
    run.publish_live_status(progress=dict.fromkeys(progress, progress["r3-3"]))


def add_runs(run: FakeRun) -> None:
    """Add three finished runs, and two that wait in the queue."""
    runs_path = run.run_directory.path.parent
    for round_count, name in enumerate(("faces-01", "faces-02", "width-0.5"), 1):
        FakeRun(runs_path, name, round_count).finish_run()
    write_queue_index([queue_run(FakeRun(runs_path, name)) for name in ("rgb-only", "layernas")])


def queue_run(run: FakeRun) -> RunDirectory:
    register_run(run.run_directory)
    run.rewind_to_preparation()
    run.record_event(create_queue_entry(run.settings))
    run.release_lock()
    return run.run_directory


def add_export(run: FakeRun) -> None:
    """Link a test fixture's export and photos into the working directory."""
    for name in ("export", "faces"):
        Path(name).symlink_to(FIXTURE_DIRECTORY / name)
    run.run_directory.record_export_path(Path("export").absolute())


def wait_in_queue(run: FakeRun) -> None:
    write_queue_index([queue_run(FakeRun(run.run_directory.path.parent, "first")), queue_run(run)])


class Scene(NamedTuple):
    expected_text: str
    keys: str = ""
    """Textual's names of the keys, separated by spaces."""
    change_run: Callable[[FakeRun], None] = lambda run: None
    gpu_counts: tuple[int, ...] = (4, 2)


SCENES = {
    "welcome": Scene("─ Welcome", change_run=lambda run: shutil.rmtree(run.run_directory.path)),
    "running": Scene("▶ control"),
    "16-gpus": Scene("▶ control", gpu_counts=(8, 8)),
    "16-gpus-details": Scene("last epoch", "enter", gpu_counts=(8, 8)),
    "curves": Scene("last epoch", "enter"),
    "tied-curves": Scene("last epoch", "enter", tie_control),
    "architecture": Scene("parameters", "enter right"),
    "log": Scene("epoch 1:", "enter right right"),
    "pareto": Scene("Mult-Adds", "enter left"),
    "unreachable": Scene("unreachable", change_run=lose_servers),
    "preparing": Scene("18,400", change_run=start_preparation),
    "queued": Scene("V100", change_run=wait_in_queue),
    "failed-preparation": Scene("V100", change_run=fail_preparation),
    "failed-round": Scene("V100", change_run=fail_round),
    "paused": Scene("V100", change_run=lambda run: end_run(run, "paused")),
    "interrupted": Scene("V100", change_run=FakeRun.release_lock),
    "finished": Scene("V100", change_run=FakeRun.finish_run),
    "processes": Scene("alice", "u"),
    "runs": Scene("queued #2", "r", add_runs),
    "runs-filtered": Scene("Val acc▼", "r slash f a enter s s s", add_runs),
    "compare": Scene("val %", "c slash f i n enter c", add_runs),
    "new-search": Scene("Estimate", "n"),
    "advanced": Scene("Strategy", "n" + " tab" * 11),
    "resume": Scene("6 of 6 selected", "m", FakeRun.release_lock),
    "extend": Scene("─ Extend", "x", FakeRun.finish_run),
    "confirm": Scene("─ Confirm", "f", FakeRun.finish_run),
    "evaluate": Scene("─ Evaluate", "v"),
    "predict": Scene("─ Predict", "i", add_export),
    "predictions": Scene("Done.", "i f a c e s enter", add_export),
    "release": Scene("─ Devices", "g"),
    "export": Scene("─ Export", "e"),
    "stop": Scene("─ Stop", "s"),
    "help": Scene("─ Help", "?"),
    "palette": Scene("Compare runs", "colon"),
}


def fill_history(history: LoadHistory, run: FakeRun) -> None:
    """Simulate the past minutes, in which each GPU idles briefly between two candidates."""
    generator = random.Random(0)
    now = time.monotonic()
    for age_seconds in range(HISTORY_SECONDS, 0, -10):
        run.servers = [run.create_server_snapshot(server.name) for server in run.servers]
        history.record_samples(run.servers, now - age_seconds)
        for buckets in history.values():
            if buckets and generator.random() < 0.1:
                buckets[-1] = generator.uniform(0, 40)


async def draw_scene(scene: Scene, size: tuple[int, int], output_file: Path) -> None:
    with (
        samples.create_base_directory() as base_directory,
        contextlib.chdir(base_directory),
        FakeRun(base_directory / "runs", gpu_counts=scene.gpu_counts) as run,
    ):
        scene.change_run(run)
        # Outside a live run, real agents report the telemetry, from a fake NVML.
        gpu_count = 0 if run.run_directory.is_locked() and not scene.keys.startswith("n") else 8
        install_fake_nvml(base_directory, gpu_count)
        render_faces(base_directory / "photos", class_count=2, images_per_class=30, image_size=8)
        data_settings = run.settings.data.model_copy(update={"path": base_directory / "photos"})
        settings = run.settings.model_copy(update={"data": data_settings})
        run_directory = run.run_directory if run.run_directory.exists() else None
        async with open_dashboard(settings, size, run_directory) as driver:
            if run.run_directory.is_locked():
                fill_history(driver.app._dashboard_state.load_history, run)
                await asyncio.sleep(0 if scene.keys else 2)
            await driver.press(*scene.keys.split())
            await driver.wait_for_text(scene.expected_text)
            await asyncio.sleep(SETTLE_SECONDS)
            await driver.wait_until_idle()
            draw_screen(driver.app.screen._compositor.render_strips()).save(output_file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("scenes", nargs="*", choices=SCENES, help="default: all")
    arguments = parser.parse_args()
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    with mock.patch.object(RunReader, "status_age_seconds", 0):
        for name in arguments.scenes or SCENES:
            for columns, rows in (SMALL_TERMINAL, LARGE_TERMINAL):
                output_file = arguments.output_directory.absolute() / f"{name}-{columns}x{rows}.png"
                asyncio.run(draw_scene(SCENES[name], (columns, rows), output_file))
                print(output_file, flush=True)


if __name__ == "__main__":
    main()

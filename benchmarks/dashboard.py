"""Times the dashboard on a pseudo-terminal, and `labtui status`: python -m benchmarks.dashboard

The runs are fake: real journals and live status files with generated scores, on 8 + 8 GPUs whose
telemetry changes twice a second. One of the 200 runs is live.
"""

import argparse
import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from benchmarks import samples
from benchmarks.simulated_gpus import install_fake_nvml
from engine.runs.storage.registry import register_run
from engine.runs.storage.run_directory import RunDirectory
from tests.support.fake_run import FakeRun
from tests.support.terminal import PseudoTerminal

POSITIONS = [3, 5, 6, 8, 9, 10, 12, 13, 15, 16]
FAKE_RUN_OPTIONS: dict[str, dict[str, Any]] = {
    "19 candidates": {"round_count": 3, "checkpoint_count": 10},
    "1,002 candidates": {"round_count": 91, "checkpoint_count": 10, "positions": POSITIONS},
}
RUN_NAME = "faces-03"
RUN_COUNT = 200
GPU_COUNTS = (8, 8)
TERMINAL_SIZES = ((80, 24), (160, 48))
REPEAT_COUNT = 5
WARM_UP_SECONDS = 5
ESCAPE_KEY = b"\x1b"
UP_KEY = b"\x1b[A"
DOWN_KEY = b"\x1b[B"
END_KEY = b"\x1b[F"
DIALOG_TITLES = {
    b"?": "Help",
    b"r": "Runs",
    b"u": "GPU processes",
    b"s": "Stop",
    b"g": "Devices",
    b"e": "Export",
    b"n": "New search",
}


def add_finished_runs(runs_path: Path) -> None:
    original = FakeRun(runs_path, "finished-0", **FAKE_RUN_OPTIONS["19 candidates"])
    original.finish_run()
    register_run(original.run_directory)
    for index in range(1, RUN_COUNT - 1):
        path = shutil.copytree(original.run_directory.path, runs_path / f"finished-{index}")
        register_run(RunDirectory(path))


@contextlib.contextmanager
def create_live_run(options: dict[str, Any]) -> Iterator[Path]:
    """Yield a base directory with `RUN_COUNT` runs. A thread updates the live one's progress."""
    with (
        samples.create_base_directory() as base_directory,
        FakeRun(base_directory / "runs", RUN_NAME, gpu_counts=GPU_COUNTS, **options) as run,
    ):
        os.environ["XDG_CONFIG_HOME"] = str(base_directory)
        install_fake_nvml(base_directory, max(GPU_COUNTS))
        add_finished_runs(base_directory / "runs")
        register_run(run.run_directory)
        run.run_directory.journal_file.touch()  # puts it first in the run list
        stop_event = threading.Event()

        def update_progress() -> None:
            while not stop_event.wait(0.5):
                run.advance_progress()

        thread = threading.Thread(target=update_progress)
        thread.start()
        try:
            yield base_directory
        finally:
            stop_event.set()
            thread.join()


def repeat_measurement[Result](measure: Callable[[], Result]) -> list[Result]:
    return [measure() for _ in range(REPEAT_COUNT)]


def print_latency(label: str, seconds: list[float]) -> None:
    median_milliseconds = 1000 * statistics.median(seconds)
    max_milliseconds = 1000 * max(seconds)
    print(f"  {label:<32}{median_milliseconds:5.0f} ms, max {max_milliseconds:.0f}", flush=True)


def time_status_command(base_directory: Path, *arguments: str) -> float:
    start_time = time.monotonic()
    command = [sys.executable, "-m", "labtui", "status", *arguments]
    subprocess.run(command, cwd=base_directory, check=True, capture_output=True)
    return time.monotonic() - start_time


def print_first_paint(base_directory: Path, size: tuple[int, int], expected_text: str) -> None:
    """Print the wall time, and the CPU time, which a busy machine inflates much less."""

    def time_first_paint() -> tuple[float, float]:
        with PseudoTerminal(base_directory, size) as terminal:
            seconds = terminal.wait_for_text(expected_text)
            return seconds, sum(psutil.Process(terminal.process.pid).cpu_times())

    timings = repeat_measurement(time_first_paint)
    print_latency("first paint", [seconds for seconds, _ in timings])
    print_latency("  its CPU time, at most", [cpu_seconds for _, cpu_seconds in timings])


def time_dialog(terminal: PseudoTerminal, key: bytes, title: str) -> tuple[float, float]:
    """Return the seconds to open the dialog with `key`, and the seconds to close it."""
    terminal.send_bytes(key)
    open_seconds = terminal.wait_for_text(lambda text: f"─ {title}" in text and "esc close" in text)
    terminal.read_output(0.6)
    terminal.send_bytes(ESCAPE_KEY)
    close_seconds = terminal.wait_for_text(lambda text: "esc close" not in text)
    terminal.read_output(0.3)
    return open_seconds, close_seconds


def find_cursor_row(text: str) -> int:
    return text.count("\n", 0, text.find("│› "))


def time_cursor_move(terminal: PseudoTerminal) -> float:
    terminal.send_bytes(UP_KEY)
    terminal.read_output(0.3)
    expected_row = find_cursor_row(terminal.text) + 1
    terminal.send_bytes(DOWN_KEY)
    return terminal.wait_for_text(lambda text: find_cursor_row(text) == expected_row)


def print_key_latencies(terminal: PseudoTerminal) -> None:
    terminal.send_bytes(END_KEY)
    print_latency("arrow in the tree", repeat_measurement(partial(time_cursor_move, terminal)))
    for key, title in DIALOG_TITLES.items():
        timings = repeat_measurement(partial(time_dialog, terminal, key, title))
        print_latency(f"{key.decode()} opens {title}", [seconds for seconds, _ in timings])
    print_latency("escape closes", [seconds for _, seconds in timings])  # the last dialog


def print_resume_latencies(base_directory: Path, size: tuple[int, int]) -> None:
    """Time a run without a controller, for which the run list opens first and `m` is enabled."""
    print("with no live run, in the run list")
    print_first_paint(base_directory, size, "finished-")
    with PseudoTerminal(base_directory, size) as terminal:
        terminal.wait_for_text("interrupted")
        terminal.send_bytes(b"\r")
        open_seconds = terminal.wait_for_text("its controller")
        print(f"  {'opening a past run':<32}{1000 * open_seconds:5.0f} ms")
        terminal.read_output(1)
        timings = repeat_measurement(partial(time_dialog, terminal, b"m", "Resume"))
        print_latency("m opens Resume", [seconds for seconds, _ in timings])


def print_idle_usage(terminal: PseudoTerminal, seconds: float, label_suffix: str = "") -> None:
    """Print the dashboard's CPU use, output rate and memory over `seconds` without input."""
    process = psutil.Process(terminal.process.pid)
    terminal.read_output(WARM_UP_SECONDS)
    initial_cpu_seconds = sum(process.cpu_times())
    initial_rss_bytes = process.memory_info().rss
    output_bytes = terminal.read_output(seconds)
    cpu_seconds = sum(process.cpu_times()) - initial_cpu_seconds
    rss_growth_bytes = process.memory_info().rss - initial_rss_bytes
    print(
        f"  watching for {seconds:.0f} s{label_suffix}: {cpu_seconds / seconds:.1%} of a core, "
        f"{output_bytes / seconds / 1000:.1f} KB/s, "
        f"{initial_rss_bytes / 1e6:.0f} MB {rss_growth_bytes / 1e6:+.1f}"
    )


def print_usage_with_full_history(idle_seconds: float) -> None:
    """A full sparkline has three times the bytes of an empty one."""
    with (
        create_live_run(FAKE_RUN_OPTIONS["1,002 candidates"]) as base_directory,
        PseudoTerminal(base_directory, TERMINAL_SIZES[-1]) as terminal,
    ):
        terminal.wait_for_text("▶ control")
        terminal.wait_for_text(" W .")
        while " W ." in terminal.text:
            terminal.read_output(WARM_UP_SECONDS)
        print_idle_usage(terminal, idle_seconds)


def print_all_measurements(idle_seconds: float) -> None:
    for name, options in FAKE_RUN_OPTIONS.items():
        with create_live_run(options) as base_directory:
            print(name)
            for arguments in ((), (RUN_NAME,), (RUN_NAME, "--json")):
                measure = partial(time_status_command, base_directory, *arguments)
                print_latency(" ".join(("status", *arguments)), repeat_measurement(measure))
            for size in TERMINAL_SIZES:
                print(f"{name} at {size[0]}×{size[1]}")
                print_first_paint(base_directory, size, "▶ control")
                with PseudoTerminal(base_directory, size) as terminal:
                    terminal.wait_for_text("▶ control")
                    print_idle_usage(terminal, idle_seconds)
                    print_key_latencies(terminal)
                    for key in (b"r", b"u"):
                        terminal.send_bytes(key)
                        print_idle_usage(terminal, idle_seconds, f" in {DIALOG_TITLES[key]}")
                        terminal.send_bytes(ESCAPE_KEY)
                        terminal.wait_for_text("q quit")
        with create_live_run(options) as base_directory:
            (base_directory / "runs" / RUN_NAME / "lock").unlink()
            print_resume_latencies(base_directory, TERMINAL_SIZES[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--watch", type=float, default=10, help="seconds")
    parser.add_argument(
        "--full-history", action="store_true", help="only watch, once the sparklines are full"
    )
    arguments = parser.parse_args()
    samples.compile_bytecode()
    if arguments.full_history:
        print_usage_with_full_history(arguments.watch)
    else:
        print_all_measurements(arguments.watch)


if __name__ == "__main__":
    main()

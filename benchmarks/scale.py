"""Takes a large set through prepare, a search round, evaluate and export.

    python -m benchmarks.scale [IMAGE_COUNT...]

The images are 32 px noise, of as many people as the paper has. Private memory is the peak of a
process's anonymous pages, which excludes the mapped store. It is sampled, and so is CPU time.
"""

import argparse
import contextlib
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks import samples
from engine.data.splits import MIN_IMAGES_PER_CLASS

DEFAULT_IMAGE_COUNTS = 40_000, 400_000
CLASS_COUNT = 1208
SETTINGS = """
data = { size = 32, detect = "none", depth = "none" }
model = { input = "rgb", width = 0.1, pretrained = false }
train = { epochs = 1, batch_size = 256 }
search = { positions = [13], epochs = 1, max_rounds = 1, control = false }
servers = [{ name = "local", devices = ["cpu"] }]
"""
PHASES = {
    "prepare": "prepare",
    "search": "run search --wait",
    "export": "export search model",
    "evaluate": "evaluate model runs/search/splits.csv --split test --output scores",
}
POLL_INTERVAL_SECONDS = 0.2
MIN_PRINTED_MEGABYTES = 25


@dataclass
class ResourceUsage:
    peak_megabytes: Counter[str] = field(default_factory=Counter)
    """Of the largest process, by module."""
    cpu_seconds: dict[int, float] = field(default_factory=dict)
    """By pid."""

    def sample_process(self, process: psutil.Process) -> None:
        command = process.cmdline()
        module = command[command.index("-m") + 1]
        status = Path(f"/proc/{process.pid}/status").read_text()
        megabytes = int(re.findall(r"RssAnon:\s*(\d+)", status)[0]) // 1000
        self.peak_megabytes[module] = max(self.peak_megabytes[module], megabytes)
        self.cpu_seconds[process.pid] = sum(process.cpu_times()[:2])


@contextlib.contextmanager
def track_usage(base_directory: Path) -> Iterator[ResourceUsage]:
    """Sample the processes that work in `base_directory`, which include a detached controller."""
    usage = ResourceUsage()
    stop_event = threading.Event()

    def poll_processes() -> None:
        while not stop_event.wait(POLL_INTERVAL_SECONDS):
            for process in psutil.process_iter():
                # The process may have exited, or may not be Python.
                with contextlib.suppress(psutil.Error, OSError, IndexError, ValueError):
                    if Path(process.cwd()).is_relative_to(base_directory):
                        usage.sample_process(process)

    thread = threading.Thread(target=poll_processes)
    thread.start()
    try:
        yield usage
    finally:
        stop_event.set()
        thread.join()


def print_measurements(image_count: int) -> None:
    print(f"{image_count:,} photos of {CLASS_COUNT:,} people", flush=True)
    with samples.create_base_directory() as base_directory:
        samples.generate_noise_images(base_directory / "photos", image_count, CLASS_COUNT, 32)
        (base_directory / "settings.toml").write_text(SETTINGS)
        for name, command_line in PHASES.items():
            command = [sys.executable, "-m", "labtui", *command_line.split()]
            start_time = time.monotonic()
            with track_usage(base_directory.resolve()) as usage:
                subprocess.run(command, cwd=base_directory, check=True, stdout=subprocess.DEVNULL)
            peaks = ", ".join(
                f"{module.rpartition('.')[2]} {megabytes:,} MB"
                for module, megabytes in usage.peak_megabytes.most_common()
                if megabytes >= MIN_PRINTED_MEGABYTES
            )
            print(
                f"  {name:<9}{time.monotonic() - start_time:7.1f} s, "
                f"{sum(usage.cpu_seconds.values()):6.1f} s of CPU; {peaks}",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image_counts", type=int, nargs="*", default=DEFAULT_IMAGE_COUNTS)
    image_counts = parser.parse_args().image_counts
    if min(image_counts) < MIN_IMAGES_PER_CLASS * CLASS_COUNT:
        parser.error(f"each count must be at least {MIN_IMAGES_PER_CLASS * CLASS_COUNT:,}")
    samples.compile_bytecode()
    for image_count in image_counts:
        print_measurements(image_count)


if __name__ == "__main__":
    main()

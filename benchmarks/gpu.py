"""Runs everything that needs a GPU, for `make gpu`: python -m benchmarks.gpu [PHOTOS]

The GPU tests run while the compiler caches fill, then `gpu_steps` and `gpu_sharing`, and then
`gpu_preparation` and `gpu_search` on PHOTOS.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import torch

TEST_PROCESS_COUNT = 6
# These tests run alone, because a search treats a GPU with any other process as unavailable.
SEARCH_TESTS = "tests/engine/runs/test_gpu_search.py"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="?")
    image_directory = parser.parse_args().photos
    if not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    if image_directory and not image_directory.is_dir():
        parser.error(f"{image_directory} is not a directory")
    start_time = time.monotonic()

    def start_module(*arguments: str) -> subprocess.Popen[bytes]:
        print(f"[{time.monotonic() - start_time:3.0f} s] {' '.join(arguments)}", flush=True)
        return subprocess.Popen([sys.executable, "-m", *arguments])

    compilation = start_module("benchmarks.gpu_steps", "--compile-only")
    pytest = "pytest", "-q", "-m", "gpu", "--tb=short"
    tests = start_module(
        *pytest, f"--ignore={SEARCH_TESTS}", "--dist=worksteal", f"-n{TEST_PROCESS_COUNT}"
    )
    exit_codes = [tests.wait(), compilation.wait()]
    exit_codes.append(start_module(*pytest, SEARCH_TESTS).wait())
    exit_codes.append(start_module("benchmarks.gpu_steps").wait())
    exit_codes.append(start_module("benchmarks.gpu_sharing").wait())
    if image_directory:
        for module in ("benchmarks.gpu_preparation", "benchmarks.gpu_search"):
            exit_codes.append(start_module(module, str(image_directory)).wait())
    else:
        print("For preparation and the searches, run `make gpu PHOTOS=DIRECTORY`.")
    print(f"[{time.monotonic() - start_time:3.0f} s] finished")
    sys.exit(any(exit_codes))


if __name__ == "__main__":
    main()

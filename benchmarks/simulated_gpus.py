"""Gives the agents that the dashboard starts idle GPUs to report."""

import json
import os
from pathlib import Path

from tests.fake_nvml import pynvml

IDLE_GPU = {
    "name": "Tesla V100-SXM2-32GB",
    "utilisation": 0,
    "memory": [0, 32 * 2**30],
    "temperature": 34,
    "milliwatts": 41_000,
    "limit_milliwatts": 300_000,
    "pids": [],
}


def install_fake_nvml(base_directory: Path, gpu_count: int) -> None:
    """Make every later child process see `gpu_count` idle GPUs."""
    gpu_file = base_directory / "gpus.json"
    gpus = [IDLE_GPU | {"uuid": f"GPU-{index}"} for index in range(gpu_count)]
    gpu_file.write_text(json.dumps(gpus))
    os.environ["FAKE_NVML"] = str(gpu_file)
    os.environ["PYTHONPATH"] = str(Path(pynvml.__file__).parent)

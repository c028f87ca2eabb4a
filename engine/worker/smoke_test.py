"""A process that reports the GPU architectures of its torch build, and trains one step."""

import math
import os
import sys

import torch

from engine.common import message_stream
from engine.common.c_toolchain import find_toolchain_problem
from engine.common.granted_resources import get_visible_gpus
from engine.common.user_account import export_user_name
from engine.models.network import Network
from engine.models.spec import ModelSpec
from engine.settings.schema import TrainSettings
from engine.training.batches import create_random_batch
from engine.training.objectives.base import ClassificationObjective
from engine.training.precision import select_dtype
from engine.training.process_group import ProcessGroup
from engine.training.step_executor import StepExecutor
from engine.worker.optional_imports import skip_optional_imports
from engine.worker.smoke_test_result import SmokeTestResult


def train_one_step(device: torch.device, width: float = 1) -> str:
    """Train on a random batch, and return the device and precision as text."""
    spec = ModelSpec(input="rgb+d", width=width, size=64, classes=4)
    train_settings = TrainSettings()
    group = ProcessGroup(device)
    use_fused = device.type == "cpu"  # on a GPU, each job compiles kernels for its own shapes
    objective = ClassificationObjective(Network(spec), 0)
    executor = StepExecutor(objective, train_settings, group, use_fused)
    batch = create_random_batch(spec, 4, device)
    loss = float(executor.run_step(batch, len(batch.labels), train_settings.lr))
    if not math.isfinite(loss):
        raise ArithmeticError(f"a training step on {device} gave a loss of {loss}")
    device_name = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    return f"{device_name} in {str(select_dtype('auto', group)).removeprefix('torch.')}"


def _select_devices(arguments: list[str]) -> list[torch.device]:
    """Make only the GPUs in `arguments` visible, and return the devices to train on."""
    if not arguments:
        return []
    if arguments == ["all"]:
        gpu_count = 0 if get_visible_gpus() == "" else torch.cuda.device_count()
    else:
        uuids = [argument for argument in arguments if argument != "cpu"]
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(uuids)
        gpu_count = len(set(uuids))
    return [torch.device("cuda", index) for index in range(gpu_count)] or [torch.device("cpu")]


def main() -> None:
    """Train on the arguments: "cpu", GPU UUIDs, "all" for every visible GPU, or none at all."""
    send_message = message_stream.claim_stdout()
    export_user_name()
    devices = _select_devices(sys.argv[1:])
    if devices == [torch.device("cpu")]:
        skip_optional_imports()
    # `torch.cuda.get_arch_list` is empty unless CUDA initializes, which may be what fails.
    architectures = torch._C._cuda_getArchFlags() if torch.version.cuda else None
    result = SmokeTestResult(
        architectures=(architectures or "").split(),
        cuda_version=torch.version.cuda,
        step_descriptions=tuple(map(train_one_step, devices)),
        capabilities=tuple(
            torch.cuda.get_device_capability(device) for device in devices if device.type == "cuda"
        ),
        toolchain_problem=find_toolchain_problem(),
    )
    send_message(result)


if __name__ == "__main__":
    main()

"""A whole network through the Triton backend, and the check that compares it with PyTorch."""

import pytest
import torch
from torch.nn.utils import parameters_to_vector

from engine.kernels.backend import KernelBackend
from engine.kernels.cuda.backend import TritonBackend
from engine.models.network import Network
from engine.models.spec import ModelSpec
from engine.settings.schema import TrainSettings
from engine.training.batches import create_random_batch
from engine.training.kernel_case import KernelCase
from engine.training.kernel_check import KernelCheckResult, find_disagreement
from engine.training.objectives.base import ClassificationObjective
from engine.training.process_group import ProcessGroup
from engine.training.seeds import seed_device
from engine.training.step_executor import StepExecutor
from tests.engine.kernels.interpreter import optimize_interpreter
from tests.engine.training.jobs import SHALLOW_CHANGES
from tests.support.gpu import KERNEL_DEVICE

# Triton's interpreter is slow, so the network is shallow.
SPEC = ModelSpec(
    input="rgb+d",
    width=0.1,
    size=34,
    classes=2,
    changes=SHALLOW_CHANGES,
    replicas=(3,),
    replica="tied",
)
BATCH_SIZE = 4


def flatten_parameters(network):
    return parameters_to_vector(parameter.contiguous() for parameter in network.parameters())


def train_one_step(backend):
    """Return the losses before and after the step, and the change of the parameters."""
    torch.manual_seed(0)
    network = Network(SPEC)
    objective = ClassificationObjective(network, 0)
    train_settings = TrainSettings(optimizer="sgd", precision="fp32", cuda_graph=False)
    executor = StepExecutor(objective, train_settings, ProcessGroup(KERNEL_DEVICE))
    network.training_backend = backend
    batch = create_random_batch(SPEC, BATCH_SIZE, KERNEL_DEVICE)
    initial_parameters = flatten_parameters(network)
    seed_device(KERNEL_DEVICE, "dropout")
    initial_loss = executor.run_step(batch, BATCH_SIZE, 1e-4).item()
    seed_device(KERNEL_DEVICE, "dropout")
    final_loss = objective(executor.load_batch(batch)).item() / BATCH_SIZE
    return [initial_loss, final_loss], flatten_parameters(network) - initial_parameters


@pytest.mark.integration
def test_training_step_with_triton_backend_equals_torch(monkeypatch):
    optimize_interpreter(monkeypatch)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        losses, update = train_one_step(TritonBackend(torch.float32))
        expected_losses, expected_update = train_one_step(KernelBackend())
    assert losses[1] < losses[0]
    assert losses == pytest.approx(expected_losses, abs=1e-3)
    # Rounding moves a few activations across ReLU6's limits, in PyTorch too.
    assert (update - expected_update).norm() < 0.05 * expected_update.norm()


class WrongGradientBackend(KernelBackend):
    def apply_convolution(self, x, convolution):
        output = convolution(x)
        return 2 * output - output.detach() if convolution.groups > 1 else output


class StaleStatisticsBackend(KernelBackend):
    def apply_batch_norm(self, x, norm, activation):
        norm.momentum = 0
        return super().apply_batch_norm(x, norm, activation)


class NanBackend(KernelBackend):
    def apply_trunk(self, images, stems, blocks):
        return torch.nan * super().apply_trunk(images, stems, blocks)


CASE = KernelCase(SPEC, 8, torch.bfloat16, KERNEL_DEVICE)


@pytest.mark.integration
def test_reference_backend_has_no_disagreement():
    assert find_disagreement(CASE, KernelBackend()) is None


@pytest.mark.integration
@pytest.mark.parametrize(
    ("backend", "result_name"),
    [
        (WrongGradientBackend(), "gradients"),
        (StaleStatisticsBackend(), "running statistics"),
        (NanBackend(), "features"),
    ],
    ids=["gradients", "statistics", "NaN"],
)
def test_disagreement_names_wrong_result_of_faulty_backend(backend, result_name):
    assert result_name in find_disagreement(CASE, backend)


def test_speedup_below_one_is_fallback_reason():
    assert KernelCheckResult(disagreement=None, speedup=1.2).fallback_reason is None
    assert "0.80" in KernelCheckResult(disagreement=None, speedup=0.8).fallback_reason

"""Runs optimiser steps for an objective, on its device and in its precision."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from engine.kernels.selection import select_backend
from engine.models.network import Network
from engine.settings.schema import TrainSettings
from engine.training.batches import ImageBatch, RawBatch, StepBatch, augment_batch
from engine.training.cuda_graph import StepGraph, set_capture_stream
from engine.training.jobs import MIN_MICRO_BATCH_SIZE
from engine.training.objectives.base import Objective
from engine.training.precision import create_autocast, select_dtype
from engine.training.process_group import ProcessGroup
from engine.training.results import ExecutionMode

# The first step compiles kernels and creates the optimiser's state. DDP also times its first ten
# steps, and reads each timing on the host in the step after.
_EAGER_STEP_COUNT = 1
_DDP_EAGER_STEP_COUNT = 11


def count_micro_batches(requested_count: int, global_batch_size: int, group: ProcessGroup) -> int:
    """Limit `requested_count` by the smallest local batch: a forward pass may need every rank."""
    min_local_batch_size = global_batch_size // group.world_size
    return max(1, min(requested_count, min_local_batch_size // MIN_MICRO_BATCH_SIZE))


def move_to_device[M: nn.Module](module: M, device: torch.device) -> M:
    """Move `module` to `device`, in channels-last layout."""
    return module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


class StepExecutor:
    """Owns the optimiser, the gradient scaler, the DDP wrapper and the CUDA graph."""

    def __init__(
        self,
        objective: Objective,
        train_settings: TrainSettings,
        group: ProcessGroup,
        use_fused: bool = False,
    ) -> None:
        self._group = group
        self.network = objective.network
        uses_cuda_graph = (
            group.device.type == "cuda"
            and train_settings.cuda_graph
            and self.network.spec.head_definition.supports_cuda_graph
        )
        self._graph = None
        if uses_cuda_graph:
            set_capture_stream(group.device)
            eager_step_count = _EAGER_STEP_COUNT if group.world_size == 1 else _DDP_EAGER_STEP_COUNT
            self._graph = StepGraph(eager_step_count)
        self.execution_mode = ExecutionMode(
            kernels="fused" if use_fused else "torch", cuda_graph=uses_cuda_graph
        )
        self.objective = move_to_device(objective, group.device)
        self._wrapped_objective = group.wrap_module(self.objective)
        self._optimizer = _create_optimizer(self.network, train_settings, uses_cuda_graph)
        self._dtype = select_dtype(train_settings.precision, group)
        self._scaler = torch.GradScaler(group.device.type, enabled=self._dtype == torch.float16)
        self._is_flip_only = train_settings.batch_augmentation == "flip"
        self.network.training_backend = select_backend(group.device, self._dtype, use_fused)

    def run_step(
        self,
        batch: StepBatch,
        global_batch_size: int,
        learning_rate: float,
        micro_batch_count: int = 1,
    ) -> Tensor:
        """Return this rank's part of the mean loss. The next step may overwrite that tensor."""
        parameter_groups = self._optimizer.param_groups

        def update_weights(step_batch: StepBatch, step_rates: Iterable[Tensor | float]) -> Tensor:
            for parameter_group, rate in zip(parameter_groups, step_rates, strict=True):
                parameter_group["lr"] = rate
            image_batch = self.load_batch(step_batch)
            loss = self.accumulate_gradients(image_batch, global_batch_size, micro_batch_count)
            self._scaler.step(self._optimizer)
            self._scaler.update()
            self._optimizer.zero_grad()
            return loss

        learning_rates = [
            learning_rate * parameter_group["lr_multiplier"] for parameter_group in parameter_groups
        ]
        if self._graph:
            return self._graph.run_step(update_weights, batch, learning_rates)
        if self._group.device.type == "cuda":  # a graph reads float32, and eager steps must match
            learning_rates = torch.tensor(learning_rates).tolist()
        return update_weights(batch, learning_rates)

    def load_batch(self, batch: StepBatch) -> ImageBatch:
        """Gather and augment `batch` on the device, unless it is augmented already."""
        if not isinstance(batch, RawBatch):
            return batch
        batch = batch._replace(pixels=batch.pixels.to(self._group.device, non_blocking=True))
        return augment_batch(batch, self.network.training_backend, self._is_flip_only)

    def accumulate_gradients(
        self, batch: ImageBatch, global_batch_size: int, micro_batch_count: int = 1
    ) -> Tensor:
        """Add the global batch's mean gradient. Return this rank's part of the mean loss."""
        micro_batch_count = count_micro_batches(micro_batch_count, global_batch_size, self._group)
        micro_batches = zip(
            batch.images.tensor_split(micro_batch_count),
            batch.labels.tensor_split(micro_batch_count),
            strict=True,
        )
        total_loss = torch.zeros((), device=self._group.device)
        for index, (images, labels) in enumerate(micro_batches):
            with self._set_gradient_sync(is_enabled=index == micro_batch_count - 1):
                with create_autocast(self._group.device, self._dtype):
                    loss = self._wrapped_objective(ImageBatch(images, labels)) / global_batch_size
                # Undoing DDP's average over ranks weights uneven local batches by their sizes.
                self._scaler.scale(loss * self._group.world_size).backward()
            total_loss += loss.detach()
        return total_loss

    def get_optimizer_state(self) -> dict[str, Tensor]:
        """Return the optimiser's tensors, under the `parameter:key` names of a checkpoint."""
        return {
            f"{parameter_name}:{state_key}": tensor
            for parameter_name, parameter in self.network.named_parameters()
            for state_key, tensor in self._optimizer.state.get(parameter, {}).items()
        }

    def get_scaler_state(self) -> dict[str, int | float]:
        return self._scaler.state_dict()

    def restore_state(
        self, optimizer_state: Mapping[str, Tensor], scaler_state: dict[str, int | float]
    ) -> None:
        """Load the values that `get_optimizer_state` and `get_scaler_state` returned."""
        parameters = dict(self.network.named_parameters())
        for key, saved_tensor in optimizer_state.items():
            parameter_name, state_key = key.split(":")
            parameter = parameters[parameter_name]
            # A fused optimiser silently updates wrongly unless state has its parameter's strides.
            template = parameter if saved_tensor.ndim else saved_tensor
            state_tensor = torch.empty_like(template, device=parameter.device)
            self._optimizer.state[parameter][state_key] = state_tensor.copy_(saved_tensor)
        if scaler_state:  # empty if the checkpoint comes from a device that did not use fp16
            self._scaler.load_state_dict(scaler_state)

    def _set_gradient_sync(self, is_enabled: bool) -> contextlib.AbstractContextManager[None]:
        """Return a context in which DDP all-reduces gradients only if `is_enabled`."""
        if isinstance(self._wrapped_objective, DistributedDataParallel) and not is_enabled:
            return self._wrapped_objective.no_sync()
        return contextlib.nullcontext()


def _create_optimizer(
    network: Network, train_settings: TrainSettings, is_capturable: bool
) -> torch.optim.Optimizer:
    grouped_parameters = defaultdict(list)
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            has_weight_decay = parameter.ndim > 1
            grouped_parameters[network.get_lr_multiplier(name), has_weight_decay].append(parameter)
    parameter_groups = [
        {
            "params": parameters,
            "lr_multiplier": lr_multiplier,
            "weight_decay": train_settings.weight_decay if has_weight_decay else 0.0,
        }
        for (lr_multiplier, has_weight_decay), parameters in grouped_parameters.items()
    ]
    if train_settings.optimizer == "adamw":
        return torch.optim.AdamW(
            parameter_groups, train_settings.lr, fused=True, capturable=is_capturable
        )
    optimizer = torch.optim.SGD(parameter_groups, train_settings.lr, momentum=0.9, fused=True)
    # Fused SGD leaves its momentum uninitialised if the scaler skips the first step.
    for parameter in itertools.chain(*grouped_parameters.values()):
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer

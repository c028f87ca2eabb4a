"""A layer's result whose BatchNorm and activation are applied by the kernel that reads it."""

import functools
import math
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from engine.kernels.activations import Activation
from engine.kernels.cpu import batch_norm
from engine.kernels.cpu.row_passes import Bounds

ACTIVATION_BOUNDS: dict[Activation | None, Bounds] = {
    "relu6": (np.float32(0), np.float32(6)),
    "relu": (np.float32(0), np.float32(math.inf)),
    None: (np.float32(-math.inf), np.float32(math.inf)),
}


class LazyTensor(NamedTuple):
    values: Tensor
    """Contiguous NHWC."""
    norm: Tensor | None = None
    """As in `row_passes`. None means that `values` are final."""
    bounds: Bounds = ACTIVATION_BOUNDS[None]

    def materialize(self, addend: Tensor | None = None) -> Tensor:
        """Return the final values, plus `addend`."""
        if self.norm is not None:
            return _Materialization.apply(*self, addend)
        return self.values if addend is None else self.values + addend


def view_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().numpy()


def view_rows(images: np.ndarray) -> np.ndarray:
    return images.reshape(-1, images.shape[-1])


def view_norm(norm: Tensor | None, channel_count: int) -> np.ndarray:
    return _get_identity_norm(channel_count) if norm is None else view_array(norm)


@functools.cache
def _get_identity_norm(channel_count: int) -> np.ndarray:
    return np.repeat(np.array([[0], [1], [0]], np.float32), channel_count, axis=1)


def allocate_aligned(*shape: int) -> np.ndarray:
    """Return an uninitialised array that is aligned to cache lines, which numpy's are not."""
    return torch.empty(shape).numpy()


def create_sums(images: np.ndarray) -> np.ndarray:
    """Return zero `sums` with a part for each thread, but at most one for each image."""
    return np.zeros((min(len(images), numba.get_num_threads()), 2, images.shape[-1]))


def get_norm_gradient(sums: np.ndarray) -> Tensor:
    """Return the gradient of a `norm`. Its mean's follows from its bias's, and is left as zero."""
    gradient = np.zeros((3, sums.shape[-1]), np.float32)
    gradient[1:] = sums.sum(0)
    return torch.from_numpy(gradient)


class _Materialization(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, values: Tensor, norm: Tensor, bounds: Bounds, addend: Tensor | None
    ) -> Tensor:
        x = view_array(values)
        output = allocate_aligned(*x.shape)
        context.save_for_backward(values)
        context.norm = view_array(norm)
        context.bounds = bounds
        batch_norm.activate(
            view_rows(x),
            context.norm,
            context.bounds,
            view_rows(x[:0] if addend is None else view_array(addend)),
            view_rows(output),
            numba.get_num_threads(),
        )
        return torch.from_numpy(output)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x = view_array(*context.saved_tensors)
        input_gradient = allocate_aligned(*x.shape)
        sums = create_sums(x)
        batch_norm.backpropagate_activation(
            view_rows(view_array(gradient.contiguous())),
            view_rows(x),
            context.norm,
            context.bounds,
            view_rows(input_gradient),
            sums,
        )
        addend_gradient = gradient if context.needs_input_grad[3] else None
        return torch.from_numpy(input_gradient), get_norm_gradient(sums), None, addend_gradient

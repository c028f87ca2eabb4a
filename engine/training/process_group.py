"""The ranks that train one candidate together. A single device is a group with one rank."""

import os
import time
import warnings
from datetime import timedelta
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

INIT_METHOD_VARIABLE = "LABTUI_INIT_METHOD"
"""The URL of the ranks' store, if that is not the TCPStore at MASTER_ADDR and MASTER_PORT."""

# The controller's progress timeout terminates a hung group long before this.
_COLLECTIVE_TIMEOUT = timedelta(hours=1)
_TIMED_ALL_REDUCE_COUNT = 3


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _SumOverRanks.forward(context, gradient)


class ProcessGroup:
    """Every rank must call each `all_*` and `broadcast_*` method, in the same order.

    Peers are not authenticated, so exchange only tensors: torch's object collectives unpickle.
    """

    def __init__(self, device: torch.device, rank: int = 0, world_size: int = 1) -> None:
        self.device = device
        self.rank = rank
        self.world_size = world_size
        # Small exchanges between hosts use gloo, so that they never wait for the GPU.
        self._gloo_group: Any = None
        if world_size > 1:
            self._gloo_group = dist.new_group(backend="gloo", timeout=_COLLECTIVE_TIMEOUT)

    @classmethod
    def from_environment(cls, device_type: str) -> Self:
        """Join the group that torchrun's variables describe. Without them, return a single rank."""
        device = torch.device("cpu")
        if device_type == "cuda":
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
            torch.cuda.set_device(device)
        world_size = int(os.environ.get("WORLD_SIZE", "1"))
        if world_size == 1:
            return cls(device)
        rank = int(os.environ["RANK"])
        dist.init_process_group(
            backend="nccl" if device_type == "cuda" else "gloo",
            init_method=os.environ.get(INIT_METHOD_VARIABLE, "env://"),
            timeout=_COLLECTIVE_TIMEOUT,
            world_size=world_size,
            rank=rank,
        )
        return cls(device, rank, world_size)

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def select_local_rows(self, rows: Tensor) -> Tensor:
        """Return this rank's partition of `rows`. Partitions may be uneven or empty."""
        return rows.tensor_split(self.world_size)[self.rank]

    def wrap_module(self, module: nn.Module) -> nn.Module:
        """Wrap `module` in DDP if the group has more than one rank."""
        if self.world_size == 1:
            return module
        # torch 2.10 has no other name for the option, and a 1×1 kernel's strides are arbitrary.
        warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated|Grad strides do not")
        # `find_unused_parameters` keeps DDP from reordering its buckets after the first step,
        # which would make a resumed job add gradients in another order. A CUDA graph cannot
        # capture that search, and only CPU slots guarantee identical weights.
        return DistributedDataParallel(
            module,
            broadcast_buffers=False,
            gradient_as_bucket_view=True,
            find_unused_parameters=self.world_size > 2 and self.device.type == "cpu",
        )

    def probe_peers(self) -> bool:
        """Return False if the connection to another rank has closed. Call only before exiting.

        No rank receives the probe, so the group is unusable afterwards.
        """
        try:
            for peer_rank in range(self.world_size):
                if peer_rank != self.rank:
                    dist.isend(torch.zeros(1), peer_rank, self._gloo_group)
        except RuntimeError:
            return False
        return True

    def synchronize_device(self) -> None:
        """Wait for the work of all jobs on the device."""
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def synchronize_stream(self) -> None:
        """Wait for the work of the current job."""
        if self.device.type == "cuda":
            torch.cuda.current_stream(self.device).synchronize()

    def measure_all_reduce_seconds(self, element_count: int) -> float | None:
        """Time the exchange of that many gradients. All ranks must call this. None for one rank."""
        if self.world_size == 1:
            return None
        gradients = torch.zeros(element_count, device=self.device)
        durations = []
        for _ in range(_TIMED_ALL_REDUCE_COUNT):  # the first also waits for the slowest rank
            start_time = time.perf_counter()
            dist.all_reduce(gradients)
            self.synchronize_stream()
            durations.append(time.perf_counter() - start_time)
        return min(durations)

    def all_reduce(self, values: Tensor) -> Tensor:
        """Return the sum of `values` over all ranks, as a new CPU tensor."""
        total = values.to("cpu", copy=True)
        if self.world_size > 1:
            dist.all_reduce(total, group=self._gloo_group)
        return total

    def all_reduce_with_gradient(self, values: Tensor) -> Tensor:
        """Return the sum over several ranks, on the device. The backward pass is a collective."""
        return _SumOverRanks.apply(values)

    def all_gather(self, rows: Tensor) -> Tensor:
        """Concatenate the `rows` of all ranks in rank order. Only local rows carry a gradient."""
        if self.world_size == 1:
            return rows
        one_hot_rank = torch.eye(self.world_size, dtype=torch.int64)[self.rank]
        row_counts = self.all_reduce(len(rows) * one_hot_rank).tolist()
        all_rows = rows.new_zeros(sum(row_counts), *rows.shape[1:])
        all_rows.split(row_counts)[self.rank].copy_(rows.detach())
        dist.all_reduce(all_rows)
        partitions = list(all_rows.split(row_counts))
        partitions[self.rank] = rows
        return torch.cat(partitions)

    def split_global_loss(self, global_loss: Tensor) -> Tensor:
        """Return this rank's part of a loss that every rank computed from `all_gather`'s rows.

        The value is divided by `world_size`, and the gradient is not. Each rank's gradient reaches
        only its local rows, so the gradients sum to the global one with no backward collective.
        """
        return global_loss - global_loss.detach() * (1 - 1 / self.world_size)

    def broadcast_integer(self, value: int) -> int:
        """Return rank zero's `value`."""
        return int(self._broadcast_tensor(torch.tensor(value)))

    def broadcast_bytes(self, content: bytes) -> bytes:
        """Return rank zero's `content`. The other ranks pass empty bytes."""
        if self.world_size == 1:
            return content
        byte_count = self.broadcast_integer(len(content))
        if byte_count == 0:
            return content
        buffer = bytearray(content) if self.is_rank_zero else bytearray(byte_count)
        self._broadcast_tensor(torch.frombuffer(buffer, dtype=torch.uint8))
        return bytes(buffer)

    def broadcast_buffers(self, module: nn.Module) -> None:
        """Overwrite the buffers of `module` with rank zero's."""
        if self.world_size > 1:
            for buffer in module.buffers():
                dist.broadcast(buffer, 0)

    def _broadcast_tensor(self, tensor: Tensor) -> Tensor:
        if self.world_size > 1:
            dist.broadcast(tensor, 0, group=self._gloo_group)
        return tensor

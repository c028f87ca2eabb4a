"""Reads a split's crops as tensors, through memory maps where the kernel allows that many."""

import contextlib

import numpy as np
import torch
from torch import Tensor

from engine.common.memory_maps import count_free_maps
from engine.data.crop_reader import CropReader
from engine.data.store import Dataset, DatasetStore, Split


class SplitReader(CropReader):
    def __init__(self, store: DatasetStore, dataset: Dataset, split: Split) -> None:
        """Map the shards. Raise `CorruptedFileError` if a shard is missing or truncated."""
        super().__init__(store, dataset, split)
        self.labels = torch.tensor(dataset.splits[split].label)
        self._maps = self._map_shards(self._shard_byte_counts)

    def read_images(self, indices: Tensor, *, pin_memory: bool = False) -> Tensor:
        """Return a uint8 batch of shape (batch, channels, size, size), in channels-last format."""
        batch = torch.empty(len(indices), *self.row_shape, dtype=torch.uint8, pin_memory=pin_memory)
        self.read_pixels(indices.tolist(), batch.numpy())
        return batch.permute(0, 3, 1, 2)

    def _map_shards(self, byte_counts: list[int]) -> dict[int, np.ndarray]:
        """Return the rows of each shard that the split uses, by shard index.

        Return no maps if they would take over half of those that the process has left, or if
        mapping fails, as under `ulimit -v`.
        """
        shard_indices = np.flatnonzero(byte_counts).tolist()
        if 2 * len(shard_indices) <= count_free_maps():
            with contextlib.suppress(RuntimeError):
                return {
                    index: self._map_shard(index, byte_counts[index]) for index in shard_indices
                }
        return {}

    def _map_shard(self, shard_index: int, byte_count: int) -> np.ndarray:
        # A store can have thousands of shards. Unlike NumPy's map, torch's holds no descriptor.
        file_name = str(self._shard_files[shard_index])
        values = torch.from_file(file_name, shared=False, size=byte_count, dtype=torch.uint8)
        return values.numpy().reshape(-1, *self.row_shape)

    def _read_row(self, shard_index: int, row_index: int) -> np.ndarray:
        if self._maps:
            row: np.ndarray = self._maps[shard_index][row_index]
            return row
        return super()._read_row(shard_index, row_index)

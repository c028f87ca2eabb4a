"""Reads and verifies the crops of a dataset's split, without torch."""

import contextlib
import math
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from engine.common.errors import CorruptedFileError
from engine.data.store import Dataset, DatasetStore, Split


class CropReader:
    def __init__(self, store: DatasetStore, dataset: Dataset, split: Split) -> None:
        """Raise `CorruptedFileError` if a shard is missing or truncated."""
        samples = dataset.splits[split]
        self.row_shape = dataset.preprocessing.row_shape
        # One (shard index, row index) pair per sample.
        self._locations = np.array([samples.shard, samples.row], dtype=np.int64).T
        row_counts = np.zeros(len(dataset.shards), dtype=np.int64)
        np.maximum.at(row_counts, self._locations[:, 0], self._locations[:, 1] + 1)
        self._shard_files = [store.get_pixels_file(shard_id) for shard_id in dataset.shards]
        self._row_bytes = math.prod(self.row_shape)
        self._shard_byte_counts: list[int] = (row_counts * self._row_bytes).tolist()
        for file, byte_count in zip(self._shard_files, self._shard_byte_counts, strict=True):
            _check_shard_size(file, byte_count)
        self._checksums = np.array(samples.checksum, np.uint32)
        self._is_verified = np.zeros(len(self), bool)

    def __len__(self) -> int:
        return len(self._locations)

    def read_pixels(self, indices: Sequence[int], output: np.ndarray | None = None) -> np.ndarray:
        """Return uint8 crops of shape (batch, size, size, channels), in `output` if it is given.

        The first read of a sample verifies its checksum, which may raise `CorruptedFileError`.
        """
        if output is None:
            output = np.empty((len(indices), *self.row_shape), np.uint8)
        for pixels, index in zip(output, indices, strict=True):
            shard_index, row_index = self._locations[index]
            pixels[:] = self._read_row(shard_index, row_index)
            if not self._is_verified[index] and zlib.crc32(pixels) != self._checksums[index]:
                raise _create_shard_error(self._shard_files[shard_index], "damaged")
            self._is_verified[index] = True
        return output

    def _read_row(self, shard_index: int, row_index: int) -> np.ndarray:
        file = self._shard_files[shard_index]
        row = np.fromfile(file, np.uint8, self._row_bytes, offset=row_index * self._row_bytes)
        if row.size < self._row_bytes:
            raise _create_shard_error(file, "missing or truncated")
        return row.reshape(self.row_shape)


def _check_shard_size(file: Path, byte_count: int) -> None:
    with contextlib.suppress(FileNotFoundError):
        if file.stat().st_size >= byte_count:
            return
    raise _create_shard_error(file, "missing or truncated")


def _create_shard_error(file: Path, defect: str) -> CorruptedFileError:
    return CorruptedFileError(
        f"The prepared data {file} is {defect}. "
        "Delete the file, and resume the run to prepare it again."
    )

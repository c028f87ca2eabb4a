"""The messages between the shard writers and the server.

All writers share one end of a socket pair, and the server has the other as its stdin. A request is
a packet with two descriptors: a file with a `CropRequest`, which the server overwrites with a
`CropReply`, and a socket on which it then sends a byte. So the server's exit wakes every writer.
"""

from collections.abc import Iterable
from typing import IO, NamedTuple

import numpy as np

READY_MESSAGE = b"ready"
"""The server's only packet. Writers peek at it, so it remains for the others."""


class GpuError(Exception):
    """The reason why the GPU is no longer used."""


class CropRequest(NamedTuple):
    image_sizes: np.ndarray
    """Rows of (width, height)."""
    thumbnail_sizes: np.ndarray
    thumbnails: np.ndarray
    """The images at `FIRST_SCALE`, as uint8 NHWC that is padded right and below to a square."""
    is_encoded: np.ndarray
    """A boolean scalar: whether `contents` holds JPEG files, rather than RGB pixels."""
    content_ends: np.ndarray
    contents: np.ndarray


class CropReply(NamedTuple):
    """It omits the images that have no certain subject."""

    is_decoded: np.ndarray
    """A boolean scalar. If it is false, the JPEG decoder failed, and there are no crops."""
    image_indices: np.ndarray
    regions: np.ndarray
    """Rows with the fields of `CropRegion`."""
    pixels: np.ndarray
    """uint8 NHWC."""


def write_arrays(file: IO[bytes], arrays: Iterable[np.ndarray]) -> None:
    """Overwrite the start of the unbuffered `file`."""
    file.seek(0)
    for array in arrays:
        np.lib.format.write_array(file, array, allow_pickle=False)


def read_arrays(file: IO[bytes], array_count: int) -> list[np.ndarray]:
    file.seek(0)
    return [np.lib.format.read_array(file, allow_pickle=False) for _ in range(array_count)]

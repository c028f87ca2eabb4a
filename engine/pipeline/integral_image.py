"""Resamples an image for MTCNN, whose boxes start at 1 and include both edges."""

import functools

import numpy as np

from .boxes import get_box_sizes

_PADDED_CHANNEL_COUNT = 4


class IntegralImage:
    """Resamples parts of an image by averaging, at a cost that depends only on the output size."""

    def __init__(self, pixels: np.ndarray) -> None:
        self.height, self.width, _ = pixels.shape
        sums = np.zeros((self.height + 1, self.width + 1, _PADDED_CHANNEL_COUNT), np.int32)
        for channel in range(3):
            sums[1:, 1:, channel] = pixels[..., channel]
        # No sum overflows into its neighbour, so one int64 addition serves two channels.
        channel_pairs = sums.view(np.int64)
        channel_pairs.cumsum(0, out=channel_pairs)
        channel_pairs.cumsum(1, out=channel_pairs)
        self._sums = sums
        self._limits = np.array((self.width, self.height) * 2)

    def select_visible_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Return the boxes that contain a pixel of the image."""
        return boxes[(get_box_sizes(self._clip_boxes(boxes)) > 0).all(1)]

    def resize(self, width: int, height: int) -> np.ndarray:
        """Return the whole image with shape (1, 3, `height`, `width`)."""
        left, right = divide_length(self.width, width)
        top, bottom = divide_length(self.height, height)
        row_sums = self._sums.take(bottom, axis=0) - self._sums.take(top, axis=0)
        sums = row_sums.take(right, axis=1) - row_sums.take(left, axis=1)
        areas = np.multiply.outer(bottom - top, right - left, dtype=np.float32)
        return _convert_to_means(sums[None], areas[None])

    def crop_boxes(self, boxes: np.ndarray, size: int) -> np.ndarray:
        """Return the visible part of each box, with shape (boxes, 3, `size`, `size`)."""
        ranges = self._clip_boxes(boxes)
        left, right = (edges[:, None] for edges in divide_ranges(ranges[:, ::2], size))
        top, bottom = (edges[..., None] for edges in divide_ranges(ranges[:, 1::2], size))
        # A row of the table is one pixel, so that each lookup copies all channels at once.
        table = self._sums.reshape(-1, _PADDED_CHANNEL_COUNT)
        top_offsets = top * (self.width + 1)
        bottom_offsets = bottom * (self.width + 1)
        sums = table.take(bottom_offsets + right, axis=0)
        sums -= table.take(bottom_offsets + left, axis=0)
        sums -= table.take(top_offsets + right, axis=0)
        sums += table.take(top_offsets + left, axis=0)
        areas = np.multiply(bottom - top, right - left, dtype=np.float32)
        return _convert_to_means(sums, areas)

    def _clip_boxes(self, boxes: np.ndarray) -> np.ndarray:
        return clip_boxes(boxes, self._limits)


def clip_boxes(boxes: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Convert `boxes` to half-open pixel ranges within `limits`: (width, height, width, height)."""
    return np.minimum(np.maximum(boxes.astype(int) - (1, 1, 0, 0), 0), limits)


def _convert_to_means(sums: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Divide NHWC `sums` by NHW `areas`, and return float32 NCHW."""
    means = sums.transpose(0, 3, 1, 2)[:, :3].astype(np.float32, order="C")
    means /= areas[:, None]
    return means


@functools.lru_cache(maxsize=1024)
def divide_length(length: int, cell_count: int) -> tuple[np.ndarray, np.ndarray]:
    (starts,), (ends,) = divide_ranges(np.array([[0, length]]), cell_count)
    return starts, ends


def divide_ranges(ranges: np.ndarray, cell_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the starts and ends of equal cells in each (start, end), rounded outwards."""
    starts = ranges[:, :1]
    scaled_edges = np.arange(cell_count + 1) * (ranges[:, 1:] - starts) + starts * cell_count
    return scaled_edges[:, :-1] // cell_count, -(-scaled_edges[:, 1:] // cell_count)

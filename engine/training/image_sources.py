"""Copies a split's pixels to the device, either once or for each batch."""

import collections
import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from torch import Tensor

from engine.data.reader import SplitReader
from engine.training.jobs import Job, TrainingJob
from engine.training.process_group import ProcessGroup

_GPU_READER_THREAD_COUNT = 4
# An estimate for each pixel of a batch: twice the activations of MobileNetV2 in fp32 PyTorch.
_TRAINING_BYTES_PER_PIXEL = 3200
_HEADROOM_BYTES = 2**30


class ImageSource:
    """Streams batches. Threads prefetch them, into pinned memory if the device is a GPU."""

    def __init__(self, reader: SplitReader, device: torch.device) -> None:
        self.reader = reader
        self._device = device
        self._copy_stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def load_batches(self, batches: Sequence[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
        """For each tensor of image indices, yield NHWC pixels on the device and their rows."""
        for pixels in self._prefetch_batches(batches):
            yield self._upload_pixels(pixels), torch.arange(len(pixels))

    def _prefetch_batches(self, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        thread_count = _GPU_READER_THREAD_COUNT if self._copy_stream else 1
        pending_reads: collections.deque[Future[Tensor]] = collections.deque()
        with ThreadPoolExecutor(thread_count) as executor:
            for indices in batches:
                pending_reads.append(executor.submit(self._read_pixels, indices))
                if len(pending_reads) > thread_count:
                    yield pending_reads.popleft().result()
            while pending_reads:
                yield pending_reads.popleft().result()

    def _read_pixels(self, indices: Tensor) -> Tensor:
        if self._copy_stream:
            torch.cuda.set_device(self._device)  # else this thread pins memory through GPU 0
        images = self.reader.read_images(indices, pin_memory=bool(self._copy_stream))
        return images.permute(0, 2, 3, 1)

    def _upload_pixels(self, pixels: Tensor) -> Tensor:
        """Copy on another stream, so that the copy overlaps the steps that are queued."""
        if self._copy_stream is None:
            return pixels
        with torch.cuda.stream(self._copy_stream):
            pixels = pixels.to(self._device, non_blocking=True)
        stream = torch.cuda.current_stream(self._device)
        stream.wait_stream(self._copy_stream)
        pixels.record_stream(stream)
        return pixels


class ResidentImageSource(ImageSource):
    """Keeps each image on the device from its first use, so that no step waits for all of them.

    Only the copy stream writes, and each reader waits for it: another job may have queued the
    upload of an image that `_is_loaded` lists.
    """

    def __init__(self, reader: SplitReader, device: torch.device) -> None:
        super().__init__(reader, device)
        with self._select_copy_stream():
            shape = len(reader), *reader.row_shape
            self._pixels = torch.empty(shape, dtype=torch.uint8, device=device)
        self._is_loaded = torch.zeros(len(reader), dtype=torch.bool)

    def load_batches(self, batches: Sequence[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
        missing_indices = [indices[~self._is_loaded[indices]] for indices in batches]
        loaded_pixels = self._prefetch_batches(filter(len, missing_indices))
        for indices, new_indices in zip(batches, missing_indices, strict=True):
            if len(new_indices):
                with self._select_copy_stream():
                    rows = new_indices.to(self._device, non_blocking=True)
                    self._pixels[rows] = next(loaded_pixels).to(self._device, non_blocking=True)
                self._is_loaded[new_indices] = True
            if self._copy_stream:
                torch.cuda.current_stream(self._device).wait_stream(self._copy_stream)
            yield self._pixels, indices

    def _select_copy_stream(self) -> contextlib.AbstractContextManager[object]:
        if self._copy_stream is None:
            return contextlib.nullcontext()
        return torch.cuda.stream(self._copy_stream)


def get_free_gpu_bytes(device: torch.device) -> int:
    """Return the memory that is free once the allocator has released its cache."""
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]


def create_image_source(reader: SplitReader, job: Job, group: ProcessGroup) -> ImageSource:
    """Return a resident source if the split leaves enough GPU memory to train `job`."""
    device = group.device
    # More than one micro-batch means that the job has already run out of memory.
    if device.type == "cuda" and isinstance(job, TrainingJob) and job.micro_batch_count == 1:
        free_bytes = get_free_gpu_bytes(device)
        image_count = job.train_settings.batch_size * (1 + job.train_settings.blends)
        pixel_count = image_count / group.world_size * job.spec.size**2
        training_bytes = _TRAINING_BYTES_PER_PIXEL * pixel_count * max(1, job.spec.width)
        split_bytes = len(reader) * math.prod(reader.row_shape)
        if split_bytes <= free_bytes - training_bytes - _HEADROOM_BYTES:
            return ResidentImageSource(reader, device)
    return ImageSource(reader, device)

"""Selects the images of each training step and evaluation batch, and their augmentation values."""

import math
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from engine.kernels.augmentation import RANDOM_VALUES_PER_IMAGE, restrict_to_pixel_shifts
from engine.kernels.backend import KernelBackend
from engine.models.spec import ModelSpec
from engine.training.image_sources import ImageSource
from engine.training.jobs import TrainingJob, plan_batches
from engine.training.process_group import ProcessGroup
from engine.training.seeds import create_generator


class ImageBatch(NamedTuple):
    images: Tensor
    labels: Tensor


class RawBatch(NamedTuple):
    """A training batch before gathering and augmentation. Only `pixels` is on the device."""

    pixels: Tensor
    """uint8, NHWC: the batch, or its whole split."""
    rows: Tensor
    """The index in `pixels` of each of the batch's images."""
    labels: Tensor
    random_values: Tensor
    """Uniform in -1..1. They determine each image's augmentation."""


StepBatch = RawBatch | ImageBatch


def augment_batch(batch: RawBatch, backend: KernelBackend, is_flip_only: bool) -> ImageBatch:
    """Gather and augment `batch` on the device of its pixels."""
    pixels, rows, labels, random_values = (
        tensor.to(batch.pixels.device, non_blocking=True) for tensor in batch
    )
    return ImageBatch(backend.gather_images(pixels, rows, random_values, is_flip_only), labels)


class TrainingBatches:
    """Gives each step the same global batch for any number of ranks."""

    def __init__(self, source: ImageSource, job: TrainingJob, group: ProcessGroup) -> None:
        self._source = source
        self._job = job
        self._group = group
        self.batch_size, self.steps_per_epoch = plan_batches(job.train_settings, len(source.reader))

    def get_sequence_key(self, backend: KernelBackend) -> Hashable:
        """Return the values that determine `iterate_augmented_epoch`, apart from the step."""
        job = self._job
        order = job.train_settings.seed, job.round_number, self.batch_size
        return (
            order,
            job.train_settings.batch_augmentation,
            job.spec.size,
            job.channel_count,
            type(backend).__name__,
        )

    def iterate_augmented_epoch(
        self, first_step: int, backend: KernelBackend
    ) -> Iterator[ImageBatch]:
        is_flip_only = self._job.train_settings.batch_augmentation == "flip"
        for batch in self.iterate_epoch(first_step):
            yield augment_batch(batch, backend, is_flip_only)

    def iterate_epoch(self, first_step: int) -> Iterator[RawBatch]:
        """Yield this rank's part of each batch from `first_step` to the end of its epoch."""
        seed_parts = self._job.train_settings.seed, self._job.round_number
        epoch, first_batch_index = divmod(first_step, self.steps_per_epoch)
        reader = self._source.reader
        shuffle_generator = create_generator(*seed_parts, "order", epoch)
        permutation = torch.randperm(len(reader), generator=shuffle_generator)
        global_batches = permutation.split(self.batch_size)
        local_batches = [
            self._group.select_local_rows(indices)
            for indices in global_batches[first_batch_index : self.steps_per_epoch]
        ]
        loaded_batches = zip(local_batches, self._source.load_batches(local_batches), strict=True)
        for batch_index, (indices, (pixels, rows)) in enumerate(loaded_batches, first_batch_index):
            generator = create_generator(*seed_parts, "augment", epoch, batch_index)
            random_values = _generate_augmentation_values(self.batch_size, generator)
            if self._job.train_settings.batch_augmentation == "shift":
                random_values = restrict_to_pixel_shifts(random_values, self._job.spec.size)
            yield RawBatch(
                pixels[..., : self._job.channel_count],
                rows,
                reader.labels[indices],
                self._group.select_local_rows(random_values),
            )


def iterate_evaluation_batches(
    source: ImageSource, batch_size: int, channel_count: int, group: ProcessGroup
) -> Iterator[tuple[Tensor, ImageBatch]]:
    """Yield this rank's batches, each with the consecutive indices of its images.

    Each image goes to exactly one rank. Empty batches give all ranks the same number of batches.
    """
    reader = source.reader
    batch_count = math.ceil(len(reader) / batch_size)
    # Ranks get whole batches, because an image's measures may depend on the rest of its batch.
    batches = list(torch.arange(len(reader)).tensor_split(batch_count))
    batches += [torch.arange(0)] * (-batch_count % group.world_size)
    local_batches = batches[group.rank :: group.world_size]
    loaded_batches = source.load_batches(local_batches)
    for indices, (pixels, rows) in zip(local_batches, loaded_batches, strict=True):
        images = pixels[rows.to(group.device, non_blocking=True)].permute(0, 3, 1, 2)
        labels = reader.labels[indices].to(group.device, non_blocking=True)
        yield indices, ImageBatch(images[:, :channel_count].float(), labels)


def create_random_batch(spec: ModelSpec, batch_size: int, device: torch.device) -> RawBatch:
    """Return a batch of noise for `spec`, which is the same on every call."""
    generator = create_generator("noise")
    shape = batch_size, spec.size, spec.size, spec.channel_count
    pixels = torch.randint(256, shape, dtype=torch.uint8, generator=generator).to(device)
    rows = torch.arange(batch_size)
    random_values = _generate_augmentation_values(batch_size, generator)
    return RawBatch(pixels, rows, rows % spec.classes, random_values)


def _generate_augmentation_values(image_count: int, generator: torch.Generator) -> Tensor:
    return torch.rand(image_count, RANDOM_VALUES_PER_IMAGE, generator=generator) * 2 - 1

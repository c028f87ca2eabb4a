"""Decodes, detects, aligns and adds depth, for the photos of several requests at once."""

import contextlib
import itertools
import operator
from collections.abc import Sequence
from dataclasses import fields

import numpy as np
import torch
import torchvision
from torch import Tensor

from engine.data.gpu.depth import estimate_facemesh_depth, estimate_prnet_depth
from engine.data.gpu.detection import BatchMtcnn
from engine.data.gpu.protocol import CropReply, CropRequest
from engine.data.gpu.resampling import ImageBatch
from engine.data.onnx_interpreter import TorchNetwork
from engine.data.store import Preprocessing
from engine.pipeline.crop_region import CropRegion
from engine.pipeline.crops import CROP_MARGIN
from engine.pipeline.face_detection import FIRST_SCALE, select_certain_subject
from engine.pipeline.model_names import DEPTH_FILES
from engine.pipeline.networks import ModelReader

_DEPTH_ESTIMATORS = {"facemesh": estimate_facemesh_depth, "prnet": estimate_prnet_depth}
_get_region_fields = operator.attrgetter(*(field.name for field in fields(CropRegion)))


class BatchCropper:
    def __init__(
        self, preprocessing: Preprocessing, read_model: ModelReader, device: torch.device
    ) -> None:
        self._preprocessing = preprocessing
        self._device = device
        self._detector = BatchMtcnn(read_model, device)
        depth_file = DEPTH_FILES.get(preprocessing.depth)
        self._depth_network = TorchNetwork(read_model(depth_file), device) if depth_file else None

    def crop_faces(self, requests: Sequence[CropRequest]) -> list[CropReply]:
        """Return a reply for each of `requests`."""
        # With TF32, which is cuDNN's default, the boxes would differ from the CPU's.
        full_precision = torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False)
        with torch.inference_mode(), full_precision:
            subjects = self._detect_subjects(requests)
            images = list(map(self._load_images, requests, subjects))
            subjects = [
                {} if request_images is None else request_subjects
                for request_subjects, request_images in zip(subjects, images, strict=True)
            ]
            pixels = self._crop_regions(
                [image for request_images in images for image in request_images or ()],
                [region for request_subjects in subjects for region in request_subjects.values()],
            )
        request_pixels = np.split(pixels, list(itertools.accumulate(map(len, subjects)))[:-1])
        return [
            CropReply(
                np.array(request_images is not None),
                np.array(list(regions), int),
                np.array(list(map(_get_region_fields, regions.values()))),
                crops,
            )
            for request_images, regions, crops in zip(images, subjects, request_pixels, strict=True)
        ]

    def _detect_subjects(self, requests: Sequence[CropRequest]) -> list[dict[int, CropRegion]]:
        """Return each request's certain subjects, by image index."""
        detections = self._detector.detect_faces(
            torch.cat([self._upload(request.thumbnails) for request in requests]),
            np.concatenate([request.thumbnail_sizes for request in requests]),
            FIRST_SCALE.min_face_size,
        )
        batch_indices = itertools.count()
        subjects: list[dict[int, CropRegion]] = []
        for request in requests:
            subjects.append({})
            for index, (width, height) in enumerate(request.image_sizes.tolist()):
                faces = detections.get(next(batch_indices))
                if faces and (subject := select_certain_subject(faces, (width, height))):
                    subjects[-1][index] = subject.region
        return subjects

    def _load_images(
        self, request: CropRequest, subjects: dict[int, CropRegion]
    ) -> list[Tensor] | None:
        """Return the images that have a subject as CHW, or None if they cannot be decoded."""
        lengths = np.diff(request.content_ends, prepend=0).tolist()
        shapes = [(3, *request.image_sizes[index, ::-1].tolist()) for index in subjects]
        if not (request.is_encoded and subjects):
            contents = self._upload(request.contents).split(lengths)
            return [
                contents[index].view(height, width, 3).permute(2, 0, 1)
                for index, (_, height, width) in zip(subjects, shapes, strict=True)
            ]
        files = torch.from_numpy(request.contents).split(lengths)
        # A CUDA error that is caught here recurs in the next operation, which ends the server.
        # torchvision 0.29 deprecates its decoders, so a later release may lack them.
        with contextlib.suppress(RuntimeError, AttributeError):
            images = torchvision.io.decode_jpeg(
                [files[index] for index in subjects],
                torchvision.io.ImageReadMode.RGB,
                device=self._device,
            )
            if [image.shape for image in images] == shapes:
                return list(images)
        return None

    def _crop_regions(self, images: list[Tensor], regions: list[CropRegion]) -> np.ndarray:
        if not images:
            return np.zeros((0, *self._preprocessing.row_shape), np.uint8)
        batch = ImageBatch(images)
        size = self._preprocessing.size
        crops = batch.crop_regions([region.scale_by(CROP_MARGIN) for region in regions], size)
        if self._depth_network:
            estimate_depth = _DEPTH_ESTIMATORS[self._preprocessing.depth]
            depth_maps = estimate_depth(self._depth_network, batch, regions, size)
            crops = torch.cat([crops, depth_maps[:, None]], 1)
        return crops.permute(0, 2, 3, 1).contiguous().cpu().numpy()

    def _upload(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)

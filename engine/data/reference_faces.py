"""The faces from which an export gets its gallery, its threshold and its measured rates.

Their templates depend on no trained model, so they are cached beside the dataset. A run fills that
cache in the background with `python -m engine.data.reference_faces`, which makes exporting quick.
"""

import contextlib
import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from engine.common.digests import compute_short_digest
from engine.common.errors import UserError
from engine.common.files import write_atomically
from engine.common.processes import set_lowest_priority
from engine.common.tensor_files import dump_arrays, load_arrays
from engine.data.crop_reader import CropReader
from engine.data.pipeline_models import create_crop_pipeline
from engine.data.reference_request import ReferenceRequest
from engine.data.store import DatasetStore, Split
from engine.data.stranger_index import NAME_IDS_KEY, compute_name_ids
from engine.data.strangers import StrangerPhoto, select_strangers
from engine.data.verifier_files import fetch_verifier
from engine.pipeline.crops import FaceCrop
from engine.pipeline.networks import Network, load_onnx_network
from engine.pipeline.parallel import map_batches
from engine.pipeline.verifier import TEMPLATE_SIZE, compute_templates

MAX_PHOTOS_PER_CENTROID = 20
# The detector's result varies slightly between CPUs and releases, and so do the pixels of a crop.
_MAX_MEAN_PIXEL_DIFFERENCE = 8

type _Arrays = dict[str, np.ndarray]


class StrangerFaces(NamedTuple):
    files: list[Path]
    person_ids: np.ndarray
    crops: np.ndarray
    templates: np.ndarray
    """Zeros if there is no verifier."""


class ReferenceFaces:
    """Its training split is the sample from which the centroids are computed."""

    def __init__(self, request: ReferenceRequest, verifier: Network | None) -> None:
        """Raise `CorruptedFileError` if the prepared data is missing."""
        self._request = request
        self._verifier = verifier
        self._store = DatasetStore(request.store_path)
        self._dataset = self._store.read_dataset(request.dataset_id)

    def get_labels(self, split: Split) -> np.ndarray:
        return np.array(self._dataset.splits[split].label)[self._select_indices(split)]

    def map_crops[Result](
        self, split: Split, function: Callable[[np.ndarray], Iterable[Result]]
    ) -> Iterator[Result]:
        """Apply `function` to batches of the split's uint8 NHWC crops, on all cores."""
        reader = CropReader(self._store, self._dataset, split)
        return map_batches(
            lambda indices: function(reader.read_pixels(indices)), self._select_indices(split)
        )

    def load_templates(self, split: Split) -> np.ndarray:
        """Return the verifier's template of each of the split's photos."""
        return self._load_cached(split, "", lambda: self._compute_templates(split))["templates"]

    def load_strangers(self) -> StrangerFaces:
        """Return the selected strangers' photos that have a face."""
        request = self._request
        photos = select_strangers(request.data, self._dataset, request.stranger_rate)
        key = repr([(photo.person, photo.file.name, photo.file_signature) for photo in photos])
        name = "stranger-templates" if self._verifier else "strangers"
        compute = functools.partial(self._compute_strangers, photos)
        arrays = self._load_cached(name, key, compute) if photos else compute()
        photos = [photos[index] for index in arrays["indices"]]
        # People are numbered in the order of their digests, so that any subset is a random one.
        digests = [compute_short_digest(photo.person) for photo in photos]
        person_ids = np.unique(digests, return_inverse=True)[1]
        files = [photo.file for photo in photos]
        return StrangerFaces(files, person_ids, arrays["crops"], arrays["templates"])

    def _select_indices(self, split: Split) -> list[int]:
        labels = self._dataset.splits[split].label
        limit = MAX_PHOTOS_PER_CENTROID if split == "train" else None
        # Within a label, samples are sorted by pixel digest, so the first ones are a random sample.
        groups = itertools.groupby(range(len(labels)), labels.__getitem__)
        return [index for _, group in groups for index in itertools.islice(group, limit)]

    def _compute_templates(self, split: Split) -> _Arrays:
        verifier = self._verifier
        assert verifier
        preprocessing = self._dataset.preprocessing.model_copy(update={"depth": "none"})
        photo_pipeline = create_crop_pipeline(preprocessing, b"")
        crop_pipeline = create_crop_pipeline(
            preprocessing.model_copy(update={"detect": "none", "aligned": False}), b""
        )
        reader = CropReader(self._store, self._dataset, split)
        source = self._request.data.path
        root = source.parent if source.is_file() else source
        paths = self._dataset.splits[split].path

        def compute_batch(indices: Sequence[int]) -> np.ndarray:
            results = photo_pipeline.extract_faces([root / paths[index] for index in indices])
            crops: list[FaceCrop] = []
            for pixels, result in zip(reader.read_pixels(indices)[..., :3], results, strict=True):
                if not (isinstance(result, list) and _is_same_crop(result[0].pixels, pixels)):
                    # The photo has been moved, deleted or replaced since it was prepared.
                    [result] = crop_pipeline.extract_faces([pixels])
                    assert isinstance(result, list)
                crops.append(result[0])
            return compute_templates(verifier, photo_pipeline, crops)

        return {
            "templates": np.array(list(map_batches(compute_batch, self._select_indices(split))))
        }

    def _compute_strangers(self, photos: Sequence[StrangerPhoto]) -> _Arrays:
        files = [photo.file for photo in photos]
        preprocessing = self._dataset.preprocessing
        crops = np.zeros((len(files), *preprocessing.row_shape), np.uint8)
        templates = np.zeros((len(files), TEMPLATE_SIZE), np.float32)
        depth_model_file = self._request.depth_model_file
        depth_model = depth_model_file.read_bytes() if depth_model_file else b""
        pipeline = create_crop_pipeline(preprocessing, depth_model) if files else None

        def store_batch(indices: Sequence[int]) -> list[int]:
            assert pipeline
            results = zip(indices, pipeline.extract_faces([files[i] for i in indices]), strict=True)
            faces = {index: result[0] for index, result in results if isinstance(result, list)}
            for index, face in faces.items():
                crops[index] = face.pixels
            if self._verifier:
                templates[list(faces)] = compute_templates(
                    self._verifier, pipeline, [*faces.values()]
                )
            return list(faces)

        indices = np.fromiter(map_batches(store_batch, range(len(files))), np.int64)
        return {
            "indices": indices,
            "crops": crops[indices],
            "templates": templates[indices],
            NAME_IDS_KEY: compute_name_ids([photos[index] for index in indices.tolist()]),
        }

    def _load_cached(self, name: str, key: str, compute: Callable[[], _Arrays]) -> _Arrays:
        """Return the arrays that were stored with `key`, or else compute and store them."""
        file = self._store.get_reference_file(self._request.dataset_id, name)
        key_array = np.frombuffer(compute_short_digest(ascii(key)).encode(), np.uint8)
        with contextlib.suppress(FileNotFoundError, UserError):
            arrays = load_arrays(file.read_bytes(), file)
            if np.array_equal(arrays["key"], key_array):
                return arrays
        arrays = compute()
        with contextlib.suppress(OSError):  # a full or read-only disk only costs time
            write_atomically(file, dump_arrays(arrays | {"key": key_array}))
        return arrays


def _is_same_crop(first: np.ndarray, second: np.ndarray) -> bool:
    return bool(np.abs(first.astype(np.int16) - second).mean() <= _MAX_MEAN_PIXEL_DIFFERENCE)


def main() -> None:
    set_lowest_priority()
    request = ReferenceRequest.model_validate_json(sys.argv[1])
    try:
        faces = ReferenceFaces(request, load_onnx_network(fetch_verifier(request.verifier)))
        faces.load_templates("train")
        faces.load_templates("test")
        faces.load_strangers()
    except UserError as error:
        sys.exit(f"The verifier's templates are left to the export. {error}")


if __name__ == "__main__":
    main()

"""Converts the official PRNet checkpoint, which the operator supplies, to one safetensors file."""

from pathlib import Path

import numpy as np
import platformdirs
import safetensors.numpy

from engine.common.digests import compute_short_digest
from engine.common.errors import UserError
from engine.common.file_types import is_directory, is_file
from engine.common.files import create_private_directory, write_atomically
from engine.data.depth.tensorflow_checkpoint import read_index, read_tensor
from engine.pipeline.depth.prnet import POSITION_MAP_SIZE

FACE_MASK_KEY = "face"
_CHECKPOINT_NAME = "256_256_resfcn256_weight"
_VARIABLE_SCOPE = "resfcn256/"
_TENSOR_COUNT = 245


def convert_prnet_checkpoint(prnet_path: Path | None) -> Path:
    """Convert the checkpoint at `prnet_path`, and return the resulting file in the user's cache."""
    if prnet_path is None:
        raise UserError(
            'data.depth = "prnet" needs data.prnet: your copy of PRNet, or any directory with '
            f"{_CHECKPOINT_NAME}.index, its .data file and face_ind.txt."
        )
    try:
        directory = prnet_path if is_directory(prnet_path) else prnet_path.parent
        index_file = _find_file(directory, f"{_CHECKPOINT_NAME}.index", "net-data")
        data_file = _find_file(directory, f"{_CHECKPOINT_NAME}.data-00000-of-00001", "net-data")
        face_indices_file = _find_file(directory, "face_ind.txt", "uv-data")
        tensors = _read_weights(index_file, data_file)
        tensors[FACE_MASK_KEY] = _read_face_mask(face_indices_file)
    except (OSError, ValueError, LookupError) as error:
        raise UserError(f"Cannot read the PRNet checkpoint at {prnet_path}: {error}.") from None
    content = safetensors.numpy.save(tensors)
    cache_directory = create_private_directory(platformdirs.user_cache_path("labtui"))
    weights_file = cache_directory / f"prnet-{compute_short_digest(content)}.safetensors"
    write_atomically(weights_file, content)
    return weights_file


def _read_weights(index_file: Path, data_file: Path) -> dict[str, np.ndarray]:
    """Read the network's tensors, without the optimizer's state."""
    tensors = {
        name.removeprefix(_VARIABLE_SCOPE): read_tensor(data_file, entry)
        for name, entry in read_index(index_file).items()
        if name.startswith(_VARIABLE_SCOPE) and "Adam" not in name
    }
    if len(tensors) != _TENSOR_COUNT:
        raise ValueError(f"it has {len(tensors)} network tensors instead of {_TENSOR_COUNT}")
    if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
        raise ValueError("its weights are not all finite")
    return tensors


def _read_face_mask(face_indices_file: Path) -> np.ndarray:
    mask = np.isin(np.arange(POSITION_MAP_SIZE**2), np.loadtxt(face_indices_file))
    return mask.reshape(POSITION_MAP_SIZE, POSITION_MAP_SIZE)


def _find_file(directory: Path, name: str, subdirectory_name: str) -> Path:
    """Find `name` in `directory`, or in the `Data/subdirectory_name` of PRNet's repository.

    `directory` can be the repository's root, its `Data` directory, or a subdirectory of that.
    """
    search_paths = (
        directory,
        directory / subdirectory_name,
        directory / "Data" / subdirectory_name,
        directory / ".." / subdirectory_name,
    )
    for search_path in search_paths:
        if is_file(search_path / name):
            return search_path / name
    raise UserError(
        f"data.prnet: there is no {name} in {directory} or in its {subdirectory_name} directory."
    )

"""Expands the paths of a command line into a list of photos."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from .depth.depth_files import select_depth_files, select_modality_directories
from .errors import InputError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".png", ".bmp", ".gif", ".tif", ".tiff"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".webp", ".avif", ".heic", ".heif"),
)
IMAGE_SUFFIX_PATTERN = "|".join(map(re.escape, IMAGE_SUFFIXES))


def list_photos(paths: Iterable[Path]) -> list[Path]:
    """Replace each directory by its photos, at any depth and in order of their paths.

    Raise `InputError` for a missing path, and for a directory with no photo.
    """
    photos = []
    for path in paths:
        if path.is_dir():
            directory_photos = sorted(_walk_photos(path))
            if not directory_photos:
                raise InputError(f"There are no photos in {path}.")
            photos += directory_photos
        elif path.is_file():
            photos.append(path)
        else:
            raise InputError(f"{path} is missing.")
    return photos


def _walk_photos(root: Path) -> Iterator[Path]:
    """Skip hidden files and depth maps, and enter each linked directory once."""

    def raise_error(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.")

    visited_directories = set()
    for directory, directory_names, file_names in os.walk(root, True, raise_error, True):
        real_path = os.path.realpath(directory)
        if real_path in visited_directories:
            directory_names.clear()
            continue
        visited_directories.add(real_path)
        image_names = {
            name for name in _omit_hidden(file_names) if name.lower().endswith(IMAGE_SUFFIXES)
        }
        excluded_names = select_modality_directories(directory_names, bool(image_names))
        directory_names[:] = sorted(_omit_hidden(directory_names) - excluded_names)
        photo_names = image_names - select_depth_files(image_names, expects_depth_files=False)
        yield from filter(Path.is_file, (Path(directory, name) for name in photo_names))


def _omit_hidden(names: Iterable[str]) -> set[str]:
    return {name for name in names if not name.startswith(".")}

"""The names of RGB-D files: which entries hold depth maps, and which map belongs to an image."""

import re
import stat
from collections.abc import Collection, Iterator
from pathlib import Path

from ..file_modes import read_file_mode

_COLOUR_WORD = re.compile(r"(?<![a-z])(rgb|colou?r)(?![a-z])", re.IGNORECASE)
_DEPTH_WORD = re.compile(r"(?<![a-z])depth(?![a-z])", re.IGNORECASE)
_CERTAIN_DEPTH_STEM = re.compile(r"\.depth$", re.IGNORECASE)
_LIKELY_DEPTH_STEM = re.compile(r"^depth(?![a-z])|(?<![a-z])depth[^a-z]*$", re.IGNORECASE)
_COLOUR_DIRECTORY = re.compile(
    r"(rgb|colou?r)([ _-]?(images?|imgs?|frames?))?|images?|imgs?|photos?", re.IGNORECASE
)
_DEPTH_DIRECTORY = re.compile(
    r"(depths?|disparity)([ _-]?(maps?|images?|imgs?|frames?|png|bmp))?", re.IGNORECASE
)
_OTHER_MODALITY_DIRECTORY = re.compile(r"n?ir|infrared|thermal|masks?|normals?", re.IGNORECASE)
# In order of precedence.
_SUFFIX_GROUPS = (
    (".png", ".npy"),
    (".PNG", ".NPY"),
    (".tif", ".tiff", ".pgm", ".bmp", ".jpg", ".jpeg"),
)
_DEPTH_SUFFIXES = tuple(suffix for suffixes in _SUFFIX_GROUPS for suffix in suffixes)
_MAX_COLOUR_DIRECTORY_DISTANCE = 5


def find_depth_file(image_file: Path) -> Path | None:
    """Return the depth file of `image_file`. Raise `OSError` if its existence is unknown."""
    depth_stems = _list_depth_stems(image_file.stem)
    if depth_file := _find_file(image_file.parent, depth_stems):
        return depth_file
    for directory in _list_depth_directories(image_file.absolute().parent):
        is_directory = stat.S_ISDIR(read_file_mode(directory))
        if is_directory and (depth_file := _find_file(directory, [image_file.stem, *depth_stems])):
            return depth_file
    return None


def select_depth_files(file_names: Collection[str], expects_depth_files: bool) -> set[str]:
    """Return the depth maps among the `file_names` of one directory.

    Without `expects_depth_files`, ocean_depth.png is a map only beside ocean.jpg or ocean_rgb.png.
    """
    candidates = {
        name
        for name in filter(_DEPTH_WORD.search, file_names)
        if name.lower().endswith(_DEPTH_SUFFIXES)
    }
    if not candidates:
        return candidates
    image_stems = (Path(name).stem for name in file_names if name not in candidates)
    paired_stems = {stem for image_stem in image_stems for stem in _list_depth_stems(image_stem)}
    pattern = _LIKELY_DEPTH_STEM if expects_depth_files else _CERTAIN_DEPTH_STEM
    return {
        name
        for name in candidates
        if Path(name).stem in paired_stems or pattern.search(Path(name).stem)
    }


def select_modality_directories(
    directory_names: Collection[str], expects_depth_files: bool
) -> set[str]:
    """Return those of the sibling `directory_names` that hold depth maps, infrared or masks.

    Without `expects_depth_files`, a directory named "depth" is a class unless it is beside "rgb".
    """
    has_colour_directory = any(map(_COLOUR_DIRECTORY.fullmatch, directory_names))
    return {
        name
        for name in directory_names
        if ((has_colour_directory or expects_depth_files) and _DEPTH_DIRECTORY.fullmatch(name))
        or (has_colour_directory and _OTHER_MODALITY_DIRECTORY.fullmatch(name))
    }


def remove_colour_word(file_name: str) -> str:
    """Return Ada_01.png for Ada_01_rgb.png or rgb_Ada_01.png."""
    return re.sub(
        r"^(rgb|colou?r)[._-](?=.*\d)|(?<=\d)[._-](rgb|colou?r)(?=\.\w+$)",
        "",
        file_name,
        flags=re.IGNORECASE,
    )


def _list_depth_stems(image_stem: str) -> list[str]:
    stems = [f"{image_stem}{separator}depth" for separator in "._-"]
    if _COLOUR_WORD.search(image_stem):
        stems += (_COLOUR_WORD.sub(word, image_stem) for word in ("depth", "Depth", "DEPTH"))
    return stems


def _find_file(directory: Path, stems: list[str]) -> Path | None:
    files = (
        directory / f"{stem}{suffix}"
        for suffixes in _SUFFIX_GROUPS
        for stem in stems
        for suffix in suffixes
    )
    return next((file for file in files if stat.S_ISREG(read_file_mode(file))), None)


def _list_depth_directories(image_directory: Path) -> Iterator[Path]:
    """Yield the counterparts of `image_directory` under depth/ for rgb/, then its own depth/."""
    for ancestor in (image_directory, *image_directory.parents)[:_MAX_COLOUR_DIRECTORY_DISTANCE]:
        if _COLOUR_DIRECTORY.fullmatch(ancestor.name):
            sibling_names = (path.name for path in ancestor.parent.iterdir())
            for name in sorted(filter(_DEPTH_DIRECTORY.fullmatch, sibling_names)):
                directory = ancestor.parent / name / image_directory.relative_to(ancestor)
                yield from (directory, directory / "DepthBMP")  # the latter in KinectFaceDB
    yield from (image_directory / "depth", image_directory / "Depth")

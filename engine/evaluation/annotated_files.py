"""Writes copies of photos with the boxes and names of their faces."""

import io
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from engine.common.errors import UserError
from engine.common.files import create_private_directory, write_atomically
from engine.evaluation.annotation import draw_faces
from engine.pipeline.crops import FaceCrop
from engine.pipeline.recognizer import Prediction

type _Faces = list[tuple[Prediction, FaceCrop | None]]


def write_annotated_photos(
    photos: Sequence[Path], results: Iterable[_Faces], output_directory: Path
) -> Iterator[_Faces]:
    """Pass `results` through, and write a JPEG file for each of `photos` that has a face.

    The files mirror the photos' common directory. None replaces an existing file.
    """
    if os.path.lexists(output_directory) and not output_directory.is_dir():
        raise UserError(f"{output_directory} is a file. --annotate needs a directory.")
    absolute_photos = [Path(os.path.normpath(photo.absolute())) for photo in photos]
    common_directory = os.path.commonpath([photo.parent for photo in absolute_photos])
    for photo, faces in zip(absolute_photos, results, strict=True):
        crop = faces[0][1]
        if crop:
            create_private_directory(output_directory)
            file = _find_unused_path(output_directory / photo.relative_to(common_directory))
            create_private_directory(file.parent)
            write_atomically(file, _render_photo(crop, faces), durable=False)
        yield faces


def _render_photo(crop: FaceCrop, faces: _Faces) -> bytes:
    image = crop.image.rgb_image
    scale = image.width / crop.image.full_size[0]  # a large photo is decoded at a smaller size
    predictions = [
        replace(prediction, box=tuple(round(scale * edge) for edge in prediction.box))  # type: ignore[arg-type]
        for prediction, _ in faces
        if prediction.box
    ]
    buffer = io.BytesIO()
    draw_faces(image, predictions).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def _find_unused_path(path: Path) -> Path:
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    candidates = (path.with_name(f"{path.stem}{suffix}.jpg") for suffix in suffixes)
    return next(candidate for candidate in candidates if not os.path.lexists(candidate))

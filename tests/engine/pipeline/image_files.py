"""Writes image files and crops them, for the tests of the crop pipeline."""

from PIL import ExifTags, Image

from engine.data.pipeline_models import create_crop_pipeline
from engine.data.store import Preprocessing

# The transposition of the upright image that a camera stores for each EXIF orientation.
STORED_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def save_with_orientation(image, path, orientation, **options):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image.transpose(STORED_TRANSPOSITIONS[orientation]).save(path, exif=exif, **options)


def save_images(directory, images):
    """Save `images` as lossless files in `directory`, and return their paths."""
    paths = [directory / f"{index}.bmp" for index in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        image.save(path)
    return paths


def extract_crops(paths, detect="mtcnn", depth="none", depth_model=b"", version=2):
    preprocessing = Preprocessing(version=version, size=64, detect=detect, depth=depth)
    results = create_crop_pipeline(preprocessing, depth_model).extract_faces(paths)
    return [crops[0] if isinstance(crops, list) else crops for crops in results]

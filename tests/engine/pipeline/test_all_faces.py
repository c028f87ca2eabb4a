import numpy as np
import pytest
from PIL import Image

from engine.data.pipeline_models import create_crop_pipeline
from engine.data.store import Preprocessing


def create_pipeline(detect):
    return create_crop_pipeline(Preprocessing(version=2, size=32, detect=detect, depth="none"))


def test_small_faces_follow_subject_with_boxes_in_full_size_photo(portrait):
    photo = Image.new("RGB", (2100, 420), "grey")  # which is decoded at half of this size
    photo.paste(portrait.resize((358, 420)), (870, 0))
    for left in (100, 1700):
        photo.paste(portrait.reduce(3), (left, 100))
    pipeline = create_pipeline("mtcnn")
    ((subject,),) = pipeline.extract_faces([photo])
    (crops,) = pipeline.extract_faces([photo], all_faces=True)
    np.testing.assert_array_equal(crops[0].pixels, subject.pixels)
    centres = [(crop.box[0] + crop.box[2]) / 2 for crop in crops]
    assert centres == pytest.approx([1055, 1788, 188], abs=10)


def test_landmarks_without_detector_are_near_detected_ones(portrait):
    ((face,),) = create_pipeline("mtcnn").extract_faces([portrait.reduce(2)])
    image = face.region.scale_by(1.25).crop_image(face.image.rgb_image, 150)
    ((detected_crop,),) = create_pipeline("mtcnn").extract_faces([image])
    pipeline = create_pipeline("none")
    ((crop,),) = pipeline.extract_faces([image])
    assert crop.box is crop.landmarks is None
    np.testing.assert_allclose(pipeline.get_landmarks(crop), detected_crop.landmarks, atol=6)

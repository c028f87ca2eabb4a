import numpy as np
import pytest

from engine.data.crop_hash import compute_crop_hash
from engine.data.perceptual_hash import find_duplicate_groups, parse_hashes
from tests.engine.pipeline.image_files import extract_crops

HASH_BIT_COUNT = 13 * 64


def test_near_duplicates_are_grouped_among_thousands_of_hashes():
    generator = np.random.default_rng(0)
    original_bits = generator.random((5000, HASH_BIT_COUNT)) < 0.5
    duplicate_bits = original_bits[:200] ^ (generator.random((200, HASH_BIT_COUNT)) < 0.07)
    hashes = np.packbits(np.concatenate([original_bits, duplicate_bits]), 1).view(np.uint64)
    group_ids = find_duplicate_groups(hashes, label_ids=np.zeros(len(hashes)))
    assert group_ids.tolist() == [*range(5000), *range(200)]


@pytest.mark.integration
@pytest.mark.parametrize(
    ("pattern", "detect"), [("exif_orientation/*.jpg", "none"), ("pillow/hopper*", "mtcnn")]
)
def test_real_reencoded_copies_form_one_group(real_data_directory, pattern, detect):
    paths = sorted((real_data_directory / "photo-forms").glob(pattern))
    hashes = parse_hashes(compute_crop_hash(crop) for crop in extract_crops(paths, detect=detect))
    assert len(hashes) > 1
    assert set(find_duplicate_groups(hashes, label_ids=np.zeros(len(hashes)))) == {0}

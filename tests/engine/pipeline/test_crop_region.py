import numpy as np

from engine.pipeline.crop_region import CropRegion


def test_region_gives_same_crop_from_downscaled_image(portrait):
    region = CropRegion(x=0.5, y=0.4, side=0.4, angle=0.3)
    expected = np.asarray(region.crop_image(portrait, 32), float)
    actual = np.asarray(region.crop_image(portrait.reduce(2), 32), float)
    assert abs(actual - expected).mean() < 2

import pytest
import torch
from PIL import Image

from tests.support.gpu import NEEDS_GPU


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def write_photos(portrait):
    """A function that writes different JPEG files of one face, in many sizes and proportions."""

    def write_files(directory, photo_count):
        directory.mkdir(parents=True, exist_ok=True)
        files = [directory / f"{index}.jpg" for index in range(photo_count)]
        for index, file in enumerate(files):
            image = portrait.crop((30 + index * 7 % 60, 0, 490 - index * 11 % 50, 400 + index * 3))
            image = image.rotate(index % 9 - 4, Image.Resampling.BILINEAR).reduce(1 + index % 3)
            image.convert("L" if index % 8 == 7 else "RGB").save(file, quality=92)
        return files

    return write_files

import pytest

from engine.pipeline.errors import InputError
from engine.pipeline.photo_lists import list_photos


def test_directory_gives_its_photos_once(tmp_path):
    photo_names = ["a/1.JPG", "a/b/2.heic", "c.png"]
    for name in [*photo_names, "notes.txt", "c.depth.png", "._c.png", ".trash/3.jpg"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/cycle").symlink_to(tmp_path)
    expected = [tmp_path / name for name in [*photo_names, "notes.txt"]]
    assert list_photos([tmp_path, tmp_path / "notes.txt"]) == expected


@pytest.mark.parametrize(("name", "message"), [(".", "no photos"), ("absent.jpg", "missing")])
def test_path_without_a_photo_is_rejected(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        list_photos([tmp_path / name])


@pytest.mark.parametrize(
    ("photo_name", "depth_name"),
    [
        ("rgb/1.png", "depth/1.png"),
        ("1.png", "depth/1.png"),
        ("color_1.jpg", "depth_1.png"),
        ("1.jpg", "1-depth.tiff"),
    ],
)
def test_depth_maps_are_not_listed(tmp_path, photo_name, depth_name):
    for name in (photo_name, depth_name):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list_photos([tmp_path]) == [tmp_path / photo_name]

from collections import Counter
from types import SimpleNamespace

import pytest

from engine.common.errors import UserError
from engine.data.strangers import select_strangers
from engine.settings.schema import DataSettings

AMBIGUOUS_PATHS = [
    *("Ada King/garden/1.jpg", "Ada King/party/1.jpg"),
    *("Bo/beach/1.jpg", "Bo/office/1.jpg"),
]


def create_files(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def count_photos(left_out=(), version=3, **values):
    dataset = SimpleNamespace(
        labels=["Ada King"],
        warnings=SimpleNamespace(left_out=left_out),
        preprocessing=SimpleNamespace(version=version),
    )
    return Counter(
        photo.person for photo in select_strangers(DataSettings(**values), dataset, 0.01)
    )


def test_left_out_people_are_strangers_only_in_a_set_of_faces(tmp_path):
    create_files(tmp_path, ["Ada King/1.jpg", "Bo/1.jpg", "Bo/2.jpg"])
    assert count_photos(["Bo"], path=tmp_path) == {"bo": 2}
    assert not count_photos(["Bo"], path=tmp_path, faces=False)


def test_known_people_are_excluded_and_large_classes_are_limited(tmp_path):
    create_files(tmp_path, ["ada_king/1.jpg", "Bo/1.jpg", *(f"Cy/{n}.jpg" for n in range(80))])
    assert count_photos(strangers=tmp_path) == {"bo": 1, "cy": 50}


def test_left_out_people_of_earlier_version_are_top_directories(tmp_path):
    create_files(tmp_path, AMBIGUOUS_PATHS)
    assert count_photos(["Bo"], version=2, path=tmp_path) == {"bo": 2}


def test_source_that_became_ambiguous_gives_no_left_out_people(tmp_path):
    create_files(tmp_path, AMBIGUOUS_PATHS)
    assert not count_photos(["Bo"], path=tmp_path)


def test_known_person_is_excluded_at_any_level_of_ambiguous_layout(tmp_path):
    create_files(tmp_path, [*AMBIGUOUS_PATHS, "Bo/ada-king/1.jpg"])
    assert count_photos(strangers=tmp_path) == {"bo/beach": 1, "bo/office": 1}


def test_directory_that_contains_training_photos_is_rejected(tmp_path):
    create_files(tmp_path, ["photos/Ada_King_1.jpg", "Bo/1.jpg"])
    with pytest.raises(UserError, match=r"contains data\.path"):
        count_photos(path=tmp_path / "photos", strangers=tmp_path)


def test_each_unlabelled_photo_is_its_own_person(tmp_path):
    create_files(tmp_path, [f"IMG_{number}.jpg" for number in range(5)])
    assert list(count_photos(strangers=tmp_path).values()) == [1] * 5


@pytest.mark.parametrize(
    ("name", "message"), [("photos/others", "inside"), ("absent", "no photos")]
)
def test_unusable_directory_is_rejected(tmp_path, name, message):
    with pytest.raises(UserError, match=f"{message}.*data.strangers"):
        count_photos(path=tmp_path / "photos", strangers=tmp_path / name)

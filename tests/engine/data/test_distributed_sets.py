"""Prepares small sets in the forms in which public sets are distributed, from end to end."""

from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image, ImageOps

from engine.common.errors import UserError
from engine.data.dataset_report import format_summary
from engine.data.reader import SplitReader
from engine.data.store import DatasetStore, Preprocessing
from engine.pipeline.crops import CropPipeline
from engine.settings.schema import DataSettings
from tests.support.preparation import prepare_in_process

pytestmark = pytest.mark.integration

PEOPLE = ("007", "7", "Ada", "Ben")
CONDITIONS = ("left", "right", "sad", "smiling")


class Photo(NamedTuple):
    person: str
    index: int
    image: Image.Image
    distances: np.ndarray | None = None

    def format_path(self, template):
        person_index = PEOPLE.index(self.person)
        return template.format(
            person=self.person,
            serial=self.index * len(PEOPLE) + person_index,
            condition=CONDITIONS[self.index],
            group=("male", "female")[person_index % 2],
            split="test" if self.index == 0 else "train",
        )


class Sample(NamedTuple):
    label: str
    split: str
    pixels: np.ndarray


@pytest.fixture(scope="module")
def photos(face_directory):
    return [
        Photo(
            person,
            index,
            Image.open(directory / f"{index:03}.png").copy(),
            np.asarray(Image.open(directory / f"{index:03}.depth.png")),
        )
        for person, directory in zip(PEOPLE, sorted(face_directory.iterdir()), strict=False)
        for index in range(len(CONDITIONS))
    ]


@pytest.fixture(scope="module")
def real_photos(real_data_directory):
    directories = sorted(
        filter(lambda path: path.is_dir(), (real_data_directory / "lfw62").iterdir())
    )
    return [
        Photo(person, index, Image.open(file).copy())
        for person, directory in zip(PEOPLE[:2], directories, strict=False)
        for index, file in enumerate(sorted(directory.iterdir())[: len(CONDITIONS)])
    ]


@pytest.fixture
def root(tmp_path):
    return tmp_path / "photos"


def save_photos(root, template, photos, get_image=lambda photo: photo.image):
    """Return the person by path."""
    labels = {}
    for photo in photos:
        path = photo.format_path(template)
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        get_image(photo).save(root / path, "PNG", compress_level=0)
        labels[path] = photo.person
    return labels


def prepare_source(root, table="", **settings):
    """Return the dataset, and its samples by path."""
    defaults = {"size": 32, "detect": "none", "depth": "none", "cache": root.parent / "prepared"}
    summary = prepare_in_process(DataSettings(path=root / table, **defaults | settings))
    store = DatasetStore(summary.store)
    dataset = store.read_dataset(summary.dataset)
    samples = {}
    for split, columns in dataset.splits.items():
        rows = SplitReader(store, dataset, split).read_pixels(range(len(columns.path)))
        for path, label, pixels in zip(columns.path, columns.label, rows, strict=True):
            samples[path] = Sample(dataset.labels[label], split, pixels.astype(int))
    return dataset, samples


def get_labels(samples):
    return {path: sample.label for path, sample in samples.items()}


@pytest.mark.parametrize(
    "template",
    ["{group}/{person}/{serial}.png", "dataset/{person}/{serial}.png", "{person}.{condition}"],
    ids=["group-directories", "nested-root", "common-prefix"],
)
def test_people_are_the_classes(root, photos, template):
    expected = save_photos(root, template, photos)
    assert get_labels(prepare_source(root)[1]) == expected


@pytest.mark.parametrize(
    ("table", "header", "format_row"),
    [
        ("labels.csv", "path,label", "{},{}".format),
        ("identity.txt", "", "{} {}".format),
        (
            "_classes.csv",
            ", ".join(["filename", *PEOPLE]),
            lambda path, label: ", ".join([path, *(str(int(label == name)) for name in PEOPLE)]),
        ),
    ],
    ids=["numeric-labels", "space-delimited-list", "one-hot"],
)
def test_table_gives_the_labels_as_text(root, photos, table, header, format_row):
    expected = save_photos(root, "{serial}.png", photos)
    (root / table).write_text("\n".join([header, *map(format_row, expected, expected.values())]))
    assert get_labels(prepare_source(root, table)[1]) == expected
    assert get_labels(prepare_source(root)[1]) == expected


def test_metadata_table_of_each_split_is_used(root, photos):
    expected = save_photos(root, "{split}/{serial}.png", photos)
    for split in ("train", "test"):
        rows = [
            f"{path.split('/')[1]},{label}" for path, label in expected.items() if split in path
        ]
        (root / split / "metadata.csv").write_text("\n".join(["file_name,label", *rows]))
    _, samples = prepare_source(root)
    assert get_labels(samples) == expected
    assert all((sample.split == "test") == ("test" in path) for path, sample in samples.items())


def test_test_split_of_other_people_is_left_out(root, photos):
    expected = save_photos(root, "train/{person}/{serial}.png", photos[:8])
    save_photos(root, "test/{person}/{serial}.png", photos[8:])
    dataset, samples = prepare_source(root)
    assert get_labels(samples) == expected
    assert dataset.warnings.left_out == ["Ada", "Ben"]
    assert dataset.warnings.untested == []


def test_set_in_which_most_people_have_one_photo_is_prepared(root, photos):
    expected = save_photos(root, "{person}/{serial}.png", photos[:3] + photos[4:7])
    save_photos(root, "stranger-{serial}/1.png", photos[8:])
    assert get_labels(prepare_source(root)[1]) == expected


def test_mirrored_copy_is_in_the_split_of_its_original(root, photos):
    originals = save_photos(root, "{person}/{serial}.png", photos)
    copies = save_photos(
        root, "{person}/x{serial}.png", photos, lambda photo: ImageOps.mirror(photo.image)
    )
    dataset, samples = prepare_source(root)
    assert [samples[path].split for path in copies] == [samples[path].split for path in originals]
    assert dataset.warnings.near_duplicates == len(samples)


def test_photos_with_one_background_are_not_near_duplicates(root, photos):
    background = Image.effect_mandelbrot((96, 96), (-2, -1.5, 1, 1.5), 8).convert("RGB")

    def place_in_studio(photo):
        image = background.copy()
        image.paste(photo.image, (32, 32), Image.fromarray(photo.distances > 0))
        return image

    save_photos(root, "{person}/{serial}.png", photos, place_in_studio)
    dataset, _ = prepare_source(root)
    assert dataset.warnings.untested == []
    assert dataset.warnings.cross_label_duplicates == []
    with pytest.raises(UserError, match="near-duplicates"):  # the fixed limits of version 2
        old_preprocessing = dataset.preprocessing.model_copy(update={"version": 2})
        settings = DataSettings(path=root, cache=root.parent / "other")
        prepare_in_process(settings, recorded_preprocessing=old_preprocessing)


def test_run_of_an_earlier_version_keeps_its_classes(root, photos):
    save_photos(root, "{group}/{person}/{serial}.png", photos)
    settings = DataSettings(path=root, cache=root.parent / "prepared")
    preprocessing = Preprocessing(size=32, detect="none", depth="none")
    summary = prepare_in_process(settings, recorded_preprocessing=preprocessing)
    assert summary.labels == ["female", "male"]


def encode_distances(photo):
    return Image.fromarray(photo.distances)


def encode_grey_rgb(photo):
    values = np.where(photo.distances, photo.distances - 450, 0)
    return Image.fromarray(values.astype(np.uint8)).convert("RGB")


def encode_reciprocal(photo):
    return Image.fromarray(
        (3e7 / np.where(photo.distances, photo.distances, np.inf)).astype(np.uint16)
    )


def encode_nearness(photo):
    return Image.fromarray(np.where(photo.distances, 660 - photo.distances, 0).astype(np.uint8))


@pytest.fixture(scope="module")
def expected_rgbd_crops(tmp_path_factory, photos):
    root = tmp_path_factory.mktemp("distances") / "photos"
    paths = save_photos(root, "{person}/{serial}.png", photos)
    save_photos(root, "{person}/{serial}.depth.png", photos, encode_distances)
    _, samples = prepare_source(root, depth="files")
    return np.array([samples[path].pixels for path in paths])


@pytest.mark.parametrize(
    ("image_template", "depth_template", "encode_depth", "is_inverse", "tolerance"),
    [
        ("{person}/{serial}_rgb.png", "{person}/{serial}_depth.png", encode_distances, False, 0),
        ("{person}/rgb/{serial}.png", "{person}/depth/{serial}.png", encode_distances, False, 0),
        ("{person}/{serial}.png", "{person}/{serial}.depth.png", encode_grey_rgb, False, 0.01),
        ("{person}/{serial}.png", "{person}/{serial}.depth.png", encode_reciprocal, True, 0.1),
        ("{person}/{serial}.png", "{person}/{serial}.depth.png", encode_nearness, True, 6),
    ],
    ids=["suffix", "directories", "three-channels", "reciprocal", "normalised-nearness"],
)
def test_depth_channel_does_not_depend_on_its_storage(
    root,
    photos,
    expected_rgbd_crops,
    image_template,
    depth_template,
    encode_depth,
    is_inverse,
    tolerance,
):
    expected = save_photos(root, image_template, photos)
    save_photos(root, depth_template, photos, encode_depth)
    dataset, samples = prepare_source(root, depth="files")
    assert get_labels(samples) == expected
    errors = np.array([samples[path].pixels for path in expected]) - expected_rgbd_crops
    assert abs(errors[..., 3]).mean() <= tolerance
    assert any("Inverse depth" in line for line in format_summary(dataset)) == is_inverse

    path = next(iter(expected))
    pipeline = CropPipeline.from_preprocessing(dataset.preprocessing.model_dump(), None)
    [[crop]] = pipeline.extract_faces([root / path])
    np.testing.assert_array_equal(crop.pixels, samples[path].pixels)


def test_depth_files_of_both_directions_need_the_setting(root, photos):
    save_photos(root, "{person}/{serial}.png", photos)
    save_photos(root, "{person}/{serial}.depth.png", photos[::2], encode_distances)
    save_photos(root, "{person}/{serial}.depth.png", photos[1::2], encode_reciprocal)
    with pytest.raises(UserError, match=r"8 of 16 .* data\.inverse_depth"):
        prepare_source(root, depth="files", faces=True)
    dataset, _ = prepare_source(root, depth="files", faces=True, inverse_depth=True)
    assert dataset.preprocessing.inverse_depth


def test_set_with_most_photos_skipped_is_rejected_with_reason_and_setting(root, photos):
    save_photos(root, "{person}/{serial}.png", photos)
    save_photos(root, "{person}/{serial}.depth.png", photos[:7], encode_distances)
    with pytest.raises(UserError, match=r"9 of 16 photos .* no depth file .* data\.depth"):
        prepare_source(root, depth="files")


def test_sample_rejects_an_unusable_set_before_anything_is_stored(root, photos):
    for copy_index in range(3):
        save_photos(root, f"{{person}}/{copy_index}-{{serial}}.png", photos)
    with pytest.raises(UserError, match=r"32 of 32 sampled photos .* data\.depth"):
        prepare_source(root, depth="files")
    assert not (root.parent / "prepared").exists()


def test_tight_crops_are_used_as_they_are_and_keep_their_store(root, real_photos):
    def crop_tightly(photo):
        return photo.image.resize((64, 64), box=(75, 75, 175, 175))

    paths = save_photos(root, "{person}/{serial}.png", real_photos[1:], crop_tightly)
    dataset, samples = prepare_source(root, detect="mtcnn", size=64)
    for path in paths:
        np.testing.assert_allclose(samples[path].pixels, Image.open(root / path), atol=1)
    assert dataset.warnings.near_duplicates == 0
    assert any("Already cropped" in line for line in format_summary(dataset))

    save_photos(root, "{person}/{serial}.png", real_photos[:1], crop_tightly)
    assert prepare_source(root, detect="mtcnn", size=64)[0].preprocessing == dataset.preprocessing


def test_rotated_photos_are_made_upright(root, real_photos):
    upright_paths = save_photos(root, "{person}/{serial}.png", real_photos)
    rotated_paths = save_photos(
        root,
        "{person}/x{serial}.png",
        real_photos[1:4],
        lambda photo: photo.image.rotate(90 * photo.index),
    )
    dataset, samples = prepare_source(root, detect="mtcnn")
    assert dataset.preprocessing.tight_crops is None
    for upright_path, rotated_path in zip(list(upright_paths)[1:], rotated_paths, strict=False):
        assert samples[rotated_path].split == samples[upright_path].split
        assert abs(samples[rotated_path].pixels - samples[upright_path].pixels).mean() < 1

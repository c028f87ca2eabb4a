"""The layouts in which public face sets are distributed. Only the files' names matter here."""

from pathlib import Path

import pytest

from engine.common.errors import UserError
from engine.data.skip_reasons import NOT_IN_TABLE_REASON
from engine.data.sources.catalog import has_labels, scan_images
from engine.pipeline.depth.depth_files import find_depth_file
from engine.settings.schema import DataSettings
from tests.engine.data.sources.source_files import create_files, scan_source

PEOPLE = {"Ada": "female", "Bea": "female", "Cy": "male", "Dan": "male"}
CONDITIONS = ("left", "smiling", "wink")


def expand_template(template):
    """Return the person by path, for three photos of each of `PEOPLE`."""
    paths = {}
    for person_index, (person, group) in enumerate(PEOPLE.items()):
        for index, condition in enumerate(CONDITIONS):
            serial = 4 * index + person_index + 1
            values = {"number": index + 1, "serial": serial, "unique": "abcdefghijklm"[serial] * 3}
            path = template.format(person=person, group=group, condition=condition, **values)
            paths[path] = person
    return paths


def create_source(root, template, other_paths=""):
    labels = expand_template(template)
    create_files(root, *labels, *other_paths.split())
    return labels


def scan_labels(path, **settings):
    return {path: label for path, (label, _) in scan_source(path, **settings).items()}


def write_table(file, labels, header="", get_path=lambda path: path, delimiter=","):
    rows = [f"{get_path(path)}{delimiter}{label}" for path, label in labels.items()]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n".join([header, *rows]))


def get_file_name(path):
    return path.rpartition("/")[2]


@pytest.mark.parametrize(
    ("template", "other_paths"),
    [
        ("{group}/{person}/{serial}.jpg", "male/cover.jpg"),
        ("faces94/{group}/{person}/{person}.{number}.jpg", ""),
        ("lab_{group}/{person}/{person}_{number}.jpg", ""),
        ("session{number}/{person}/{serial}.jpg", ""),
        ("{person}/202{number}/{serial}.jpg", ""),
        ("{person}/{condition}/{serial}.jpg", ""),
        ("{person}/{unique}/{person}_{number}.jpg", ""),
        ("archive/lfw-funneled/{person}/{serial}.jpg", "README.md archive/pairs.txt preview.png"),
        ("CASIA-WebFace/{person}/00{number}.jpg", "names.txt"),
        ("train/train/{person}/{serial}.jpg", ""),
        ("train/{group}/{person}/{serial}.jpg", "meta/identity_meta.csv"),
        ("rgb/{person}/{serial}.png", "depth/Ada/1.png ir/Ada/1.png"),
        ("{person}/{serial}.png", "Ada/depth/1.png"),
        ("{person}/{serial}_rgb.png", "Ada/1_depth.png"),
        ("{person}.{condition}", "Readme.txt"),
        ("yalefaces/{person}.{condition}.gif", ""),
        ("{person}.{unique}", ""),
        ("{person}_{unique}.jpg", ""),
        ("{person}_{condition}_happy_open.pgm", ""),
        ("{person}.AN{number}.{serial}.tiff", ""),
        ("{person}_0{number}_rgb.png", "Ada_01_depth.png Ada_01.pts"),
        ("{person}_{number}_jpg.rf." + "0a" * 16 + ".jpg", "README.roboflow.txt"),
    ],
)
def test_people_are_found_with_default_settings(tmp_path, template, other_paths):
    expected = create_source(tmp_path, template, other_paths)
    assert scan_labels(tmp_path) == expected


@pytest.mark.parametrize(
    ("template", "expected_message", "settings"),
    [
        ("lab_{group}/{person}/{serial}.jpg", "person_level .* 2 for", {"person_level": 2}),
        ("{person}/{unique}/{serial}.jpg", "person_level to 1", {"person_level": 1}),
        ("zip/lab_{group}/{person}/{serial}.jpg", "3 for the second", {"person_level": 3}),
        ("{group}/{person}_{number}.jpg", r"data\.layout", {"layout": "names"}),
    ],
)
def test_ambiguous_layout_is_resolved_by_the_named_setting(
    tmp_path, template, expected_message, settings
):
    expected = create_source(tmp_path, template)
    with pytest.raises(UserError, match=expected_message):
        scan_source(tmp_path)
    assert scan_labels(tmp_path, **settings) == expected


def test_numbered_photos_of_each_condition_are_ambiguous(tmp_path):
    for number in range(3):
        create_source(tmp_path, f"{{person}}_{{condition}}_{number}.jpg")
    with pytest.raises(UserError, match=r"'Ada_left' or 'Ada'.*person_pattern"):
        scan_source(tmp_path)


def test_people_with_one_photo_are_not_merged_by_first_name(tmp_path):
    names = [f"{first}_{last}{first}" for first in ("Ada", "Ben") for last in ("K", "L", "M")]
    create_files(tmp_path, *(f"{name}_0001.jpg" for name in names))
    assert sorted(scan_labels(tmp_path).values()) == names


def test_equal_numbers_in_different_groups_are_different_people(tmp_path):
    create_files(tmp_path, "male/01/1.jpg", "male/02/1.jpg", "female/01/1.jpg")
    assert sorted(scan_labels(tmp_path).values()) == ["02", "female/01", "male/01"]


@pytest.mark.parametrize("paths", ["Ada/1.jpg", "Ada/photos/1.jpg", "Ada/2023/1 Ada/2024/1"])
def test_only_person_is_not_an_enclosing_directory(tmp_path, paths):
    create_files(tmp_path, *paths.split())
    settings = DataSettings(path=tmp_path)
    assert {entry.label for entry in scan_images(settings).entries} == {"Ada"}
    assert not has_labels(settings)


def test_all_splits_share_one_rule_for_file_names(tmp_path):
    expected = create_source(tmp_path, "train/{person}.{condition}")
    create_files(tmp_path, "test/Ada.sad")
    assert scan_labels(tmp_path) == expected | {"test/Ada.sad": "Ada"}


@pytest.mark.parametrize("name", ["train.rec", "data/train-00000.parquet", "lfw.tgz"])
def test_packed_images_are_rejected(tmp_path, name):
    create_files(tmp_path, name, "train.idx", "property")
    with pytest.raises(UserError, match=f"{get_file_name(name)}.* Extract"):
        scan_source(tmp_path)


@pytest.mark.parametrize(
    ("image_template", "depth_template"),
    [
        ("{person}/frame_{serial}_rgb.png", "{person}/frame_{serial}_depth.png"),
        ("{person}/color{serial}.jpg", "{person}/depth{serial}.png"),
        ("{person}/rgb/{serial}.png", "{person}/depth/{serial}.png"),
        ("RGB/{person}/{serial}.jpg", "Depth_Maps/{person}/{serial}.tiff"),
        (
            "{person}/s{number}/RGB/rgb_{serial}_Smile.bmp",
            "{person}/s{number}/Depth/DepthBMP/depth_{serial}_Smile.bmp",
        ),
    ],
)
@pytest.mark.parametrize("depth", ["files", "facemesh"])
def test_depth_maps_are_paired_and_are_never_photos(
    tmp_path, image_template, depth_template, depth
):
    expected = create_source(tmp_path, image_template)
    depth_paths = create_source(tmp_path, depth_template)
    assert scan_labels(tmp_path, depth=depth) == expected
    depth_files = [find_depth_file(tmp_path / path) for path in expected]
    assert depth_files == [tmp_path / path for path in depth_paths]


def test_unpaired_depth_name_is_an_ordinary_image(tmp_path):
    create_files(tmp_path, "sea/ocean_depth.png", "depth/1.png")
    assert scan_labels(tmp_path) == {"sea/ocean_depth.png": "sea", "depth/1.png": "depth"}


class TestTablesInDirectories:
    @pytest.fixture
    def celeba_labels(self, tmp_path):
        labels = create_source(tmp_path, "Img/img_align_celeba/{serial:06}.jpg")
        write_table(tmp_path / "Anno/identity_CelebA.txt", labels, "", get_file_name, " ")
        partitions = {path: index % 3 for index, path in enumerate(labels)}
        write_table(tmp_path / "Eval/list_eval_partition.txt", partitions, "", get_file_name, " ")
        return labels

    def test_celeba_is_read_from_its_root_or_its_table(self, tmp_path, celeba_labels):
        assert scan_labels(tmp_path) == celeba_labels
        labels = scan_labels(tmp_path / "Anno/identity_CelebA.txt")
        assert labels == {str(tmp_path / path): label for path, label in celeba_labels.items()}

    def test_two_copies_of_the_images_need_data_images(self, tmp_path, celeba_labels):
        create_source(tmp_path, "Img/img_celeba/{serial:06}.jpg")
        with pytest.raises(UserError, match=r"both .*data\.images"):
            scan_source(tmp_path)
        assert scan_labels(tmp_path, images=tmp_path / "Img/img_align_celeba") == celeba_labels

    def test_partitions_are_not_people(self, tmp_path):
        labels = create_source(tmp_path, "{serial}.jpg")
        partitions = {path: index % 3 for index, path in enumerate(labels)}
        write_table(tmp_path / "partitions.csv", partitions, "image_id,partition")
        with pytest.raises(UserError, match="no photos of people"):
            scan_source(tmp_path)

    def test_each_split_can_have_a_table(self, tmp_path):
        expected = {}
        for split in ("train", "test"):
            labels = create_source(tmp_path, f"{split}/{{serial}}.jpg")
            write_table(
                tmp_path / f"{split}.csv", labels, "id,target", lambda path: Path(path).stem
            )
            expected |= {path: (label, split) for path, label in labels.items()}
        assert scan_source(tmp_path) == expected

    def test_json_lines_keep_numbers_as_text(self, tmp_path):
        create_files(tmp_path, "1.jpg", "2.jpg", "3.jpg")
        lines = '{"file_name": "1.jpg", "label": 7}\n\n{"label": "007", "file_name": "2.jpg"}'
        (tmp_path / "metadata.jsonl").write_text(lines)
        assert scan_labels(tmp_path) == {"1.jpg": "7", "2.jpg": "007"}
        assert scan_images(DataSettings(path=tmp_path)).skip_reasons == {
            "3.jpg": NOT_IN_TABLE_REASON
        }

    def test_table_that_agrees_with_the_directories_changes_nothing(self, tmp_path):
        expected = create_source(tmp_path, "{person}/{serial}.jpg")
        numbers = {path: list(PEOPLE).index(label) for path, label in expected.items()}
        write_table(tmp_path / "webface_list.txt", numbers, delimiter=" ")
        write_table(tmp_path / "metadata.csv", expected, "file_name,caption,text")
        assert scan_labels(tmp_path) == expected

    def test_table_that_contradicts_the_directories_is_rejected(self, tmp_path):
        expected = create_source(tmp_path, "{person}/{serial}.jpg")
        groups = {path: PEOPLE[label] for path, label in expected.items()}
        write_table(tmp_path / "labels.csv", groups, "path,label")
        with pytest.raises(UserError, match=r"labels\.csv .* data\.path .* data\.layout"):
            scan_source(tmp_path)
        assert scan_labels(tmp_path, layout="folders") == expected

    def test_mostly_missing_files_are_rejected_with_the_setting(self, tmp_path):
        labels = expand_template("{serial}.jpg")
        create_files(tmp_path, *list(labels)[2:4])
        write_table(tmp_path / "labels.csv", labels)
        with pytest.raises(UserError, match=r"10 of 12 photos .* no such file\. Set data\.images"):
            scan_source(tmp_path / "labels.csv")

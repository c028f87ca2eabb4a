import errno
import os
import shutil
from unittest import mock

import pytest
from PIL import Image

from engine.common.errors import UserError
from engine.data import preparation_client
from engine.data.dataset_builder import DatasetBuilder
from engine.data.split_assignments import get_assignments_file
from engine.data.store import DatasetStore
from engine.data.store_purge import PurgeSelection, StorePurge, read_shard_indexes
from engine.pipeline import images
from engine.settings.loading import validate_settings
from labtui.demo.workspace import render_faces
from tests.support.preparation import prepare_in_process


@pytest.fixture
def settings(tmp_path):
    render_faces(tmp_path / "faces", class_count=2, images_per_class=6, image_size=32)
    paths = {"path": tmp_path / "faces", "cache": tmp_path / "prepared"}
    data_table = paths | {"size": 32, "detect": "none", "depth": "none"}
    return validate_settings({"runs": tmp_path / "runs", "data": data_table})


@pytest.fixture
def build_spy():
    with mock.patch.object(
        DatasetBuilder, "build_dataset", autospec=True, side_effect=DatasetBuilder.build_dataset
    ) as spy:
        yield spy


def get_photo(settings):
    return settings.data.path / "generated-01/000.png"


def test_unchanged_source_gives_same_outputs_without_a_build(settings, tmp_path, build_spy):
    outputs = []
    for gpu, faces in ((True, None), (False, False)):  # a run resolves `faces`
        files = {
            key: tmp_path / f"{key}{gpu}" for key in ("splits_csv_file", "training_hashes_file")
        }
        summary = prepare_in_process(
            settings.data.model_copy(update={"gpu": gpu, "faces": faces}), **files
        )
        outputs.append([summary, *(file.read_bytes() for file in files.values())])
    assert outputs[0] == outputs[1]
    assert build_spy.call_count == 1


def test_photo_overwritten_with_same_size_and_mtime_is_noticed(settings):
    photo = get_photo(settings)
    image = Image.open(photo).copy()
    image.save(photo, "bmp")
    status = photo.stat()
    fingerprint = prepare_in_process(settings.data).fingerprint
    image.rotate(90).save(photo, "bmp")
    os.utime(photo, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert photo.stat().st_size == status.st_size
    assert prepare_in_process(settings.data).fingerprint != fingerprint


@pytest.mark.parametrize(
    "pattern",
    ["shards/*.json", "datasets/*.json", "datasets/*.txt", "*/*-memo", "*/*-splits", "*/*-hashes"],
)
def test_corrupted_file_is_rebuilt(settings, build_spy, pattern):
    summary = prepare_in_process(settings.data)
    [file] = summary.store.glob(pattern)
    file.write_bytes(b"corrupted")
    assert prepare_in_process(settings.data) == summary
    assert build_spy.call_count == 2
    assert file.read_bytes() != b"corrupted"


def test_deleted_split_assignments_are_written_again(settings):
    prepare_in_process(settings.data)
    get_assignments_file(settings.data).unlink()
    prepare_in_process(settings.data)
    assert get_assignments_file(settings.data).exists()


def test_photo_that_could_not_be_opened_is_tried_again(settings):
    open_image = images.open_image

    def fail_for_one_photo(path):
        if path == get_photo(settings):
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return open_image(path)

    with mock.patch.object(images, "open_image", fail_for_one_photo):
        assert prepare_in_process(settings.data).skipped == 1
    assert prepare_in_process(settings.data).skipped == 0


def test_purge_keeps_only_the_memos_of_used_datasets(settings):
    summary = prepare_in_process(settings.data)
    store = DatasetStore(summary.store)
    shards = read_shard_indexes(store)
    assert not StorePurge(store, shards, store.read_datasets(), PurgeSelection()).has_changes
    StorePurge(store, shards, {}, PurgeSelection()).apply_changes()
    assert not list(store.datasets_directory.iterdir())


def test_layout_is_validated_again_only_after_a_directory_changes(settings):
    root = settings.data.path
    (root / "generated-01/cycle").symlink_to(root.parent)
    prepare_in_process(settings.data)
    with mock.patch.object(preparation_client, "validate_layout") as validate_layout:
        preparation_client.validate_inputs(settings)
    validate_layout.assert_not_called()
    for photo in (root / "generated-02").iterdir():
        photo.unlink()
    with pytest.raises(UserError, match="only one person"):
        preparation_client.validate_inputs(settings)


def test_missing_photos_of_unchanged_table_are_reported_early(settings, tmp_path):
    table_file = tmp_path / "splits.csv"
    prepare_in_process(settings.data, splits_csv_file=table_file)
    table_settings = validate_settings(settings.model_dump(), {"data": {"path": table_file}})
    prepare_in_process(table_settings.data)
    shutil.rmtree(settings.data.path)
    with pytest.raises(UserError, match="no photos"):
        preparation_client.validate_inputs(table_settings)

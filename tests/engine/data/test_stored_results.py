"""Preparation after the source's metadata, location or content has changed."""

import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

from engine.data.store import DatasetStore, Preprocessing
from engine.settings.schema import DataSettings
from labtui.demo.workspace import render_faces
from tests.support.preparation import prepare_in_process

FIXTURE_PATH = Path(__file__).parents[2] / "fixtures/format-1"
IMAGE_COUNT = 30


def create_settings(project_path, **overrides):
    fields = {"path": project_path / "faces", "cache": project_path / "prepared"} | overrides
    return DataSettings(size=32, detect="none", depth="files", **fields)


def prepare_and_count(settings):
    """Return the summary, and the number of images that needed no new crop."""
    progress = []
    return prepare_in_process(settings, progress.append), progress[0].done


def list_pixel_files(settings):
    return sorted(file.relative_to(settings.cache) for file in settings.cache.glob("*/shards/*.u8"))


def read_splits(summary):
    dataset = DatasetStore(summary.store).read_dataset(summary.dataset)
    return {path: split for split, samples in dataset.splits.items() for path in samples.path}


@pytest.fixture
def settings(tmp_path):
    """A project with the images from which the format-1 store was prepared."""
    render_faces(tmp_path / "project/faces", class_count=3, images_per_class=10, image_size=32)
    return create_settings(tmp_path / "project")


def test_changed_metadata_reuses_every_crop(settings):
    summary = prepare_in_process(settings)
    pixel_files = list_pixel_files(settings)
    for file in settings.path.glob("*/*"):
        file.chmod(0o640)
    assert prepare_and_count(settings) == (summary, IMAGE_COUNT)
    assert list_pixel_files(settings) == pixel_files


def test_new_signature_is_stored_so_that_the_file_is_not_read_again(settings, monkeypatch):
    prepare_in_process(settings)
    (settings.path / "generated-01/000.png").chmod(0o640)
    prepare_in_process(settings)
    for memo_file in settings.cache.glob("*/datasets/*-memo"):
        memo_file.unlink()
    monkeypatch.delattr("engine.data.store_update.compute_content_digest")
    assert prepare_and_count(settings)[1] == IMAGE_COUNT


@pytest.mark.parametrize("name", ["000.png", "000.depth.png"])
def test_changed_content_with_the_same_mtime_is_prepared_again(settings, name):
    summary = prepare_in_process(settings)
    file = settings.path / "generated-01" / name
    status = file.stat()
    Image.open(file).rotate(90).save(file)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    new_summary, reused_count = prepare_and_count(settings)
    assert reused_count == IMAGE_COUNT - 1
    assert new_summary.dataset != summary.dataset


def test_restored_format_1_project_keeps_its_store_and_dataset(settings):
    shutil.copytree(FIXTURE_PATH / "prepared", settings.cache)
    pixel_files = list_pixel_files(settings)
    preprocessing = Preprocessing(size=settings.size, detect=settings.detect, depth=settings.depth)
    summary = prepare_in_process(settings, recorded_preprocessing=preprocessing)
    stored_datasets = (FIXTURE_PATH / "prepared").glob("*/datasets/*.json")
    assert summary.dataset in {file.stem for file in stored_datasets}
    assert list_pixel_files(settings) == pixel_files


def add_images(settings, source_path):
    """Add images after a first preparation, so that the splits depend on the stored history."""
    for file in source_path.glob("generated-0[123]/01[0-9]*"):
        shutil.copy(file, settings.path / file.relative_to(source_path))


@pytest.mark.parametrize("copy_source", [shutil.move, shutil.copytree])
def test_moved_or_copied_source_keeps_its_splits(settings, face_directory, copy_source):
    prepare_in_process(settings)
    add_images(settings, face_directory)
    expected_splits = read_splits(prepare_in_process(settings))
    new_path = copy_source(settings.path, settings.path.with_name("elsewhere"))
    new_settings = settings.model_copy(update={"path": Path(new_path)})
    assert read_splits(prepare_in_process(new_settings)) == expected_splits

    no_history = new_settings.model_copy(update={"cache": settings.cache.with_name("other")})
    assert read_splits(prepare_in_process(no_history)) != expected_splits


def test_source_that_moves_twice_keeps_its_store(settings):
    summary = prepare_in_process(settings)
    for name in ("second", "third"):
        path = settings.path.rename(settings.path.with_name(name))
        settings = settings.model_copy(update={"path": path})
        assert prepare_and_count(settings) == (summary, IMAGE_COUNT)
        assert prepare_and_count(settings) == (summary, IMAGE_COUNT)


def test_unreadable_split_file_is_an_error(settings):
    prepare_in_process(settings)
    (file,) = settings.cache.glob("splits/*.json")
    file.unlink()
    file.symlink_to(file)  # stat() fails, even for root
    with pytest.raises(OSError, match=file.name):
        prepare_in_process(settings)

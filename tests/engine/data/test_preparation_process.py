import asyncio
import os
import shutil
import stat
from typing import NamedTuple

import numpy as np
import pytest
import torch
from PIL import Image

from engine.common.errors import UserError
from engine.data import skip_reasons
from engine.data.preparation_client import (
    PreparationProgress,
    prepare_dataset,
    validate_and_fetch_inputs,
)
from engine.data.reader import SplitReader
from engine.data.store import Dataset, DatasetStore
from engine.models.heads.definitions import get_unlabelled_path
from engine.pipeline import skip_reasons as image_skip_reasons
from tests.support.preparation import prepare_request
from tests.support.workspace import CliWorkspace

IMAGE_COUNT = 140
CONTRASTIVE_HEAD = "model.head=contrastive"


class PreparationResult(NamedTuple):
    store: DatasetStore
    dataset: Dataset
    progress: list[PreparationProgress]


def create_workspace(directory, face_directory):
    """Return a workspace with a private copy of the generated faces, and an empty cache."""
    return CliWorkspace(directory, shutil.copytree(face_directory, directory / "faces"))


def run_preparation(workspace, *assignments, in_process=True, **request_fields):
    """Prepare a dataset, by default without a child process, which would import torch."""
    settings = workspace.load_settings(*assignments)
    request = validate_and_fetch_inputs(settings, get_unlabelled_path(settings))
    request = request.model_copy(update=request_fields)
    progress = []
    if in_process:
        summary = prepare_request(request, progress.append)
    else:
        summary = asyncio.run(prepare_dataset(request, progress.append))
    store = DatasetStore(summary.store)
    return PreparationResult(store, store.read_dataset(summary.dataset), progress)


def copy_image_with_depth(source, target):
    for suffix in (".png", ".depth.png"):
        shutil.copy(source.with_suffix(suffix), target.with_suffix(suffix))


def get_splits_by_path(dataset):
    return {path: split for split, samples in dataset.splits.items() for path in samples.path}


@pytest.fixture
def private_workspace(tmp_path, face_directory):
    with create_workspace(tmp_path, face_directory) as workspace:
        yield workspace


@pytest.fixture(scope="module")
def shared_workspace(tmp_path_factory, face_directory):
    """A workspace whose source images no test changes. One label is a spreadsheet formula."""
    with create_workspace(tmp_path_factory.mktemp("workspace"), face_directory) as workspace:
        (workspace.face_directory / "generated-07").rename(workspace.face_directory / "=1+1")
        yield workspace


@pytest.fixture(scope="module")
def labelled_result(shared_workspace):
    return run_preparation(shared_workspace, in_process=False)


@pytest.mark.integration
class TestLabelledDataset:
    def test_rows_have_pixels_and_labels_of_source_images(self, shared_workspace, labelled_result):
        store, dataset, _ = labelled_result
        reader = SplitReader(store, dataset, "val")
        rgb_crops = reader.read_images(torch.arange(len(reader)))[:, :3].permute(0, 2, 3, 1)
        paths = dataset.splits["val"].path
        assert len(paths) == 21
        for path, label, rgb_crop in zip(paths, reader.labels, rgb_crops, strict=True):
            assert dataset.labels[label] == path.partition("/")[0]
            assert np.array_equal(rgb_crop, Image.open(shared_workspace.face_directory / path))

    def test_store_is_accessible_only_to_its_owner(self, labelled_result):
        assert stat.S_IMODE(labelled_result.store.path.stat().st_mode) == 0o700

    def test_different_seed_reuses_store_and_dataset(self, shared_workspace, labelled_result):
        result = run_preparation(shared_workspace, "train.seed=9")
        assert result.progress == [PreparationProgress(done=IMAGE_COUNT, total=IMAGE_COUNT)]
        assert result.dataset == labelled_result.dataset

    def test_splits_csv_reproduces_fingerprint(self, shared_workspace, labelled_result, tmp_path):
        csv_file = tmp_path / "splits.csv"
        run_preparation(shared_workspace, splits_csv_file=csv_file)
        result = run_preparation(shared_workspace, f"data.path={csv_file}")
        assert result.dataset.fingerprint == labelled_result.dataset.fingerprint


@pytest.mark.integration
class TestIncrementalPreparation:
    def test_cancelled_preparation_resumes_from_written_shards(self, private_workspace):
        request = validate_and_fetch_inputs(private_workspace.load_settings())

        def cancel_after_first_shard(progress):
            if progress.done:
                asyncio.current_task().cancel()

        with pytest.raises(asyncio.CancelledError):
            asyncio.run(prepare_dataset(request, cancel_after_first_shard))
        progress = run_preparation(private_workspace).progress
        assert progress[0].done > 0
        assert progress[-1].done == IMAGE_COUNT

    def test_only_modified_image_is_prepared_and_assigned_again(self, private_workspace):
        original_dataset = run_preparation(private_workspace).dataset
        modified_path = "generated-03/004.png"
        modified_file = private_workspace.face_directory / modified_path
        Image.open(modified_file).rotate(90).save(modified_file)

        _, dataset, progress = run_preparation(private_workspace)

        assert progress[0].done == IMAGE_COUNT - 1
        assert dataset.fingerprint != original_dataset.fingerprint
        expected_splits = get_splits_by_path(original_dataset)
        del expected_splits[modified_path]
        assert expected_splits.items() <= get_splits_by_path(dataset).items()

    def test_lost_shard_is_rebuilt_identically_after_image_is_added(self, private_workspace):
        store = run_preparation(private_workspace).store
        expected = {file: file.read_bytes() for file in store.shards_directory.glob("*.u8")}
        max(expected, key=lambda file: len(expected[file])).unlink()
        class_directory = private_workspace.face_directory / "generated-01"
        copy_image_with_depth(class_directory / "000.png", class_directory / "added.png")

        run_preparation(private_workspace)

        assert {file: file.read_bytes() for file in expected} == expected


@pytest.fixture(scope="module")
def invalid_files_workspace(tmp_path_factory, face_directory):
    """A workspace with ignored files, invalid files, and 13 usable copies of one image."""
    with create_workspace(tmp_path_factory.mktemp("workspace"), face_directory) as workspace:
        root = workspace.face_directory
        class_directory = root / "generated-01"
        original = class_directory / "000.png"
        for ignored_path in (
            "__MACOSX/a.png",
            ".ipynb_checkpoints/a.png",
            "generated-01/._000.png",
            "generated-01/Thumbs.db",
        ):
            (root / ignored_path).parent.mkdir(exist_ok=True)
            shutil.copy(original, root / ignored_path)

        for index in range(12):
            copy = class_directory / f"copy{index}.png"
            copy_image_with_depth(original, copy)
            Image.open(original).save(copy, compress_level=index % 10)
        copy_image_with_depth(original, root / "generated-02/copy.png")

        (root / "small-class").mkdir()
        copy_image_with_depth(original, root / "small-class/only.png")
        shutil.copy(original, root / "top-level.png")
        shutil.copy(original, class_directory / "no-depth-file.png")
        (class_directory / "empty.jpg").touch()
        (class_directory / "text.txt").write_text("hello")
        (class_directory / "truncated.png").write_bytes(original.read_bytes()[:900])
        (class_directory / "broken-link.png").symlink_to("missing")
        (class_directory / "link-cycle").symlink_to(class_directory)
        os.mkfifo(class_directory / "fifo")
        yield workspace


@pytest.fixture(scope="module")
def invalid_files_dataset(invalid_files_workspace):
    return run_preparation(invalid_files_workspace).dataset


@pytest.mark.integration
class TestInvalidFiles:
    def test_ignored_and_small_directories_are_not_classes(self, invalid_files_dataset):
        assert invalid_files_dataset.labels == [f"generated-{number:02}" for number in range(1, 8)]

    def test_each_invalid_file_is_skipped_with_its_reason(self, invalid_files_dataset):
        reasons = {
            path.rpartition("/")[2]: reason
            for path, reason in invalid_files_dataset.skipped.items()
        }
        assert "truncated" in reasons.pop("truncated.png")
        assert reasons == {
            "top-level.png": skip_reasons.OUTSIDE_CLASS_DIRECTORY_REASON,
            "only.png": skip_reasons.TOO_FEW_IMAGES_REASON.format(min_image_count=3),
            "no-depth-file.png": image_skip_reasons.NO_DEPTH_FILE_REASON,
            "empty.jpg": image_skip_reasons.EMPTY_FILE_REASON,
            "text.txt": image_skip_reasons.UNKNOWN_FORMAT_REASON,
            "broken-link.png": skip_reasons.NOT_A_FILE_REASON,
            "link-cycle": skip_reasons.LINK_CYCLE_REASON,
            "fifo": skip_reasons.NOT_A_FILE_REASON,
        }

    def test_copies_are_in_same_split_as_original(self, invalid_files_dataset):
        splits = get_splits_by_path(invalid_files_dataset)
        copy_splits = [split for path, split in splits.items() if "copy" in path]
        assert copy_splits == [splits["generated-01/000.png"]] * 13

    @pytest.mark.usefixtures("invalid_files_dataset")
    def test_prepare_command_prints_warnings_and_skip_reasons(self, invalid_files_workspace):
        output = invalid_files_workspace.run_cli("prepare").stdout
        assert "left out: 'small-class'" in output
        assert "under two people: 'generated-01/000.png'" in output
        assert "not in a person's directory" in output


@pytest.fixture(scope="module")
def copy_splits(shared_workspace, labelled_result):
    """Save a lossy copy of each labelled image in `copies`. Return the originals' splits."""
    copies_directory = shared_workspace.path / "copies"
    copies_directory.mkdir()
    splits_by_name = {}
    for index, (path, split) in enumerate(get_splits_by_path(labelled_result.dataset).items()):
        name = f"{index}.webp"
        Image.open(shared_workspace.face_directory / path).save(copies_directory / name, quality=95)
        splits_by_name[name] = split
    return splits_by_name


class PretrainingRun(NamedTuple):
    assignments: tuple[str, ...]
    dataset: Dataset
    hashes_file: os.PathLike


@pytest.fixture(scope="module")
def pretraining_run(shared_workspace, copy_splits):
    """Prepare copies of the training images and of five held-out images, with no labelled set."""
    directory = shutil.copytree(shared_workspace.path / "copies", shared_workspace.path / "subset")
    held_out_names = sorted(name for name, split in copy_splits.items() if split != "train")
    for name in held_out_names[5:]:
        (directory / name).unlink()
    assignments = (CONTRASTIVE_HEAD, "data.depth=none", f"data.path={directory}")
    hashes_file = shared_workspace.path / "training-hashes"
    result = run_preparation(shared_workspace, *assignments, training_hashes_file=hashes_file)
    return PretrainingRun(assignments, result.dataset, hashes_file)


@pytest.mark.integration
class TestUnlabelledDataset:
    def test_labelled_source_contributes_only_its_training_images(
        self, shared_workspace, labelled_result
    ):
        dataset = run_preparation(shared_workspace, CONTRASTIVE_HEAD).dataset
        assert get_splits_by_path(dataset).keys() <= set(
            labelled_result.dataset.splits["train"].path
        )

    def test_copies_of_held_out_images_are_skipped(self, shared_workspace, copy_splits):
        assignments = ("data.depth=none", f"data.unlabelled={shared_workspace.path / 'copies'}")
        dataset = run_preparation(shared_workspace, CONTRASTIVE_HEAD, *assignments).dataset
        held_out_names = [name for name, split in copy_splits.items() if split != "train"]
        reasons = {dataset.skipped.get(name) for name in held_out_names}
        assert reasons == {skip_reasons.HELD_OUT_OVERLAP_REASON}
        assert len(dataset.splits["train"].path) > 60

    def test_pretraining_images_are_excluded_from_later_held_out_splits(
        self, shared_workspace, copy_splits, pretraining_run
    ):
        dataset = run_preparation(
            shared_workspace, pretraining_hashes_file=pretraining_run.hashes_file
        ).dataset
        pretraining_names = pretraining_run.dataset.splits["train"].path
        overlap_count = sum(copy_splits[name] != "train" for name in pretraining_names)
        reasons = list(dataset.skipped.values())
        assert reasons.count(skip_reasons.PRETRAINING_OVERLAP_REASON) >= overlap_count > 0

    def test_pretraining_hashes_do_not_change_unlabelled_dataset(
        self, shared_workspace, pretraining_run
    ):
        result = run_preparation(
            shared_workspace,
            *pretraining_run.assignments,
            pretraining_hashes_file=pretraining_run.hashes_file,
        )
        assert result.dataset == pretraining_run.dataset

    def test_single_image_is_rejected(self, shared_workspace, tmp_path):
        directory = tmp_path / "unlabelled"
        directory.mkdir()
        shutil.copy(shared_workspace.face_directory / "generated-01/000.png", directory)
        assignments = ("data.depth=none", f"data.unlabelled={directory}")
        with pytest.raises(UserError, match=r"Too few .* data\.unlabelled"):
            run_preparation(shared_workspace, CONTRASTIVE_HEAD, *assignments)


@pytest.mark.system
def test_insufficient_disk_space_is_reported_before_any_shard_is_written(workspace, small_disk):
    disk = small_disk(megabytes=4)
    options = ("--set", f"data.cache={disk}", "--set", "data.size=224")
    result = workspace.run_cli("prepare", *options, exit_code=2)
    assert "needs 32 MB" in result.stderr
    assert not list(disk.glob("*/shards/*"))

"""A run that starts from an export needs the hashes of that export's training images."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from engine.common.digests import compute_short_digest
from engine.common.errors import UserError
from engine.common.tensor_files import dump_arrays
from engine.inference.model_card import ModelCard
from engine.runs.storage.inputs import collect_input_files, load_input_models
from engine.runs.storage.registry import register_run
from engine.runs.storage.run_directory import (
    PRETRAINING_HASHES_FILE,
    TRAINING_HASHES_FILE,
    RunDirectory,
)
from tests.support.preparation import prepare_in_process

FIXTURE_DIRECTORY = Path(__file__).parents[3] / "fixtures/format-1"
CARD = ModelCard.from_export(FIXTURE_DIRECTORY / "export")
HASHES = (FIXTURE_DIRECTORY / "runs/finished" / TRAINING_HASHES_FILE).read_bytes()
OTHER_HASHES = dump_arrays({"photos": np.zeros((1, 14), np.uint64)})


@pytest.fixture
def export_directory(tmp_path):
    """An export without the hashes of its training images."""
    ignore = shutil.ignore_patterns(TRAINING_HASHES_FILE)
    return shutil.copytree(FIXTURE_DIRECTORY / "export", tmp_path / "export", ignore=ignore)


@pytest.fixture(params=["pretrained", "teacher"])
def settings(request, workspace, export_directory):
    return workspace.load_settings(f"model.{request.param}={export_directory}")


def copy_source_run(path):
    return RunDirectory(shutil.copytree(FIXTURE_DIRECTORY / "runs/finished", path))


def update_card(export_directory, **fields):
    (export_directory / "model.json").write_bytes(CARD.model_copy(update=fields).to_bytes())


def prepare_data(settings, hashes_file):
    return prepare_in_process(settings.data, training_hashes_file=hashes_file)


def start_run(settings):
    """Write a run's input files and prepare its data, as its creation and its controller do."""
    directory = RunDirectory(settings.runs / "next")
    directory.path.mkdir(parents=True)
    for name, content in collect_input_files(settings, CARD.spec).items():
        (directory.path / name).write_bytes(content)
    data = prepare_data(settings, directory.path / TRAINING_HASHES_FILE)
    return load_input_models(directory, settings, data.labels)


def test_hashes_come_from_renamed_run_of_another_project(settings, tmp_path):
    register_run(copy_source_run(tmp_path / "other-project/renamed"))
    assert collect_input_files(settings, CARD.spec)[PRETRAINING_HASHES_FILE] == HASHES


def test_hashes_come_from_run_that_started_from_same_export(settings):
    run_path = copy_source_run(settings.runs / "child").path
    (run_path / TRAINING_HASHES_FILE).write_bytes(OTHER_HASHES)
    (run_path / PRETRAINING_HASHES_FILE).write_bytes(HASHES)
    assert collect_input_files(settings, CARD.spec)[PRETRAINING_HASHES_FILE] == HASHES


def test_hashes_come_from_file_in_export(settings, export_directory):
    (export_directory / TRAINING_HASHES_FILE).write_bytes(HASHES)
    assert collect_input_files(settings, CARD.spec)[PRETRAINING_HASHES_FILE] == HASHES


def test_other_hashes_in_export_are_rejected(settings, export_directory):
    (export_directory / TRAINING_HASHES_FILE).write_bytes(OTHER_HASHES)
    with pytest.raises(UserError, match=f"{TRAINING_HASHES_FILE} does not belong"):
        collect_input_files(settings, CARD.spec)


def test_other_labels_are_rejected_unless_a_run_has_matching_hashes(settings, export_directory):
    run_path = copy_source_run(settings.runs / "finished").path
    (run_path / TRAINING_HASHES_FILE).write_bytes(OTHER_HASHES)
    update_card(export_directory, labels=["a", "b", "c"])
    with pytest.raises(UserError, match=f"which photos.*{TRAINING_HASHES_FILE}.*'finished'"):
        collect_input_files(settings, CARD.spec)


def test_same_training_images_need_no_source_run(settings, export_directory, tmp_path):
    prepare_data(settings, tmp_path / "hashes")
    digest = compute_short_digest((tmp_path / "hashes").read_bytes())
    update_card(export_directory, training_hashes_digest=digest)
    input_models = start_run(settings)
    assert input_models.start_weights_file or input_models.teacher


def test_other_training_images_are_rejected_before_training(settings):
    with pytest.raises(UserError, match="which photos"):
        start_run(settings)

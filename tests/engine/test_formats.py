"""Runs, prepared data and exports of every earlier file format remain fully usable."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import labtui
from engine.common.errors import UserError
from engine.data.reader import SplitReader
from engine.data.store import DatasetStore
from engine.export.exporter import export_model
from engine.inference.model_card import ModelCard
from engine.models.pretrained import load_pretrained_weights
from engine.reporting.run_comparison import build_comparison_row
from engine.reporting.run_status import build_run_status
from engine.runs.planning.jobs import create_job
from engine.runs.storage.inputs import InputModels
from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.run_reader import RunReader
from engine.training.job_context import JobContext
from engine.training.process_group import ProcessGroup
from engine.training.trainer import Trainer
from tests.engine.external_names import COLLECTORS

FORMAT_DIRECTORIES = sorted((Path(__file__).parents[1] / "fixtures").glob("format-*"))
# A format's top level holds small_cnn runs. `mobilenet` holds a MobileNet search with a replica.
MODEL_SUBDIRECTORIES = [pytest.param(".", id="small_cnn"), "mobilenet"]


@pytest.fixture(scope="module", params=FORMAT_DIRECTORIES, ids=lambda directory: directory.name)
def format_directory(request, tmp_path_factory):
    """Return a copy of one format's fixtures. Tests may add files to it, but not change any."""
    return shutil.copytree(request.param, tmp_path_factory.mktemp("format") / "copy")


@pytest.fixture(scope="module")
def new_export_directory(format_directory):
    """Return an export of the stored finished run, written by the current release."""
    export_directory = format_directory / "new-export"
    export_model(open_run(format_directory / "runs/finished"), export_directory)
    return export_directory


def open_run(path):
    return RunReader.from_directory(RunDirectory(path))


def open_dataset(base_directory, reader):
    """Return the run's store and dataset. The journal has the store's path before the copy."""
    store = DatasetStore(base_directory / "prepared" / reader.state.data.store.name)
    return store, store.read_dataset(reader.state.data.dataset)


def read_json(file):
    return json.loads(file.read_text())


def assert_json_superset(actual, expected, path="$"):
    """Assert that `actual` equals `expected`, apart from keys that a later release added."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, path
            assert_json_superset(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, item in enumerate(expected):
            assert_json_superset(actual[index], item, f"{path}[{index}]")
    else:
        assert actual == expected, path


def collect_key_paths(value, prefix=""):
    """Return the dotted path of each key in a JSON value, ignoring list indices."""
    if isinstance(value, list):
        return set().union(*(collect_key_paths(item, prefix) for item in value))
    key_paths = {prefix}
    if isinstance(value, dict):
        for key, item in value.items():
            key_paths |= collect_key_paths(item, f"{prefix}.{key}")
    return key_paths


@pytest.mark.parametrize(
    "category",
    ["seeds", "dataset", pytest.param("tensor_keys", marks=pytest.mark.integration)],
)
def test_external_names_are_unchanged(format_directory, category):
    expected = read_json(format_directory / "external-names.json")[category]
    assert_json_superset(COLLECTORS[category](), expected)


def test_commands_keep_their_arguments_and_options(format_directory):
    expected = read_json(format_directory / "external-names.json")["commands"]
    assert collect_key_paths(expected) <= collect_key_paths(COLLECTORS["commands"]())


@pytest.mark.parametrize(
    ("run_path", "status_file"),
    [("runs/finished", "status.json"), ("mobilenet/runs/paused", "mobilenet/status.json")],
)
def test_stored_run_has_same_status(format_directory, run_path, status_file):
    reader = open_run(format_directory / run_path)
    expected = read_json(format_directory / status_file) | {"folder": str(reader.directory.path)}
    assert_json_superset(build_run_status(reader), expected)


def test_comparison_row_keeps_its_json_keys(format_directory):
    row = build_comparison_row(open_run(format_directory / "runs/finished"))
    stored_rows = read_json(format_directory / "mobilenet/compared.json")
    assert collect_key_paths(row) >= collect_key_paths(stored_rows)


@pytest.mark.integration
def test_stored_run_exports_loadable_model(format_directory, new_export_directory):
    expected_labels = labtui.load(format_directory / "export").labels
    assert labtui.load(new_export_directory).labels == expected_labels


@pytest.mark.integration
def test_report_keeps_its_json_keys(format_directory, new_export_directory):
    actual = collect_key_paths(read_json(new_export_directory / "report.json"))
    expected = collect_key_paths(read_json(format_directory / "export/report.json"))
    assert expected - actual == {".settings.train.compile"}  # the changelog lists its removal


def test_every_row_of_stored_dataset_is_readable(format_directory):
    store, dataset = open_dataset(format_directory, open_run(format_directory / "runs/paused"))
    split_readers = [SplitReader(store, dataset, split) for split in dataset.splits]
    row_count = sum(len(reader.read_images(torch.arange(len(reader)))) for reader in split_readers)
    assert row_count == 30
    assert sum(len(shard.outcomes) for shard in store.read_shards()) == row_count


@pytest.mark.integration
@pytest.mark.parametrize(
    ("subdirectory", "expected_ids"), [(".", ["base"]), ("mobilenet", ["r1-3", "r1-control"])]
)
def test_paused_candidates_resume_from_stored_checkpoints(
    format_directory, subdirectory, expected_ids
):
    base_directory = format_directory / subdirectory
    reader = open_run(base_directory / "runs/paused")
    store, dataset = open_dataset(base_directory, reader)
    process_group = ProcessGroup(torch.device("cpu"))
    job_context = JobContext(process_group, reader.directory.path, store, dataset, print)
    candidates = reader.state.tree.open_candidates
    assert [candidate.id for candidate in candidates] == expected_ids

    for attempt_number, candidate in enumerate(candidates, reader.state.last_attempt_number + 1):
        assert candidate.step > 0
        input_models = InputModels(start_weights_file=None, teacher=None)
        job = create_job(candidate, reader.state, input_models, attempt_number, thread_count=1)
        stop_step = candidate.step + 2
        result = Trainer(job.model_copy(update={"rung_step": stop_step}), job_context).run_job()
        assert result.progress.step == stop_step
        assert result.progress.history[: len(candidate.history)] == candidate.history


@pytest.mark.parametrize("subdirectory", MODEL_SUBDIRECTORIES)
def test_stored_export_makes_same_predictions(format_directory, subdirectory):
    base_directory = format_directory / subdirectory
    predictor = labtui.load(base_directory / "export")
    for expected in read_json(base_directory / "predicted.json"):
        actual = predictor.predict(base_directory / expected["path"])
        assert actual.nearest == expected["nearest"]
        assert actual.score == pytest.approx(expected["score"], abs=1e-3)


def test_stored_export_provides_pretrained_weights(format_directory):
    export_directory = format_directory / "export"
    spec = ModelCard.from_export(export_directory).spec
    assert load_pretrained_weights(export_directory, spec).training_hashes


def test_export_of_newer_format_is_rejected(format_directory, tmp_path):
    export_directory = shutil.copytree(format_directory / "export", tmp_path / "export")
    card = ModelCard.from_export(export_directory).model_copy(update={"format": 99})
    (export_directory / "model.json").write_bytes(card.to_bytes())
    with pytest.raises(UserError, match="newer labtui"):
        labtui.load(export_directory)

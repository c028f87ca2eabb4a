"""Workflows after a real search: confirm it, compare it, export it and start a run from it."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import labtui
from engine.common.errors import UserError
from engine.common.tensor_files import load_arrays
from engine.data.skip_reasons import PRETRAINING_OVERLAP_REASON
from engine.data.store import DatasetStore
from engine.export.exporter import export_model
from engine.export.options import OnnxOptions
from engine.reporting.run_status import build_run_status
from engine.runs.operations.creation import create_run
from engine.runs.storage.run_directory import TRAINING_HASHES_FILE
from labtui.demo.workspace import render_faces
from tests.support.workspace import CliWorkspace

pytestmark = pytest.mark.integration

ONE_SLOT = '[[servers]]\nname = "local"\ndevices = ["cpu"]\n'


@pytest.fixture(scope="module")
def search_workspace(tmp_path_factory, face_directory):
    """A workspace with the finished run "search".

    The search is short, because a confirmation trains six models for as long as it trained.
    """
    path = tmp_path_factory.mktemp("workspace")
    with CliWorkspace(path, face_directory, ONE_SLOT) as workspace:
        options = "--wait", "--set=train.epochs=1", "--set=search.epochs=1"
        workspace.run_cli("run", "search", *options, env={"XDG_STATE_HOME": str(path)})
        yield workspace


@pytest.fixture(scope="module")
def confirm_output(search_workspace):
    """The output of `labtui confirm`, which creates the run "search+confirm"."""
    environment = {"XDG_STATE_HOME": str(search_workspace.path)}
    return search_workspace.run_cli("confirm", "search", env=environment).stdout


@pytest.fixture(scope="module")
def confirmation_candidates(search_workspace, confirm_output):
    return list(search_workspace.read_run("search+confirm").state.tree.candidates.values())


@pytest.fixture(scope="module")
def export_directory(search_workspace, confirm_output):
    """The export of the confirmed search's last control."""
    output_directory = search_workspace.path / "export"
    reader = search_workspace.read_run("search")
    export_model(reader, output_directory, "control", options=OnnxOptions(include_embeddings=True))
    return output_directory


@pytest.fixture(scope="module")
def report(export_directory):
    return json.loads((export_directory / "report.json").read_text())


@pytest.fixture(scope="module")
def image_file(search_workspace):
    return search_workspace.face_directory / "generated-01/000.png"


def read_dataset(reader):
    data = reader.state.data
    return DatasetStore(data.store).read_dataset(data.dataset)


def create_overlapping_dataset(directory):
    """Render four classes, two of them known to the search, with every second image in `test`."""
    render_faces(directory, class_count=9, images_per_class=26, image_size=32)
    for number, class_name in {1: "one", 2: "two", 8: "eight", 9: "<b>=1+1|x [red]"}.items():
        for file in (directory / f"generated-0{number}").iterdir():
            class_directory = (
                directory / ("test" if int(file.name[:3]) % 2 else "train") / class_name
            )
            class_directory.mkdir(parents=True, exist_ok=True)
            file.rename(class_directory / f"generated-0{number}:{file.name}")
    for class_directory in directory.glob("generated-*"):
        shutil.rmtree(class_directory)
    return directory


def test_confirmation_trains_both_architectures_equally_per_seed(confirmation_candidates):
    assert {
        (candidate.train_settings.seed, bool(candidate.spec.replicas))
        for candidate in confirmation_candidates
    } == {(seed, has_replicas) for seed in (1, 2, 3) for has_replicas in (True, False)}
    assert len({candidate.step for candidate in confirmation_candidates}) == 1
    assert len({candidate.history for candidate in confirmation_candidates}) == 6


def test_report_includes_confirmation_accuracies(report, confirmation_candidates):
    assert {seed["seed"]: seed["found"] for seed in report["confirmation"]["seeds"]} == {
        candidate.seed: candidate.test_result.accuracy
        for candidate in confirmation_candidates
        if not candidate.is_control
    }


def test_confirm_prints_verdict_of_report_each_time(search_workspace, confirm_output, report):
    (verdict,) = (paragraph for paragraph in report["answer"] if "3 seeds" in paragraph)
    assert verdict in confirm_output
    assert verdict in search_workspace.run_cli("confirm", "search").stdout


@pytest.mark.usefixtures("confirm_output")
def test_confirm_rejects_different_seed_count(search_workspace):
    result = search_workspace.run_cli("confirm", "search", "--seeds=4", exit_code=2)
    assert "3 seeds" in result.stderr


@pytest.mark.usefixtures("confirm_output")
def test_confirmation_run_cannot_be_exported(search_workspace, tmp_path):
    with pytest.raises(UserError, match="is a confirmation"):
        export_model(search_workspace.read_run("search+confirm"), tmp_path)


@pytest.mark.usefixtures("confirm_output")
def test_compare_json_has_one_row_per_run(search_workspace):
    result = search_workspace.run_cli("compare", "search", "search+confirm", "--json")
    search_row, confirmation_row = json.loads(result.stdout)
    status = build_run_status(search_workspace.read_run("search"))
    assert search_row["test_accuracy"] == status["best"]["test_accuracy"]
    # Five candidates train for 7 steps, and four probes for 2. A batch has 14 images.
    expected_image_count = (5 * 7 + 4 * 2) * 14
    image_count = search_row["images_per_s"] * search_row["seconds"]
    assert image_count == pytest.approx(expected_image_count, rel=0.05)  # `seconds` is rounded
    assert confirmation_row["data_fingerprint"] == search_row["data_fingerprint"]
    assert confirmation_row["best"] is None


def test_compare_table_shows_test_accuracy(search_workspace):
    accuracy = search_workspace.read_run("search").state.tree.best.test_result.accuracy
    assert f"{accuracy:.2f}" in search_workspace.run_cli("compare", "search").stdout


def test_label_selects_latest_model_with_that_label(report):
    assert report["exported"] == "r2-control"


def test_unknown_model_id_is_rejected_with_retained_ids(search_workspace, tmp_path):
    with pytest.raises(UserError, match=r"'r9-9'.*r2-control"):
        export_model(search_workspace.read_run("search"), tmp_path, "r9-9")


def test_onnx_and_python_api_give_same_score_and_embedding(export_directory, image_file):
    predictor = labtui.load(export_directory)
    prediction = predictor.predict(image_file, embedding=True)
    ((crop,),) = predictor._pipeline.extract_faces([image_file])
    images = crop.pixels.transpose(2, 0, 1)[None].astype(np.float32)
    session = onnxruntime.InferenceSession(export_directory / "model.onnx")
    logits, embeddings = session.run(None, {"images": images})
    assert logits.max() == pytest.approx(prediction.score, abs=1e-3)
    assert np.linalg.norm(embeddings) == pytest.approx(1, abs=1e-3)
    np.testing.assert_allclose(embeddings[0], prediction.embedding, atol=1e-3)


def test_score_below_threshold_gives_no_label(export_directory, image_file):
    def predict_label(threshold):
        return labtui.load(export_directory, threshold).predict(image_file).label

    prediction = labtui.load(export_directory).predict(image_file)
    assert predict_label(prediction.score - 0.1) == prediction.nearest
    assert predict_label(prediction.score + 0.1) is None


def test_export_contains_no_image_hash_and_no_local_path(search_workspace, export_directory):
    hashes_file = search_workspace.read_run("search").directory.path / TRAINING_HASHES_FILE
    hash_words = load_arrays(hashes_file.read_bytes(), hashes_file)["photos"][0, 1:]
    private_values = [word.tobytes() for word in hash_words]
    private_values += [value.hex().encode() for value in private_values]
    private_values += map(bytes, (search_workspace.path.parent, Path(labtui.__file__).parent))
    for file in filter(Path.is_file, export_directory.rglob("*")):
        content = file.read_bytes()
        assert not any(value in content for value in private_values), file.name


def test_weights_without_training_hashes_cannot_start_run(search_workspace, workspace):
    reader = search_workspace.read_run("search")
    weights_file = reader.directory.path / reader.state.tree.best.file
    with pytest.raises(UserError, match="which photos"):
        create_run("next", workspace.load_settings(f"model.pretrained={weights_file}"))


@pytest.fixture(scope="module")
def transfer_workspace(tmp_path_factory, search_workspace, export_directory):
    """A workspace whose finished run "next" started from the export, on overlapping images."""
    path = tmp_path_factory.mktemp("transfer")
    with CliWorkspace(path, create_overlapping_dataset(path / "faces"), ONE_SLOT) as workspace:
        assignments = f"model.pretrained={export_directory}", "model.width=1", "train.epochs=1"
        options = (f"--set={assignment}" for assignment in assignments)
        environment = {"XDG_STATE_HOME": str(search_workspace.path)}  # which lists "search"
        workspace.run_cli("train", "next", "--wait", *options, env=environment)
        yield workspace


@pytest.fixture(scope="module")
def transfer_dataset(transfer_workspace):
    return read_dataset(transfer_workspace.read_run("next"))


def test_run_from_export_scores_no_image_that_export_trained_on(search_workspace, transfer_dataset):
    trained_paths = read_dataset(search_workspace.read_run("search")).splits["train"].path
    scored_paths = [*transfer_dataset.splits["val"].path, *transfer_dataset.splits["test"].path]
    original_paths = {path.rpartition("/")[2].replace(":", "/") for path in scored_paths}
    assert original_paths.isdisjoint(trained_paths)
    assert set(transfer_dataset.skipped.values()) == {PRETRAINING_OVERLAP_REASON}
    assert len(transfer_dataset.skipped) > 10


@pytest.mark.usefixtures("transfer_dataset")  # must be read before this test deletes it
def test_clean_removes_store_only_after_its_run_is_deleted(transfer_workspace):
    store_path = transfer_workspace.read_run("next").state.data.store
    transfer_workspace.run_cli("clean", "--yes")
    assert store_path.exists()
    transfer_workspace.run_cli("delete", "next", "--yes")
    result = transfer_workspace.run_cli("clean", "--yes")
    assert str(transfer_workspace.face_directory) in result.stdout
    assert not store_path.exists()

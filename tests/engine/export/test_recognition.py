"""A run on real photos with the default detector, head and verifier, and the use of its exports."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import labtui
from engine.common.errors import UserError
from engine.data.reference_faces import ReferenceFaces
from engine.data.reference_request import ReferenceRequest
from engine.data.store import DatasetStore
from engine.data.verifier_files import fetch_verifier, read_verifier_weights
from engine.export.exporter import export_model
from engine.export.thresholds import FIXED_VERIFIER_THRESHOLD
from engine.inference.enrolment import enroll_person, unenroll_person
from engine.pipeline.networks import load_onnx_network
from engine.pipeline.verifier import PAIR_THRESHOLD, compute_similarity
from engine.runs.operations.erasure import erase_person, plan_erasure
from engine.runs.operations.store_cleanup import clean_stores, plan_cleanup
from engine.settings.export_settings import apply_export_settings
from engine.settings.loading import validate_settings
from tests.support.workspace import ONE_SLOT, CliWorkspace, format_assignments

pytestmark = [pytest.mark.integration, pytest.mark.xdist_group("recognition")]

FACE_SETTINGS = (
    *("data.detect=mtcnn", "data.depth=none", "data.size=64", "model.input=rgb"),
    *("search.strategy=single", "train.epochs=3"),
)
FORMAT_1_EXPORT = Path(__file__).parents[2] / "fixtures/format-1/export"


def copy_people(directories, output_directory, photo_count):
    for directory in directories:
        (output_directory / directory.name).mkdir(parents=True)
        for photo in sorted(directory.iterdir())[:photo_count]:
            shutil.copy(photo, output_directory / directory.name)


def get_person(prediction):
    return Path(prediction.path).parent.name


def read_rates(export_directory):
    recognition = json.loads((export_directory / "report.json").read_bytes())["recognition"]
    return {rates["recognizer"]: rates for rates in recognition["rates"]}


def create_request(workspace, **data_values):
    reader = workspace.read_run("faces")
    settings = validate_settings(
        reader.directory.read_settings().model_dump(), {"data": data_values}
    )
    return ReferenceRequest.from_settings(settings, reader.state.data, workspace.path / "absent")


@pytest.fixture(scope="module")
def people(real_data_directory):
    return sorted((real_data_directory / "lfw62").iterdir())


@pytest.fixture(scope="module")
def project(tmp_path_factory, people):
    """Three known people, two who have too few photos, and six more in `strangers`."""
    path = tmp_path_factory.mktemp("recognition")
    copy_people(people[:3], path / "photos", 12)
    copy_people(people[3:5], path / "photos", 1)
    copy_people(people[5:11], path / "strangers", 11)
    with CliWorkspace(path, path / "photos", ONE_SLOT) as workspace:
        options = format_assignments(*FACE_SETTINGS)
        workspace.run_cli("train", "faces", "--wait", *options, env={"XDG_STATE_HOME": str(path)})
        export_model(workspace.read_run("faces"), path / "export")
        yield workspace


@pytest.fixture
def export_copy(project, tmp_path):
    return shutil.copytree(project.path / "export", tmp_path / "export")


@pytest.fixture
def project_copy(project, tmp_path):
    path = shutil.copytree(project.path, tmp_path / "copy", ignore=shutil.ignore_patterns("export"))
    return CliWorkspace(path, path / "photos", ONE_SLOT)


def test_default_export_names_known_people_and_no_stranger(project, people):
    predictor = labtui.load(project.path / "export")
    assert predictor.threshold == FIXED_VERIFIER_THRESHOLD
    photos = [photo for person in people[:3] for photo in sorted(person.iterdir())[12:17]]
    known = list(predictor.predict_all(photos))
    assert all(prediction.nearest == get_person(prediction) for prediction in known)
    assert sum(prediction.label is not None for prediction in known) >= 13
    strangers = predictor.predict_all(min(person.iterdir()) for person in people[20:40])
    assert not any(prediction.label for prediction in strangers)


def test_report_agrees_with_predictions_and_uses_left_out_people(project):
    data = project.read_run("faces").state.data
    paths = DatasetStore(data.store).read_dataset(data.dataset).splits["test"].path
    photos = [project.path / "photos" / path for path in paths]
    predictions = labtui.load(project.path / "export").predict_all(photos)
    expected = 100 * np.mean([item.label == get_person(item) for item in predictions])
    rates = read_rates(project.path / "export")
    assert rates["verified"]["identified"] == pytest.approx(expected)
    assert rates["verified"]["strangers_named"] == 0
    assert rates["verifier"]["accuracy"] == 100
    assert "dlib's pretrained face network" in (project.path / "export/report.md").read_text()


def test_model_alone_has_a_threshold_only_with_strangers(project, people, tmp_path):
    reader = project.read_run("faces")
    notices = []
    export_model(reader, tmp_path / "out", include_verifier=False, on_notice=notices.append)
    prediction = labtui.load(tmp_path / "out").predict(min(people[0].iterdir()))
    assert prediction.nearest and prediction.label is None
    assert "no verifier" in prediction.reason and "data.strangers" in notices[-1]

    assignments = [f"data.strangers={project.path / 'strangers'}", "model.stranger_rate=0.1"]
    settings = apply_export_settings(reader.directory.read_settings(), None, assignments)
    card = export_model(reader, tmp_path / "out", include_verifier=False, settings=settings)
    assert not (tmp_path / "out/verifier.onnx").exists()
    assert card.threshold == read_rates(tmp_path / "out")["model"]["threshold"]
    predictions = labtui.load(tmp_path / "out").predict_all(project.path.glob("strangers/*/*"))
    assert 0 < np.mean([item.label is not None for item in predictions]) < 0.5


def test_enrolled_person_is_named_until_removed(project, export_copy, people):
    photos = sorted(people[12].iterdir())
    other_face = min(people[13].iterdir())
    result = enroll_person(export_copy, " New  <b>name ", [*photos[:5], other_face])
    assert result.ignored_photos == [other_face]
    labels = [prediction.label for prediction in labtui.load(export_copy).predict_all(photos[5:10])]
    assert labels.count("New <b>name") >= 4
    with pytest.raises(UserError, match="would undo"):
        export_model(project.read_run("faces"), export_copy)
    assert not unenroll_person(export_copy, "New <b>name")
    original_gallery = (project.path / "export/gallery.json").read_bytes()
    assert (export_copy / "gallery.json").read_bytes() == original_gallery


def test_failed_enrolment_changes_nothing(export_copy, people, tmp_path):
    content = (export_copy / "gallery.json").read_bytes()
    Image.new("RGB", (64, 64)).save(tmp_path / "blank.png")
    with pytest.raises(UserError, match=r"blank\.png: no face found"):
        enroll_person(export_copy, "New", [min(people[12].iterdir()), tmp_path / "blank.png"])
    other_spelling = people[0].name.lower().replace("_", " ")
    with pytest.raises(UserError, match="different people"):
        enroll_person(export_copy, "New", [min(person.iterdir()) for person in people[12:14]])
    with pytest.raises(UserError, match="NAME is a photo"):
        enroll_person(export_copy, "new/1.jpg", [min(people[12].iterdir())])
    with pytest.raises(UserError, match="already has"):
        enroll_person(export_copy, other_spelling, [min(people[12].iterdir())])
    with pytest.raises(UserError, match="Did you mean"):
        unenroll_person(export_copy, people[0].name[:-1])
    assert (export_copy / "gallery.json").read_bytes() == content


def test_removed_person_is_not_named(project, export_copy, people):
    output = project.run_cli("unenroll", export_copy, people[0].name).stdout
    assert "still hold a logit" in output
    prediction = labtui.load(export_copy).predict(min(people[0].iterdir()))
    assert prediction.label is None and prediction.nearest != people[0].name


def test_format_1_export_allows_removal_but_not_enrolment(tmp_path):
    export_directory = shutil.copytree(FORMAT_1_EXPORT, tmp_path / "export")
    photo = FORMAT_1_EXPORT.parent / "faces/generated-01/000.png"
    name = labtui.load(export_directory).predict(photo).nearest
    assert unenroll_person(export_directory, name)
    assert labtui.load(export_directory).predict(photo).nearest != name
    with pytest.raises(UserError, match="Export its run again"):
        enroll_person(export_directory, "New", [photo])


def test_images_in_memory_give_the_file_s_answer(project, people):
    predictor = labtui.load(project.path / "export")
    photo = min(people[0].iterdir())
    image = Image.open(photo)
    expected, *actual = predictor.predict_all([photo, image, np.asarray(image)])
    for prediction in actual:
        assert (prediction.path, prediction.label) == (None, expected.label)
        assert prediction.score == pytest.approx(expected.score, abs=1e-4)


def test_all_faces_of_a_directory_get_boxes_and_an_annotated_copy(project, people, tmp_path):
    group_photo = Image.new("RGB", (500, 250))
    for index, person in enumerate((people[0], people[20])):
        group_photo.paste(Image.open(min(person.iterdir())), (250 * index, 0))
    (tmp_path / "input").mkdir()
    group_photo.save(tmp_path / "input/group.png")
    options = "--all-faces", "--json", "--annotate", tmp_path / "output"
    result = project.run_cli("predict", project.path / "export", tmp_path / "input", *options)
    faces = sorted(json.loads(result.stdout), key=lambda face: face["box"])
    assert [face["label"] for face in faces if face["label"]] == [people[0].name]
    assert faces[0]["box"][2] < 250 < faces[-1]["box"][0]
    assert Image.open(tmp_path / "output/group.jpg").size == group_photo.size


def test_erasure_finds_stranger_whose_photos_are_deleted(project_copy, people, tmp_path):
    copy_people(people[14:16], tmp_path / "visitors", 2)
    request = create_request(project_copy, strangers=tmp_path / "visitors")
    ReferenceFaces(request, None).load_strangers()
    shutil.rmtree(tmp_path / "visitors")

    settings = project_copy.load_settings(*FACE_SETTINGS)
    plan = plan_erasure(people[14].name, settings)
    assert list(plan.stranger_counts.values()) == [2]
    assert not erase_person(plan, settings)
    assert not list(project_copy.path.glob("prepared/*/datasets/*.safetensors"))


def test_cleanup_deletes_strangers_crops_but_retains_templates(project_copy):
    settings = project_copy.load_settings(*FACE_SETTINGS)
    clean_stores(settings, [plan.store for plan in plan_cleanup(settings)])
    files = project_copy.path.glob("prepared/*/datasets/*.safetensors")
    assert {file.stem.partition("-")[2] for file in files} == {"train", "test"}


def test_stored_crops_replace_deleted_and_replaced_photos(project_copy, people):
    photo_directory = project_copy.path / "photos"
    request = create_request(project_copy, path=photo_directory)
    faces = ReferenceFaces(request, load_onnx_network(fetch_verifier(True)))
    expected = faces.load_templates("test")
    DatasetStore(request.store_path).delete_reference_files()
    shutil.rmtree(photo_directory / people[0].name)
    for photo in (photo_directory / people[1].name).iterdir():
        photo.unlink()
        shutil.copy(min(people[20].iterdir()), photo)

    similarities = compute_similarity(faces.load_templates("test"), expected)
    assert similarities.min() > PAIR_THRESHOLD
    assert (similarities[faces.get_labels("test") == 2] > 0.999).all()


def test_export_continues_without_deleted_strangers_of_run(project_copy, tmp_path):
    reader = project_copy.read_run("faces")
    settings_table = json.loads(reader.directory.settings_file.read_bytes())
    settings_table["data"]["strangers"] = str(tmp_path / "visitors")
    reader.directory.settings_file.write_text(json.dumps(settings_table))
    notices = []
    card = export_model(reader, tmp_path / "export", on_notice=notices.append)
    assert card.threshold == FIXED_VERIFIER_THRESHOLD
    assert f"{tmp_path / 'visitors'}, is missing" in notices[0]


def test_weights_with_another_digest_are_rejected(tmp_path):
    (tmp_path / "weights.dat").write_bytes(b"other")
    with pytest.raises(UserError, match="SHA-256"):
        read_verifier_weights(tmp_path / "weights.dat")

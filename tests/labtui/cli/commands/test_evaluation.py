import csv
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image, ImageOps

from engine.evaluation.photo_scoring import match_people

FIXTURE_DIRECTORY = Path(__file__).parents[3] / "fixtures/format-1"
EXPORT_DIRECTORY = FIXTURE_DIRECTORY / "export"
FACE_DIRECTORY = FIXTURE_DIRECTORY / "faces"
FIRST_PHOTO = FACE_DIRECTORY / "generated-01/000.png"
STRANGER = "=王\x1b[2J$x^$"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def invoke_json(invoke_cli):
    return lambda *arguments: json.loads(invoke_cli(*arguments, "--json").out)


def copy_photo(source, destination):
    Path(destination).parent.mkdir(parents=True, exist_ok=True)
    for suffix in (".png", ".depth.png"):
        shutil.copy(source.with_suffix(suffix), Path(destination).with_suffix(suffix))


def read_table(file):
    return list(csv.DictReader(Path(file).read_text("utf-8-sig").splitlines()))


def get_trained_paths(evaluation):
    return {photo["path"] for photo in evaluation["photos"] if photo["trained_on"]}


def test_evaluation_excludes_training_photos_and_reproduces_predictions(
    invoke_json, face_directory
):
    # The export was trained on the first ten faces of the first three generated people.
    evaluation = invoke_json("evaluate", EXPORT_DIRECTORY, face_directory)

    splits = read_table(FIXTURE_DIRECTORY / "runs/finished/splits.csv")
    training_paths = {row["path"].split("faces/")[1] for row in splits if row["split"] == "train"}
    assert get_trained_paths(evaluation) == training_paths
    assert evaluation["known"]["identified"]["total"] == 60 - len(training_paths)
    assert evaluation["strangers"]["named"]["total"] == 80
    files = [face_directory / photo["path"] for photo in evaluation["photos"]]
    predictions = invoke_json("predict", EXPORT_DIRECTORY, *files)
    for photo, prediction in zip(evaluation["photos"], predictions, strict=True):
        assert (photo["label"], photo["nearest"]) == (prediction["label"], prediction["nearest"])
        assert photo["score"] == pytest.approx(prediction["score"], abs=1e-4)


def test_training_photos_are_flagged_only_where_run_is_found(invoke_cli, invoke_json):
    shutil.copytree(EXPORT_DIRECTORY, "export", ignore=shutil.ignore_patterns("trained-on.*"))
    assert "Not checked for training photos" in invoke_cli("evaluate", "export", FACE_DIRECTORY).out
    shutil.copytree(FIXTURE_DIRECTORY / "runs/finished", "runs/finished")
    assert get_trained_paths(invoke_json("evaluate", "export", FACE_DIRECTORY))


def test_image_directory_of_another_table_is_ignored(invoke_json):
    copy_photo(FIRST_PHOTO, "other/generated-01/000.png")
    Path("other/labels.csv").write_text("path,label\ngenerated-01/000.png,generated-01\n")
    Path("images/generated-01").mkdir(parents=True)
    Path("images/generated-01/000.png").touch()
    Path("settings.toml").write_text('[data]\npath = "train.csv"\nimages = "images"\n')
    evaluation = invoke_json("evaluate", EXPORT_DIRECTORY, "other/labels.csv")
    assert evaluation["photos"][0]["nearest"]


def test_mirrored_copy_of_training_photo_is_flagged(invoke_json, face_directory):
    copy_photo(face_directory / "generated-01/009.png", "photos/generated-01/copy.png")
    for file in Path("photos/generated-01").iterdir():
        ImageOps.mirror(Image.open(file)).save(file)
    assert get_trained_paths(invoke_json("evaluate", EXPORT_DIRECTORY, "photos"))


@pytest.mark.integration
def test_output_has_all_results_and_names_stay_text(invoke_cli):
    shutil.copytree(FACE_DIRECTORY, "photos")
    Path("photos/generated-03").rename(f"photos/{STRANGER}")
    Path("photos/generated-02").rename("photos/Generated_02")
    Path("photos/generated-01/empty.png").touch()

    options = ("--include-trained", "--threshold", "-100", "--output", "output")
    text = invoke_cli("evaluate", EXPORT_DIRECTORY, "photos", *options).out

    assert "\x1b" not in text
    assert "1 × empty file" in text
    evaluation = json.loads(Path("output/evaluation.json").read_text())
    assert [person["person"] for person in evaluation["people"]] == ["generated-01", "generated-02"]
    assert evaluation["absent_people"] == ["generated-03"]
    assert evaluation["strangers"]["named"]["percent"] == 100
    assert len(read_table("output/photos.csv")) == len(evaluation["photos"])
    assert read_table("output/confusions.csv")[0]["person"].startswith("'=王")
    for name in ("people", "confusions", "curve", "errors"):
        assert len(Image.open(f"output/{name}.png").getcolors(2**24)) > 100


@pytest.mark.parametrize(("person", "is_known"), [("generated-01", True), ("other", False)])
@pytest.mark.parametrize("path", ["photos/{}/000.png", "photos/{}_1.png"])
def test_set_of_one_person_is_valid(invoke_json, person, is_known, path):
    copy_photo(FIRST_PHOTO, path.format(person))
    evaluation = invoke_json("evaluate", EXPORT_DIRECTORY, "photos")
    [photo] = evaluation["photos"]
    assert (photo["person"], photo["known"]) == (person, is_known)
    assert evaluation["curve"] is None


def test_split_option_selects_rows_of_table(invoke_json):
    rows = (f"{FACE_DIRECTORY}/generated-0{row}" for row in ("1/000.png,a,val", "2/000.png,b,test"))
    Path("photos.csv").write_text("\n".join(["path,label,split", *rows]))
    evaluation = invoke_json("evaluate", EXPORT_DIRECTORY, "photos.csv", "--split", "test")
    assert [photo["person"] for photo in evaluation["photos"]] == ["b"]


def test_spellings_match_only_if_unambiguous():
    labels = ["ada_byron", "7", "a", "bo li", "bo_li", "cy x"]
    people = ["Ada Byron", "007", "A", "Bo Li", "Cy X", "Cy_X"]
    assert match_people(labels, people) == {"ada_byron": "Ada Byron"}


def test_two_photos_get_verdict_only_with_threshold(invoke_cli, invoke_json):
    arguments = ("verify", EXPORT_DIRECTORY, FIRST_PHOTO)
    comparison = invoke_json(*arguments, FIRST_PHOTO)
    assert comparison["similarity"] == pytest.approx(1, abs=1e-4)
    assert comparison["same_person"] is None
    assert "no verifier" in comparison["reason"]
    assert invoke_cli(*arguments, FIRST_PHOTO, "--threshold", 0.99).out.startswith("The same")
    other_photo = FACE_DIRECTORY / "generated-02/000.png"
    assert invoke_cli(*arguments, other_photo, "--threshold", 0.99).out.startswith("Different")
    Path("empty.png").touch()
    assert invoke_cli(*arguments, "empty.png").out == "No verdict: empty.png: empty file.\n"


@pytest.mark.integration
def test_pairs_reproduce_comparisons_and_count_unusable_photos(
    invoke_cli, invoke_json, face_directory
):
    for name, directory in (("a", "generated-01"), ("b", "generated-02")):
        for number in (1, 2):
            source = face_directory / directory / f"{number:03}.png"
            copy_photo(source, f"root/{name}/{name}_{number:04}.png")
    Path("root/b/b_0003.jpg").touch()
    Path("pairs.txt").write_text("2 1\na 1 2\na 2 b 1\nb 1 2\na 1 b 3\n")

    options = ("--pairs", "pairs.txt", "--root", "root", "--output", "output")
    text = invoke_cli("verify", EXPORT_DIRECTORY, *options).out

    assert "2-fold accuracy" in text
    evaluation = json.loads(Path("output/verification.json").read_text())
    assert evaluation["unusable_photos"] == {"b/b_0003.jpg": "empty file"}
    assert evaluation["unusable_pairs"] == 1
    for pair in evaluation["pairs"]:
        photos = (f"root/{pair['first']}", f"root/{pair['second']}")
        expected = invoke_json("verify", EXPORT_DIRECTORY, *photos)["similarity"]
        assert pair["similarity"] == pytest.approx(expected, abs=1e-4)
    assert Image.open("output/roc.png").format == "PNG"


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("evaluate empty photos", "not an export"),
        ("evaluate export missing --output new", "missing"),
        ("evaluate export empty --output new", "no labelled photos"),
        ("evaluate export corrupted --output new", "empty file"),
        ("evaluate export photos --split test", "no test split"),
        ("evaluate export photos --output photos/new", "photo directory"),
        ("evaluate export photos --output export", "people.csv"),
        ("evaluate export photos --threshold nan", "--threshold"),
        ("verify export photos/a/0.png", "two photos"),
        ("verify export photos/a/0.png missing.png", "missing.png"),
        ("verify export photos/a/0.png photos", "a directory"),
        ("verify export --pairs pairs.txt", "--root"),
        ("verify export --pairs missing.txt --root photos --output new", "missing.txt"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_no_file(invoke_cli, arguments, expected_text):
    shutil.copytree(EXPORT_DIRECTORY, "export")
    copy_photo(FIRST_PHOTO, "photos/a/0.png")
    Path("empty").mkdir()
    Path("corrupted/a").mkdir(parents=True)
    Path("corrupted/a/0.png").touch()
    initial_paths = set(Path().rglob("*"))

    output = invoke_cli(*arguments.split(), exit_code=2)

    [error_line] = output.err.splitlines()
    assert expected_text in error_line
    assert not output.out
    assert set(Path().rglob("*")) == initial_paths

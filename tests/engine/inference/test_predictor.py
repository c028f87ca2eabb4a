import math
from dataclasses import replace
from pathlib import Path

import pytest

import labtui
from engine.common.errors import UserError
from engine.inference.predictor import Predictor
from engine.pipeline.recognizer import Prediction
from engine.pipeline.skip_reasons import EMPTY_FILE_REASON
from labtui.cli.commands.recognition import predict_labels

FIXTURE_DIRECTORY = Path(__file__).parents[2] / "fixtures/format-1"
EXPORT_DIRECTORY = FIXTURE_DIRECTORY / "export"
IMAGE_FILE = FIXTURE_DIRECTORY / "faces/generated-01/000.png"


@pytest.fixture(scope="module")
def predictor():
    return Predictor(EXPORT_DIRECTORY, threshold=-math.inf)


@pytest.fixture
def empty_file(tmp_path):
    (tmp_path / "empty.png").touch()
    return tmp_path / "empty.png"


def test_score_above_threshold_gives_nearest_label(predictor):
    prediction = predictor.predict(IMAGE_FILE)
    assert prediction.label == prediction.nearest
    assert prediction.label in predictor.labels


def test_score_below_threshold_gives_no_label(predictor):
    prediction = Predictor(EXPORT_DIRECTORY, threshold=math.inf).predict(IMAGE_FILE)
    assert prediction == replace(predictor.predict(IMAGE_FILE), label=None)


def test_embedding_is_returned_only_on_request(predictor):
    assert predictor.predict(IMAGE_FILE).embedding is None
    assert predictor.predict(IMAGE_FILE, embedding=True).embedding


def test_unusable_file_gets_only_a_reason(predictor, empty_file):
    expected = Prediction(path=str(empty_file), reason=EMPTY_FILE_REASON)
    assert predictor.predict(empty_file) == expected


def test_predictions_keep_input_order_across_batches(predictor, empty_file):
    paths = [empty_file, IMAGE_FILE] * 9
    actual = [(result.path, result.reason) for result in predictor.predict_all(paths)]
    expected = [(str(path), EMPTY_FILE_REASON if path == empty_file else None) for path in paths]
    assert actual == expected


def test_predict_all_treats_string_as_one_path(predictor):
    assert list(predictor.predict_all(str(IMAGE_FILE))) == [predictor.predict(IMAGE_FILE)]


@pytest.mark.parametrize("threshold", [math.nan, "high", 10**400], ids=["nan", "text", "huge"])
def test_invalid_threshold_is_rejected(threshold):
    with pytest.raises(UserError, match="threshold"):
        labtui.load(EXPORT_DIRECTORY, threshold)


def test_predict_command_rejects_nan_threshold():
    with pytest.raises(UserError, match=r"--threshold.*nan"):
        predict_labels(EXPORT_DIRECTORY, [IMAGE_FILE], threshold=math.nan)

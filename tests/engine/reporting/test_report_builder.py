import json

import pytest

from engine.reporting import report_builder, run_status
from engine.reporting.descriptions import format_best_backbone
from engine.reporting.report_schema import ReportData, ReportModel
from engine.runs.storage.run_reader import RunReader
from engine.settings.loading import validate_settings
from engine.settings.presets import get_preset_values
from tests.engine.reporting.simulated_run import build_best_model_report, write_finished_run
from tests.engine.search.simulation import create_settings
from tests.support.fake_run import FakeRun

PRIVATE_VALUE = "/home/alice/private"


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    return write_finished_run(
        tmp_path_factory.mktemp("runs") / "run", create_settings("replication")
    )


def add_private_key(function):
    return lambda argument: function(argument) | {"new_key": PRIVATE_VALUE}


@pytest.mark.parametrize(
    "function_name",
    ["build_run_status", "_build_dataset_status", "_build_round_status", "build_candidate_status"],
)
def test_new_status_key_does_not_enter_report(reader, monkeypatch, function_name):
    expected = build_best_model_report(reader)
    function = add_private_key(getattr(run_status, function_name))
    for module in (run_status, report_builder):
        monkeypatch.setattr(module, function_name, function, raising=False)
    assert PRIVATE_VALUE in json.dumps(run_status.build_run_status(reader))
    assert build_best_model_report(reader) == expected


def test_report_has_declared_keys(reader):
    report = build_best_model_report(reader)
    assert list(report) == list(ReportData.__annotations__)
    assert set(report["best"]) == set(ReportModel.__annotations__)


def test_error_messages_are_redacted(tmp_path):
    with FakeRun(tmp_path, round_count=1) as run:
        run.fail_candidate(run.tree.open_candidates[0], PRIVATE_VALUE)
        reader = RunReader.from_directory(run.run_directory)
    reader.phase = reader.state.phase = "failed"
    reader.state.failure = PRIVATE_VALUE
    assert json.dumps(run_status.build_run_status(reader)).count(PRIVATE_VALUE) == 2
    report = build_best_model_report(reader)
    assert PRIVATE_VALUE not in json.dumps(report)
    assert report["end_reason"]
    assert report["rounds"][1]["candidates"][0]["error"]


def test_settings_contain_no_directory(tmp_path):
    paths = {"data": {"path": PRIVATE_VALUE}, "model": {"teacher": f"{PRIVATE_VALUE}/large"}}
    settings = validate_settings(create_settings("single").model_dump(), paths)
    report = build_best_model_report(write_finished_run(tmp_path / "run", settings))
    assert PRIVATE_VALUE not in json.dumps(report)
    assert report["settings"]["model"]["teacher"] == "large"


@pytest.mark.parametrize(
    ("strategy_name", "expected_tables"),
    [
        ("replication", {"train", "search", "data", "model"}),
        ("single", {"train", "data", "model"}),
        ("expansion", set()),
    ],
)
def test_paper_differences_depend_on_strategy(tmp_path, strategy_name, expected_tables):
    reader = write_finished_run(tmp_path / "run", create_settings(strategy_name))
    differences = build_best_model_report(reader)["departures_from_paper"]
    assert {row["setting"].partition(".")[0] for row in differences} == expected_tables


def test_report_describes_distilled_preset(tmp_path):
    settings = create_settings("single")
    preset_values = get_preset_values("distilled", settings)
    settings = validate_settings(settings.model_dump(), preset_values, {"data": {"cropped": False}})
    report = build_best_model_report(write_finished_run(tmp_path / "run", settings))
    reproduced_settings = validate_settings(report["settings"])
    assert reproduced_settings.data.align
    assert reproduced_settings.data.cropped is False
    differences = {row["setting"] for row in report["departures_from_paper"]}
    assert differences >= {"data.align", "train.blends"}
    assert "train.label_smoothing" not in differences  # CosFace ignores it
    assert "distilled from dlib's face network" in format_best_backbone(report)


def test_curve_continues_epoch_count_of_parent(reader):
    curves = build_best_model_report(reader)["curves"]
    last_epochs = [curves[name][-1]["epoch"] for name in ("base", "r1-control", "r2-control")]
    assert last_epochs == [1, 2, 3]

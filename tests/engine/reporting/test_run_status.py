from engine.reporting import command_schema, report_schema
from engine.reporting.run_comparison import build_comparison_row
from engine.reporting.run_status import build_run_status
from engine.runs.storage.run_reader import RunReader
from tests.support.fake_run import FakeRun


def test_status_and_comparison_row_have_declared_keys(tmp_path):
    with FakeRun(tmp_path, round_count=1) as run:
        reader = RunReader.from_directory(run.run_directory)
    status = build_run_status(reader)
    assert list(status) == list(command_schema.RunStatus.__annotations__)
    assert list(status["best"]) == list(command_schema.CandidateStatus.__annotations__)
    assert list(status["best"]["spec"]) == list(report_schema.SpecData.__annotations__)
    assert set(build_comparison_row(reader)) == set(command_schema.RunComparisonRow.__annotations__)

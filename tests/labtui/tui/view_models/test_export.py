import pytest

from engine.common.errors import UserError
from labtui.tui.view_models.export import ExportViewModel


@pytest.fixture
def view_model(fake_run, workspace):
    return ExportViewModel(workspace.read_run("faces-03"))


def test_best_model_is_listed_first(view_model):
    assert view_model.candidates[0] is view_model.best_candidate


def test_output_directory_inside_run_is_rejected(view_model, fake_run):
    with pytest.raises(UserError, match="faces-03"):
        view_model.validate_directory(fake_run.run_directory.path / "out")


def test_fastest_model_follows_the_best_and_the_front_is_sorted_by_latency(compact_reader):
    view_model = ExportViewModel(compact_reader)
    front = view_model.candidates[: len(view_model.pareto_front)]
    assert [candidate.id for candidate in front[:2]] == ["base", "r1-late-channels"]
    assert front[1] is view_model.fastest_candidate
    assert front == view_model.pareto_front[::-1]

import pytest

from engine.common.errors import UserError
from labtui.tui.view_models.compare import CompareViewModel
from tests.support.fake_run import FakeRun


def test_run_whose_name_selects_another_run_is_not_written(fake_run, workspace):
    with FakeRun(workspace.path / "other-project", round_count=1) as namesake:
        view_model = CompareViewModel([namesake.run_directory], workspace.path / "runs")
    with pytest.raises(UserError, match="has the name of a run in"):
        view_model.write_files("figures")

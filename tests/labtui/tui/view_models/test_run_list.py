from engine.runs.storage.events import ControllerEnded
from labtui.tui.view_models.run_list import RunOrder, RunSummaryCache
from tests.support.fake_run import FakeRun


def test_oldest_run_is_the_baseline_unless_the_list_was_sorted(workspace):
    directories = []
    for name in ("older", "newer"):
        with FakeRun(workspace.path / "runs", name, round_count=1) as run:
            run.record_event(ControllerEnded(state="paused"))
            directories.append(run.run_directory)
    cache = RunSummaryCache()
    cache.update_summaries(directories)

    def get_baseline_name(order):
        summaries = order.sort_summaries(cache.get_summaries(directories))
        return order.sort_for_comparison(summaries)[0].directory.name

    assert get_baseline_name(RunOrder()) == "older"
    assert get_baseline_name(RunOrder("Name")) == "newer"

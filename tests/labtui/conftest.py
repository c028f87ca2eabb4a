import pytest

from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.run_reader import RunReader
from tests.engine.search.simulation import SearchSimulator, SimulatedResult, create_settings
from tests.support.fake_run import FakeRun


@pytest.fixture(autouse=True)
def enter_workspace(workspace, monkeypatch):
    """Work in the workspace, and tag child processes so that the workspace kills them at exit."""
    for name, value in workspace.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(workspace.path)


@pytest.fixture
def fake_run(workspace):
    with FakeRun(workspace.path / "runs") as run:
        yield run


@pytest.fixture
def compact_reader(workspace):
    """A compact search whose best model is the base. Only round 1's winner is within noise."""

    def get_result(candidate):
        if candidate.id == "base":
            return SimulatedResult(90)
        if candidate.id == "r1-late-channels":
            return SimulatedResult(89.5)
        return SimulatedResult(80 - candidate.round_number)

    reader = RunReader(RunDirectory(workspace.path / "runs/small"))
    simulator = SearchSimulator(create_settings("compact", max_rounds=3))
    reader.state.tree = simulator.run_search(get_result)
    return reader

"""`labtui extend` on simulated runs: its validation, its crash recovery and its report."""

import asyncio
import shutil
from pathlib import Path

import pytest

from engine.common.errors import UserError
from engine.reporting.report_builder import build_report
from engine.reporting.sections import build_sections
from engine.runs.operations import lifecycle
from engine.runs.operations.confirmation import create_confirmation
from engine.runs.operations.extension import record_extension
from engine.runs.storage import events
from engine.runs.storage.journal import JournalWriter
from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.run_reader import RunReader, find_current_confirmation
from engine.runs.storage.state import RunState
from engine.search.registry import create_strategy
from engine.training.jobs import ScoringJob, TrainingJob
from labtui.formatting.event_messages import EventMessageFeed
from labtui.formatting.status_text import format_phase, format_status_detail
from tests.support.fake_run import FakeRun
from tests.support.simulated_run import SimulatedRun

ONE_ROUND = {"strategy": "replication", "positions": [3, 8], "max_rounds": 1}
STORED_RUNS = Path(__file__).parents[3] / "fixtures/format-1/mobilenet/runs"


@pytest.fixture
def finished_run(tmp_path, prepared_data):
    run = SimulatedRun(tmp_path, prepared_data, search=ONE_ROUND)
    run.run_controller()
    return run


def read_run(run):
    return RunReader.from_directory(run.directory)


def build_run_report(run):
    reader = read_run(run)
    return build_report(reader, reader.state.tree.best, measure_latency_ms=lambda spec: 1.0)


def assert_extension_refused(directory, message):
    journal = directory.journal_file.read_bytes()
    with pytest.raises(UserError, match=message):
        lifecycle.extend_run(directory, 1)
    assert directory.journal_file.read_bytes() == journal
    assert not directory.is_locked()


def test_extensions_score_each_model_once_and_report_every_scoring(finished_run):
    report = build_run_report(finished_run)
    assert "scored once: 3 models at round 1." in build_sections(report)[0].text
    assert not any("extended" in paragraph for paragraph in report["answer"])

    for round_count in (2, 1):
        record_extension(finished_run.directory, round_count)
        tree = finished_run.run_controller().tree
    report = build_run_report(finished_run)
    assert report["extensions"] == 2
    assert report["test_scorings"][1] == {
        "run": "simulated",
        "round": 3,
        "models": [tree.rounds[3].winner.id, "r3-control"],
    }
    assert report["comparison"]["control"] == "r4-control"
    expected = "3 times: 3 models at round 1; 2 models at round 3; 2 models at round 4."
    assert expected in " ".join(report["answer"])
    assert sum(isinstance(job, ScoringJob) for job in finished_run.jobs) == 7


def test_stopped_candidate_restarts_from_its_parent(tmp_path, prepared_data):
    async def request_stop():
        await run.wait_until(lambda: len(run.jobs) == 3)
        await asyncio.sleep(0.5)
        run.directory.add_request("stop")

    run = SimulatedRun(tmp_path, prepared_data, search=ONE_ROUND)
    run.step_count = 4
    _, stopped, _ = run.run_controller(request_stop).tree.open_candidates
    assert (stopped.state, bool(stopped.file)) == ("pruned", True)
    run.directory.remove_request("stop")
    run.jobs.clear()
    record_extension(run.directory, 1)
    tree = run.run_controller().tree
    jobs = [job for job in run.jobs if isinstance(job, TrainingJob)]
    assert [(job.parent_file, job.checkpoint_file) for job in jobs] == [(tree.base.file, None)] * 2
    assert {candidate.state for candidate in tree.candidates.values()} == {"done"}


def test_crash_before_controller_starts_leaves_resumable_run(finished_run, monkeypatch):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    directory = finished_run.directory
    directory.add_request("pause")  # as a `pause` that lost the race with the run's end leaves it
    monkeypatch.setattr(lifecycle, "spawn_controller", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        lifecycle.extend_run(directory, 1)
    assert read_run(finished_run).phase == "interrupted"
    assert not directory.read_requests().pause
    assert_extension_refused(directory, "has not finished.*labtui resume simulated")
    assert finished_run.run_controller().tree.last_won_round.number == 2


def test_open_reader_shows_extension_without_counting_idle_time(finished_run):
    reader = read_run(finished_run)
    feed = EventMessageFeed(reader)
    record_extension(finished_run.directory, 2)
    (message,) = feed.consume_entries(reader.read_updates())
    assert message.text == "extended to round 3"
    assert "scoring" not in format_phase(reader)
    assert "Finished" not in format_status_detail(reader)

    state = RunState(phase="finished", controller=reader.state.controller)
    state.apply_entry(events.JournalEntry(time=3600, event=events.SearchExtended(round_count=1)))
    assert state.elapsed_seconds == 0


def test_confirmation_is_obsolete_once_extension_selects_another_architecture(finished_run):
    confirmation = create_confirmation(read_run(finished_run), None)
    search_directory = finished_run.directory
    finished_run.directory = confirmation.directory
    finished_run.settings = confirmation.directory.read_settings()
    finished_run.run_controller()
    assert_extension_refused(confirmation.directory, "not an architecture search")
    finished_run.directory = search_directory
    finished_run.settings = search_directory.read_settings()

    record_extension(search_directory, 1)
    assert find_current_confirmation(read_run(finished_run))
    finished_run.run_controller()
    report = build_run_report(finished_run)
    assert report["confirmation"] is None
    assert "6 models in the confirmation" in " ".join(report["answer"])
    with pytest.raises(UserError, match="before it was extended"):
        create_confirmation(read_run(finished_run), None)


def test_live_run_is_refused(tmp_path):
    with FakeRun(tmp_path, round_count=1) as run, pytest.raises(UserError, match="already running"):
        lifecycle.extend_run(run.run_directory, 1)


def test_missing_parent_weights_are_refused(finished_run):
    winner = read_run(finished_run).state.tree.rounds[1].winner
    (finished_run.directory.path / winner.file).unlink()
    assert_extension_refused(finished_run.directory, f"the weights of {winner.id}, is missing")


def test_exhausted_budget_is_refused(tmp_path, prepared_data, finished_run):
    spec = create_strategy(finished_run.settings, len(prepared_data.labels)).base_spec
    search = ONE_ROUND | {"max_params": spec.parameter_count}
    run = SimulatedRun(tmp_path / "budget", prepared_data, search=search)
    run.run_controller()
    assert_extension_refused(run.directory, "any further replica would exceed the budget")


def test_stopped_run_of_format_1_can_be_extended(tmp_path):
    directory = RunDirectory(shutil.copytree(STORED_RUNS / "paused", tmp_path / "paused"))
    writer = JournalWriter(directory.journal_file, directory.journal_file.stat().st_size)
    writer.append_event(events.SearchEndedEvent(reason="stopped by the operator"))
    writer.append_event(events.ControllerEnded(state="finished"))
    record_extension(directory, 1)
    candidates = RunReader.from_directory(directory).state.tree.open_candidates
    assert [(item.state, item.file) for item in candidates] == [("waiting", None)] * 2

import pytest

from engine.runs.storage.run_reader import RunReader
from engine.search.registry import STRATEGIES
from tests.engine.reporting.simulated_run import build_best_model_report, write_finished_run
from tests.engine.search.simulation import create_settings
from tests.support.fake_run import FakeRun


def format_run_summary(tmp_path, settings):
    reader = write_finished_run(tmp_path / "run", settings)
    return "\n".join(build_best_model_report(reader)["answer"])


def test_summary_of_running_search_is_provisional(tmp_path):
    with FakeRun(tmp_path, round_count=2) as run:
        report = build_best_model_report(RunReader.from_directory(run.run_directory))
    best_paragraph, control_paragraph, _ = report["answer"]
    assert "so far" in best_paragraph
    assert "optimistic" in best_paragraph
    assert "when the search ends" in control_paragraph


@pytest.mark.parametrize("strategy_name", STRATEGIES)
def test_summary_compares_with_control_only_after_search(tmp_path, strategy_name):
    summary = format_run_summary(tmp_path, create_settings(strategy_name))
    description = STRATEGIES[strategy_name].describe_search()
    assert ("equally trained control" in summary) == description.is_architecture_search
    assert (f"whether {description.gain_cause} helped" in summary) == (
        description.is_architecture_search
    )


def test_summary_states_that_control_is_missing(tmp_path):
    summary = format_run_summary(tmp_path, create_settings("replication", control=False))
    assert "No control" in summary


def test_summary_states_that_network_did_not_grow(tmp_path):
    summary = format_run_summary(tmp_path, create_settings("expansion", growth_ratio=2))
    assert STRATEGIES["expansion"].describe_search().unmodified_text in summary


def test_summary_states_budget_that_shrank_base_model(tmp_path):
    settings = create_settings("layernas", trials=1, max_params=2_000_000)
    summary = format_run_summary(tmp_path, settings)
    assert "2,000,000 parameters" in summary
    assert "cut to fit" in summary


@pytest.mark.parametrize("strategy_name", ["compact", "single"])
def test_summary_states_latency_budget_only_if_it_was_applied(tmp_path, strategy_name):
    summary = format_run_summary(tmp_path, create_settings(strategy_name, max_latency_ms=1.5))
    assert ("The budget was 1.5 ms." in summary) == (strategy_name == "compact")

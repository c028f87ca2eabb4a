from engine.reporting.tables import create_round_table
from tests.engine.reporting.simulated_run import build_best_model_report, write_finished_run
from tests.engine.search.simulation import create_settings


def test_pruned_candidate_shows_its_probe_instead_of_an_epoch_count(tmp_path):
    settings = create_settings("replication", epochs=20, max_rounds=1)
    report = build_best_model_report(write_finished_run(tmp_path / "run", settings))
    rows = create_round_table(report["rounds"][1]).rows
    assert {epochs for _, result, epochs, *_ in rows if result == "pruned"} == {"probe"}

from engine.reporting.tree_chart import draw_search_tree
from engine.runs.storage.run_reader import RunReader
from tests.engine.reporting.simulated_run import build_best_model_report, write_finished_run
from tests.engine.search.simulation import create_settings
from tests.support.fake_run import FakeRun


def test_long_search_fits_a_page_and_names_the_omitted_rounds(tmp_path):
    with FakeRun(tmp_path, round_count=14, positions=[3]) as run:
        report = build_best_model_report(RunReader.from_directory(run.run_directory))
    (axes,) = draw_search_tree(report).axes
    assert [label.get_text() for label in axes.get_yticklabels()] == [
        f"round {number}" for number in (*range(6), *range(9, 15))
    ]
    assert axes.texts[0].get_text() == "rounds 6 to 8 are not drawn"


def test_node_of_a_lower_resolution_names_its_input_size(tmp_path):
    reader = write_finished_run(tmp_path / "run", create_settings("compact", max_rounds=1))
    (axes,) = draw_search_tree(build_best_model_report(reader)).axes
    names = [text.get_text().partition("\n")[0] for text in axes.texts]
    assert f"{reader.state.tree.candidates['r1-resolution'].spec.input_size}px" in names
    assert "unchanged" not in names

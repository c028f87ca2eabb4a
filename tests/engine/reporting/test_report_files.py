import csv
import io
import json
import re

import pytest

from engine.reporting.report_files import render_report_files
from engine.runs.storage.run_reader import RunReader
from engine.training.results import ScoringResult
from tests.engine.reporting.simulated_run import build_best_model_report
from tests.support.fake_run import FakeRun
from tests.support.latex import compile_tables, run_program

pytestmark = pytest.mark.integration  # drawing the charts takes about a second

MARKUP_LABEL = "<b>=1+1|x [a](b)"
CONTROL_LABEL = "\x1b[2J\x9b\u202e"
FORMULA_LABEL = "=1+1"


@pytest.fixture(scope="module")
def runs_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="module")
def file_contents(runs_directory):
    """The report of a running search with unsafe labels, and an error that contains a path."""
    with FakeRun(runs_directory, "a_b_c", round_count=2) as run:
        run.fail_candidate(run.tree.open_candidates[0], f"see {runs_directory}")
        reader = RunReader.from_directory(run.run_directory)
        classes = {
            "labels": [MARKUP_LABEL, FORMULA_LABEL, CONTROL_LABEL, "untested"],
            "tested": [2, 8, 1, 0],
        }
        reader.state.data = reader.state.data.model_copy(update=classes)
        reader.state.tree.best.record_test_result(
            ScoringResult(
                accuracy=70,
                misclassifications={0: 1, 2: 0, 3: 0, 10: 1},
                fixation_paths=[[(0.5, 0.5), (0, 1), (0.5, 0.5)]] * 2,
            )
        )
        return render_report_files(build_best_model_report(reader))


@pytest.fixture(scope="module")
def report_files(file_contents):
    """The text files among `file_contents`."""
    return {
        name: content.decode()
        for name, content in file_contents.items()
        if not name.endswith((".pdf", ".png"))
    }


def parse_csv(text):
    return list(csv.reader(io.StringIO(text)))


def test_html_embeds_every_chart_and_loads_no_resource(report_files):
    html = report_files["report.html"]
    assert html.count("<svg") == 6
    assert not re.search(r"<(img|image|script|link)|(src|href)=\"[^#]", html)


def test_no_file_contains_local_path(report_files, runs_directory):
    assert str(runs_directory) not in "".join(report_files.values())


def test_no_file_contains_terminal_control_characters(report_files):
    for name, content in report_files.items():
        assert not re.search("[\x1b\x9b\u202e]", content), name
    assert r"\x1b[2J\x9b\u202e" in report_files["report.md"]
    assert json.loads(report_files["report.json"])["people"][2]["person"] == CONTROL_LABEL


def test_html_escapes_labels(report_files):
    assert "<b>" not in report_files["report.html"]
    assert report_files["report.html"].count("&lt;b&gt;") == 2


def test_markdown_escapes_labels_and_run_name(report_files):
    assert report_files["report.md"].count(r"\<b\>=1+1\|x [a]\(b)") == 2
    assert report_files["report.md"].startswith("# a\\_b\\_c\n")


def test_class_csv_has_one_row_per_class_and_escapes_formulas(report_files):
    assert parse_csv(report_files["people.csv"]) == [
        ["\ufeffperson", "test_photos", "test_accuracy", "most_taken_for"],
        [MARKUP_LABEL, "2", "50.0", f"'{FORMULA_LABEL}"],
        [f"'{FORMULA_LABEL}", "8", "75.0", MARKUP_LABEL],
        [r"'\x1b[2J\x9b\u202e", "1", "0.0", f"'{FORMULA_LABEL}"],
        ["untested", "0", "", ""],
    ]


def test_round_csv_has_one_row_per_candidate(report_files):
    rounds = json.loads(report_files["report.json"])["rounds"]
    rows = csv.DictReader(io.StringIO(report_files["rounds.csv"]))
    assert [(row["id"], row["winner"]) for row in rows] == [
        (candidate["id"], str(candidate["id"] == search_round["winner"]))
        for search_round in rounds
        for candidate in search_round["candidates"]
    ]


def test_each_chart_and_table_has_both_formats(file_contents):
    charts = "cost", "curves", "fixations", "rounds", "timeline", "tree"
    tables = "candidates", "confusions", "devices", "paper_differences", "pareto_front"
    assert {name for name in file_contents if "/" in name} == {
        *(f"report_charts/{name}.{suffix}" for name in charts for suffix in ("pdf", "png")),
        *(f"report_tables/{name}.{suffix}" for name in tables for suffix in ("tex", "csv")),
    }


def test_curve_csv_has_every_point_of_the_report(report_files):
    curves = json.loads(report_files["report.json"])["curves"]
    assert list(csv.DictReader(io.StringIO(report_files["curves.csv"]))) == [
        {"candidate": candidate_id} | {key: str(value) for key, value in point.items()}
        for candidate_id, curve in curves.items()
        for point in curve
    ]


def test_candidate_csv_has_the_unrounded_numbers(report_files):
    base = json.loads(report_files["report.json"])["rounds"][0]["candidates"][0]
    row = parse_csv(report_files["report_tables/candidates.csv"])[1]
    assert [float(row[index]) for index in (4, 6, 7)] == [
        base[key] for key in ("val_accuracy", "params", "madds")
    ]


@pytest.mark.system
def test_pdflatex_compiles_every_table_with_literal_labels(file_contents, tmp_path):
    sources = [content for name, content in file_contents.items() if name.endswith(".tex")]
    text, _ = compile_tables(tmp_path, sources)
    assert text.count(MARKUP_LABEL) == 2
    assert r"\x1b[2J\x9b\u202e" in text


@pytest.mark.system
def test_tree_pdf_names_each_round(file_contents, tmp_path):
    (tmp_path / "tree.pdf").write_bytes(file_contents["report_charts/tree.pdf"])
    text = run_program("pdftotext", tmp_path / "tree.pdf", "-")
    assert re.findall(r"round (\d)", text) == ["0", "1", "2"]

import csv

import pytest
from rich.text import Text

from engine.reporting.comparison_files import COMPARISON_FILES, render_comparison_files
from engine.reporting.comparison_groups import group_runs
from engine.reporting.table_model import ReportTable
from labtui.cli.comparison_output import print_comparison, split_table
from tests.support.latex import compile_tables
from tests.support.stored_runs import write_finished_run, write_new_run


@pytest.fixture
def readers(workspace):
    runs_path = workspace.path / "runs"
    return [
        write_finished_run(runs_path, "_a", range(40)),
        write_finished_run(runs_path, "b_1", range(20), 5, model={"teacher": "/$x$ & 5%_#"}),
        write_new_run(runs_path, "unstarted", model={"input": "rgb"}),
    ]


def read_csv(file):
    with file.open(encoding="utf-8-sig", newline="") as lines:
        return list(csv.DictReader(lines))


def test_output_has_private_files_and_keeps_an_edited_one(workspace, readers, invoke_cli):
    arguments = "compare", *(reader.directory.name for reader in readers), "--output", "paper"
    assert "†5" in invoke_cli(*arguments).out
    output_path = workspace.path / "paper"
    assert {(output_path / name).stat().st_mode & 0o777 for name in COMPARISON_FILES} == {0o600}
    row = read_csv(output_path / "comparison.csv")[1]
    assert (row["gain"], row["length differs"]) == ("10.0", "true")
    assert 0 < float(row["gain 95 % CI low"]) < 10
    assert [row["epochs"] for row in read_csv(output_path / "runs.csv")] == ["3", "5", ""]
    assert [row["run"] for row in read_csv(output_path / "curves.csv")] == ["_a"] * 3 + ["b_1"] * 5

    (output_path / "accuracy.tex").write_text("edited")
    assert "has been edited" in invoke_cli(*arguments, exit_code=2).err
    assert (output_path / "accuracy.tex").read_text() == "edited"


@pytest.mark.system
def test_latex_compiles_the_tables(tmp_path, readers):
    files = render_comparison_files(group_runs(readers))
    text, _ = compile_tables(tmp_path, [files["accuracy.tex"], files["speed.tex"]])
    assert "$x$ & 5%" in text and "90.00" in text and "images/s" in text


@pytest.mark.parametrize(
    ("max_width", "expected"),
    [
        (22, [["a", "b", "b CI"]]),
        (21, [["a"], ["b", "b CI"]]),
        (1, [["a"], ["b", "b CI"]]),
    ],
)
def test_narrow_terminal_gets_every_column_beside_the_labels(max_width, expected):
    table = ReportTable(["name", "a", "b", "b CI"], [["x", "1.00", "2.00", "3.00"]])
    headings = [part.headings for part in split_table(table, max_width)]
    assert headings == [["name", *part] for part in expected]


def test_wide_labels_do_not_wrap_the_numbers(readers, capsys, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "50")
    print_comparison(readers)
    output = Text.from_ansi(capsys.readouterr().out).plain
    assert max(map(len, output.splitlines())) <= 50
    assert output.count("unstarted  ") == 1
    assert "images/s" in output

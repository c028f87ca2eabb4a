from engine.reporting.table_model import ReportTable
from labtui.rendering.comparison import render_comparison

TABLE = ReportTable(
    ["run", "input", "test %", "images/s"],
    [["a\x1b", "rgb", "91.25", "12,345"], ["b", "rgb", "90.00", "400"]],
    text_column_count=2,
)


def test_column_that_does_not_fit_is_named_and_never_truncated():
    lines = [line.plain for line in render_comparison(TABLE, 22, skipped_column_count=0)]
    assert lines[:3] == ["run    test %", r"a\x1b   91.25", "b       90.00"]
    assert " ".join(lines[4:]) == "← → show images/s. All rows have input rgb."


def test_scrolling_keeps_the_labels():
    lines = render_comparison(TABLE, 22, skipped_column_count=1)
    assert lines[1].plain == r"a\x1b    12,345"


def test_labels_wider_than_half_the_screen_are_listed_by_row_number():
    table = TABLE._replace(
        rows=[["first-search", "rgb", "91.25", "12,345"], ["b", "rgb+d", "90.00", "400"]]
    )
    assert [line.plain for line in render_comparison(table, 24, skipped_column_count=0)][:7] == [
        "row  run           input",
        "1    first-search  rgb",
        "2    b             rgb+d",
        "",
        "row  test %  images/s",
        "1     91.25    12,345",
        "2     90.00       400",
    ]

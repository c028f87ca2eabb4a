import pytest

from engine.cluster.server_snapshot import ServerSnapshot
from labtui.rendering.meters import render_sparkline, render_temperature
from labtui.rendering.server_strip import render_server_strip
from labtui.rendering.servers import list_column_headings, render_servers
from tests.support.fake_run import FakeRun


@pytest.mark.parametrize("width", [75, 76, 96, 109, 110, 156, 250])
def test_rows_fit_and_align_with_headings(fake_run, width):
    _, gpu_row, *_ = rows = render_servers(fake_run.servers, {"server1:0": "control"}, width, {})
    *columns, _status_column = list_column_headings(fake_run.servers, width)
    assert max(row.cell_len for row in rows) <= width
    assert gpu_row.plain.index("▶") == sum(size + 1 for _, size in columns)


@pytest.mark.parametrize(
    ("celsius", "expected_text", "expected_style"),
    [(69, " 69°C", "green"), (70, " 70°C", "yellow"), (85, "!85°C", "bold red")],
)
def test_temperature_is_coloured_by_level(celsius, expected_text, expected_style):
    text = render_temperature(celsius)
    assert (text.plain, text.spans[0].style) == (expected_text, expected_style)


def test_full_sparkline_leaves_a_gap_to_the_row_above():
    assert render_sparkline([None, 0, 50, 100, 120], 6, "blue").plain == "..▁▃▅▅"


def test_strip_of_16_gpus_fits_80_columns_and_starts_with_a_lost_server(workspace):
    with FakeRun(workspace.path / "runs", round_count=1, gpu_counts=(8, 8)) as run:
        servers = [*run.servers, ServerSnapshot(name="server3", state="lost")]
    strip = render_server_strip(servers, 78)
    assert strip.cell_len <= 78
    assert strip.plain.startswith("server3 ✗ unreachable  server1 ")
    assert sum(glyph in "▁▂▃▄▅" for glyph in strip.plain) == 16

from hypothesis import given
from hypothesis import strategies as st

from labtui.rendering.plot import Y_AXIS_WIDTH, PlotSeries, render_plot

MAX_POINT_COUNT = 300


@given(
    curves=st.lists(st.lists(st.floats(0, 100), max_size=MAX_POINT_COUNT), max_size=3),
    width=st.integers(9, 60),
    height=st.integers(3, 20),
)
def test_plot_has_requested_width_and_height(curves, width, height):
    series_list = [PlotSeries(list(enumerate(values)), style="") for values in curves]
    lines = render_plot(series_list, MAX_POINT_COUNT, decimal_count=2, width=width, height=height)
    assert len(lines) == height
    assert {line.cell_len for line in lines[:-1]} == {width}


def test_increasing_series_spans_bottom_left_to_top_right():
    series = PlotSeries([(0, 5), (4, 9)], style="")
    lines = render_plot([series], max_x=4, decimal_count=1, width=20, height=5)
    top_row, *_, bottom_row, _x_axis = (line.plain for line in lines)
    assert top_row.startswith("   9.0┤ ")
    assert top_row[-1] != " "
    assert bottom_row.startswith("   5.0┤")
    assert bottom_row[Y_AXIS_WIDTH] != " "
    assert bottom_row[-1] == " "


@given(values=st.lists(st.floats(0, 100), min_size=2, max_size=60), width=st.integers(20, 60))
def test_series_with_markers_and_its_tied_series_are_both_visible(values, width):
    points = list(enumerate(values))
    series_list = [PlotSeries(points, "magenta", marker="×"), PlotSeries(points, "cyan")]
    lines = render_plot(series_list, len(values) - 1, decimal_count=2, width=width, height=8)
    assert "×" in "".join(line.plain for line in lines)
    assert {"magenta", "cyan"} <= {span.style for line in lines for span in line.spans}

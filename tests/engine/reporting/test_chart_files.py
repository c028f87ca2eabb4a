import io

import matplotlib
import pytest
from PIL import Image

from engine.reporting.chart_files import render_chart_files
from engine.reporting.chart_style import RC_PARAMETERS, create_figure
from tests.support.latex import run_program

AXIS_LABEL = "cost in $x^2$ and 5 %"


@matplotlib.rc_context(RC_PARAMETERS)
def draw_chart():
    figure = create_figure(2)
    figure.add_subplot(xlabel=AXIS_LABEL, xticks=[], yticks=[]).plot([1, 2])
    return figure


@pytest.fixture(scope="module")
def chart_files():
    return render_chart_files("cost", draw_chart())


@pytest.mark.system
def test_pdf_has_literal_text_in_an_embedded_truetype_font(chart_files, tmp_path):
    file = tmp_path / "cost.pdf"
    file.write_bytes(chart_files["cost.pdf"])
    assert AXIS_LABEL in run_program("pdftotext", file, "-")
    (font,) = run_program("pdffonts", file).splitlines()[2:]
    assert font.split()[1:5] == ["CID", "TrueType", "Identity-H", "yes"]


def test_png_has_print_resolution(chart_files):
    image = Image.open(io.BytesIO(chart_files["cost.png"]))
    assert (image.format, image.height) == ("PNG", 400)


def test_equal_figures_give_equal_files(chart_files):
    assert render_chart_files("cost", draw_chart()) == chart_files

import csv
import io
import random
import re
import string
import sys
import unicodedata

import pytest

from engine.reporting.table_files import format_csv_table, format_latex_table, render_table_files
from engine.reporting.table_model import NumberCell, ReportTable, format_number
from tests.support.latex import compile_tables

LITERAL_NAMES = (
    "[5,15]",
    "*star",
    r"\input{missing}",
    r"\end{tabular}",
    "R&D 100% #1",
    "}{ <a|b>",
    "a--b---c",
    'say "x"',
)
LATIN_NAMES = "José Müller", "Dvořák", "Straße", "Søren", "Franc\u0327ois"
OTHER_NAMES = "王伟", "Иван Петров", "محمد", "Nguyễn", "Wałęsa", "😀", "a\x1b[2J\nb", "\udcff"


def create_name_table(names):
    rows = [(name, format_number(-index, "+.1f")) for index, name in enumerate(names)]
    return ReportTable(("Person", "Gain % over the control"), rows, 1, "a\n\\stop", 1)


def compile_names(directory, names, engine="pdflatex"):
    source = render_table_files("names", create_name_table(names))["names.tex"]
    text, log = compile_tables(directory, [source], engine)
    assert "Missing character" not in log
    return unicodedata.normalize("NFC", text), log


def test_latex_table_has_booktabs_rules_alignment_and_highlight():
    table = ReportTable(("Name", "Gain"), [("a_b", "-1.5"), ("c", "")], highlighted_row_index=1)
    assert format_latex_table(table).splitlines()[1:] == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"Name & Gain \\",
        r"\midrule",
        r"a\_b & $-$1.5 \\",
        r"\textbf{c} &  \\",
        r"\bottomrule",
        r"\end{tabular}%",
    ]


def test_csv_table_has_unrounded_numbers_and_no_formula():
    row = "=1+1", NumberCell(1234567, "1.23 M"), format_number(-0.125, "+.1f"), format_number(None)
    text = format_csv_table(ReportTable(("@name", "a", "b", "c"), [row]))
    assert list(csv.reader(io.StringIO(text))) == [
        ["'@name", "a", "b", "c"],
        ["'=1+1", "1234567", "-0.125", ""],
    ]


def test_csv_table_with_non_ascii_text_has_byte_order_mark():
    assert format_csv_table(ReportTable(("Person",), [("王",)])) == "\ufeffPerson\r\n王\r\n"


@pytest.mark.system
def test_pdflatex_prints_names_literally_or_as_code_points(tmp_path):
    text, log = compile_names(tmp_path, LITERAL_NAMES + LATIN_NAMES + OTHER_NAMES)
    for name in LITERAL_NAMES + LATIN_NAMES:
        assert unicodedata.normalize("NFC", name) in text
    assert "[U+738B][U+4F1F]" in text
    assert r"a\x1b[2J\x0ab" in text
    assert "Overfull" not in log


@pytest.mark.system
def test_pdflatex_compiles_random_text_over_several_pages(tmp_path):
    generator = random.Random(0)
    names = ["".join(generator.choices(string.punctuation + " a", k=8)) for _ in range(100)]
    names += ["".join(map(chr, range(start, start + 4))) for start in range(0, 0x250, 4)]
    names += [chr(generator.randrange(sys.maxunicode)) for _ in range(100)]
    text, log = compile_names(tmp_path, names)
    assert len(re.findall(r"\d\.0$", text, re.MULTILINE)) == len(names)
    assert "Overfull" not in log

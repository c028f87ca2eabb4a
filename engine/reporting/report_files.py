"""Renders a report as HTML, Markdown, CSV and JSON, with each chart and table as its own files."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import jinja2

from engine.common.text import escape_terminal_controls, format_csv
from engine.reporting.chart_files import render_chart_files, render_svg
from engine.reporting.charts import draw_charts
from engine.reporting.curves import CURVE_COLUMNS, iterate_curve_rows
from engine.reporting.file_names import (
    CHART_DIRECTORY,
    CLASS_METRICS_FILE,
    CURVES_FILE,
    HTML_FILE,
    JSON_FILE,
    MARKDOWN_FILE,
    ROUNDS_FILE,
    TABLE_DIRECTORY,
)
from engine.reporting.report_schema import ReportData
from engine.reporting.sections import build_sections
from engine.reporting.table_files import BYTE_ORDER_MARK, render_table_files
from engine.reporting.tables import create_candidate_table

_ROUND_COLUMNS = (
    "round",
    "id",
    "config",
    "control",
    "winner",
    "state",
    "epochs",
    "val_accuracy",
    "test_accuracy",
    "params",
    "madds",
    "devices",
    "images_per_s",
)
_CLASS_COLUMNS = "person", "test_photos", "test_accuracy", "most_taken_for"
_MARKDOWN_SYNTAX = re.compile(
    r"""
    [\\`*_<>|&~\#$@]
    | (?<=\])[(\[:]        # what would make a link of brackets, which configs like [5,15] need
    | :(?=//) | (?<=www)\. # what would make an automatic link
    """,
    re.VERBOSE,
)


def render_report_files(report: ReportData) -> dict[str, bytes]:
    """Return the content of each report file, by its relative path."""
    environment = _create_template_environment()
    sections = build_sections(report)
    files: dict[str, bytes] = {}
    svg_charts = {}
    for name, figure in draw_charts(report).items():
        svg_charts[name] = render_svg(figure)
        files |= render_chart_files(f"{CHART_DIRECTORY}/{name}", figure)
    tables = {section.table_name: section.tables[0] for section in sections if section.table_name}
    tables["candidates"] = create_candidate_table(report["rounds"])
    for name, table in tables.items():
        files |= render_table_files(f"{TABLE_DIRECTORY}/{name}", table)
    context = {**report, "sections": sections, "charts": svg_charts}
    texts = {
        HTML_FILE: _render_template(environment.get_template(HTML_FILE), context),
        MARKDOWN_FILE: _render_template(environment.get_template(MARKDOWN_FILE), context),
        ROUNDS_FILE: _format_rows(_ROUND_COLUMNS, _iterate_candidate_rows(report)),
        CLASS_METRICS_FILE: BYTE_ORDER_MARK + _format_rows(_CLASS_COLUMNS, report["people"]),
        CURVES_FILE: format_csv(CURVE_COLUMNS, iterate_curve_rows(report["curves"])),
        JSON_FILE: json.dumps(report, indent=2) + "\n",
    }
    return files | {name: text.encode() for name, text in texts.items()}


def _render_template(template: jinja2.Template, context: Mapping[str, object]) -> str:
    """Render `template` as text that is safe to print in a terminal."""
    return "\n".join(map(escape_terminal_controls, template.render(context).split("\n")))


def _create_template_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("engine.reporting"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["escape_markdown"] = _escape_markdown
    return environment


def _iterate_candidate_rows(report: ReportData) -> Iterator[dict[str, object]]:
    for search_round in report["rounds"]:
        for candidate in search_round["candidates"]:
            yield {
                **candidate,
                "round": search_round["round"],
                "winner": candidate["id"] == search_round["winner"],
                "devices": " ".join(candidate["devices"]),
            }


def _format_rows(column_names: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    return format_csv(column_names, ([row[name] for name in column_names] for row in rows))


def _escape_markdown(value: object) -> str:
    """Return `value` as one line that Markdown displays literally."""
    line = " ".join(str(value).split())
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", line)

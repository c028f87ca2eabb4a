"""The names of the report's files."""

HTML_FILE = "report.html"
MARKDOWN_FILE = "report.md"
JSON_FILE = "report.json"
ROUNDS_FILE = "rounds.csv"
CLASS_METRICS_FILE = "people.csv"
CURVES_FILE = "curves.csv"
REPORT_FILES = HTML_FILE, MARKDOWN_FILE, JSON_FILE, ROUNDS_FILE, CLASS_METRICS_FILE, CURVES_FILE
CHART_DIRECTORY = "report_charts"
TABLE_DIRECTORY = "report_tables"

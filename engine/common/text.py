"""Read and format text that operators open in editors and spreadsheets."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path

import webencodings

from engine.common.errors import UserError

_FORMULA_PREFIXES = tuple("=+-@\t\r")
CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
"""What a terminal interprets: C0 and C1 controls, line separators and bidirectional overrides."""
_ESCAPE_SEQUENCE = re.compile(r"\\(?:x[0-9a-f]{2}|u20[26][0-9a-f])")


def read_text(file: Path) -> str:
    """Decode UTF-8 or UTF-16. Raise `UserError` for legacy code pages, which are ambiguous."""
    try:
        return webencodings.decode(file.read_bytes(), "utf-8", errors="strict")[0]
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line_number = error.object[: error.start].count(b"\n") + 1
        raise UserError(
            f"Line {line_number} of {file} is not UTF-8 text. Save it as UTF-8."
        ) from None


def escape_terminal_controls(text: str) -> str:
    r"""Replace each `CONTROL_CHARACTER` in `text` by an escape sequence, such as `\x1b`.

    Other non-printable characters stay, since names in some scripts need zero-width joiners.
    """
    return CONTROL_CHARACTER.sub(_format_escape_sequence, text)


def _format_escape_sequence(match: re.Match[str]) -> str:
    code_point = ord(match[0])
    return rf"\x{code_point:02x}" if code_point <= 0xFF else rf"\u{code_point:04x}"


def format_csv(column_names: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    """Return a CSV table in which no string is a spreadsheet formula or controls a terminal.

    Such a string gets a leading apostrophe, and escape sequences for its control characters.
    """
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow(map(_escape_csv_cell, column_names))
    writer.writerows(map(_escape_csv_cell, row) for row in rows)
    return output.getvalue()


def _escape_csv_cell(cell: object) -> object:
    if not (isinstance(cell, str) and _needs_csv_escaping(cell)):
        return cell
    # Text that resembles an escape sequence gets its backslash escaped, so it is read unchanged.
    literal_text = _ESCAPE_SEQUENCE.sub(lambda match: rf"\x5c{match[0][1:]}", cell)
    return f"'{escape_terminal_controls(literal_text)}"


def unescape_csv_cell(cell: str) -> str:
    """Reverse the escaping of `format_csv`. Return a cell that it has not escaped unchanged."""
    if not cell.startswith("'"):
        return cell
    text = _ESCAPE_SEQUENCE.sub(lambda match: chr(int(match[0][2:], 16)), cell[1:])
    return text if _needs_csv_escaping(text) else cell


def _needs_csv_escaping(text: str) -> bool:
    """Return whether `text` is unsafe, or could be mistaken for the escaped form of other text."""
    return bool(
        text.lstrip("'").startswith(_FORMULA_PREFIXES)
        or CONTROL_CHARACTER.search(text)
        or (text.startswith("'") and _ESCAPE_SEQUENCE.search(text))
    )


def format_millions(count: int) -> str:
    decimal_count = 1 if count >= 10**7 else 2
    return f"{count / 1e6:,.{decimal_count}f} M"

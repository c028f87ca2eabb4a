"""Escapes text for LaTeX. The result needs no package, and compiles with every engine."""

import re
import string
import unicodedata

from engine.common.text import escape_terminal_controls

CHARACTER_MACRO = r"\labtuichar"
CHARACTER_MACRO_DEFINITION = r"""
% \labtuichar{code point}{character} prints the character if XeLaTeX or LuaLaTeX finds it in the
% current font, and otherwise its code point. Define it before this file to change that.
\providecommand{\labtuichar}[2]{\ifnum0\ifdefined\Umathcode\iffontchar\font"#1 1\fi\fi=1 #2%
\else{\scriptsize[U+#1]}\allowbreak\fi}%
""".strip()
"""Must precede text that contains `CHARACTER_MACRO`."""

# Only commands that LaTeX's default font encoding, OT1, provides.
_COMMANDS = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    # At the start of a row, these would be an argument of the preceding command.
    **{character: f"{{{character}}}" for character in "[*"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "ß": r"\ss{}",
    "æ": r"\ae{}",
    "Æ": r"\AE{}",
    "œ": r"\oe{}",
    "Œ": r"\OE{}",
    "ø": r"\o{}",
    "Ø": r"\O{}",
    "ł": r"\l{}",
    "Ł": r"\L{}",
    "ı": r"\i{}",
    "‘": r"\textquoteleft{}",
    "’": r"\textquoteright{}",
    "“": r"\textquotedblleft{}",
    "”": r"\textquotedblright{}",
    "–": r"\textendash{}",
    "—": r"\textemdash{}",
    "…": r"\dots{}",
    "\N{NO-BREAK SPACE}": "~",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "·": r"$\cdot$",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    "≠": r"$\neq$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "→": r"$\rightarrow$",
    "Δ": r"$\Delta$",
    "★": r"$\star$",
}
_ACCENT_COMMANDS = {
    "\N{COMBINING GRAVE ACCENT}": "`",
    "\N{COMBINING ACUTE ACCENT}": "'",
    "\N{COMBINING CIRCUMFLEX ACCENT}": "^",
    "\N{COMBINING TILDE}": "~",
    "\N{COMBINING MACRON}": "=",
    "\N{COMBINING BREVE}": "u",
    "\N{COMBINING DOT ABOVE}": ".",
    "\N{COMBINING DIAERESIS}": '"',
    "\N{COMBINING RING ABOVE}": "r",
    "\N{COMBINING DOUBLE ACUTE ACCENT}": "H",
    "\N{COMBINING CARON}": "v",
    "\N{COMBINING DOT BELOW}": "d",
    "\N{COMBINING CEDILLA}": "c",
}
_LIGATURE_START = re.compile(r"([-',])(?=\1)")


def escape_latex(text: str) -> str:
    """Return LaTeX source that prints `text` literally, on one line.

    A character that pdfLaTeX cannot print with its default fonts, such as any in Chinese or
    Cyrillic, is wrapped in `CHARACTER_MACRO`. It is never dropped or transliterated.
    """
    characters = unicodedata.normalize("NFC", escape_terminal_controls(text))
    return _LIGATURE_START.sub(r"\1\\/", "".join(map(_escape_character, characters)))


def _escape_character(character: str) -> str:
    if character in _COMMANDS:
        return _COMMANDS[character]
    if character.isascii():
        return character
    decomposition = unicodedata.normalize("NFD", character)
    letter, accent = decomposition[0], decomposition[1:]
    if letter in string.ascii_letters and accent in _ACCENT_COMMANDS:
        command = _ACCENT_COMMANDS[accent]
        is_dotless = letter in "ij" and command not in "dc"
        return f"\\{command}{{\\{letter}}}" if is_dotless else f"\\{command}{{{letter}}}"
    code_point = f"{ord(character):04X}"
    is_encodable = unicodedata.category(character) != "Cs"  # a surrogate, from a file name
    return f"{CHARACTER_MACRO}{{{code_point}}}{{{character if is_encodable else ''}}}"

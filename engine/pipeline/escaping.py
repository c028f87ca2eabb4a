"""Escapes untrusted text, such as a name or a path, before it reaches a terminal."""

import os


def escape_control_characters(value: object) -> str:
    r"""Return `str(value)` with each non-printable character as an escape, such as `\x1b`."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in text
    )


def escape_non_utf8(name: str) -> str:
    """Replace the bytes of the file name `name` that are not UTF-8 with backslash escapes."""
    return os.fsencode(name).decode(errors="backslashreplace")

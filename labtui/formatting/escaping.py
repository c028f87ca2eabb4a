"""Escape untrusted text, such as file names and remote output, before it reaches a terminal."""

from engine.pipeline.escaping import escape_control_characters as escape_control_characters


def escape_lines(*lines: object) -> str:
    """Escape each of `lines`, and join them with newlines."""
    return "\n".join(map(escape_control_characters, lines))

"""Parse a whole number that the operator has typed."""

import contextlib

from engine.common.errors import UserError


def parse_count(text: str, field_name: str, allowed_counts: range) -> int:
    """Raise `UserError` that names `field_name` unless `text` is one of `allowed_counts`."""
    with contextlib.suppress(ValueError):
        if int(text) in allowed_counts:
            return int(text)
    raise UserError(
        f"{field_name} must be a whole number from {allowed_counts[0]} to {allowed_counts[-1]:,}."
    )

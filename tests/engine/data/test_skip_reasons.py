from engine.common.digests import compute_short_digest
from engine.data import skip_reasons
from engine.pipeline import skip_reasons as image_skip_reasons


def test_stored_text_is_unchanged():
    """The text is part of dataset ids. Update the digest only when a reason is added."""
    constants = vars(skip_reasons) | vars(image_skip_reasons)
    reasons = sorted(value for name, value in constants.items() if "_REASON" in name)
    assert compute_short_digest("\n".join(reasons)) == "7d6f00d54d2d2eb4ef24"


def test_reason_without_display_text_is_shown_as_stored():
    assert skip_reasons.format_skip_reason("cannot be read: x") == "cannot be read: x"

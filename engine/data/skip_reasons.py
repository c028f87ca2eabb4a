"""The reasons for which a source file is skipped.

The text of these constants is a stored format. `Dataset.skipped` holds it, and the dataset id is a
digest of the dataset, so with different text a lost store cannot be rebuilt for its runs. To
reword a reason for operators, add it to `_DISPLAY_TEXT`. The reasons that concern the content of
an image are in `engine.pipeline.skip_reasons`.
"""

# Listing the source files.
NOT_A_FILE_REASON = "a broken link, or not a regular file"
LINK_CYCLE_REASON = "a link to a folder above it"
NON_UTF8_NAME_REASON = "its name is not UTF-8"
OUTSIDE_SPLIT_DIRECTORY_REASON = "not in a split's folder"
OUTSIDE_CLASS_DIRECTORY_REASON = "not in a person's folder"
NO_LABEL_IN_NAME_REASON = "no person in its name"
NO_LABEL_IN_ROW_REASON = "its row has no label"
MISSING_FILE_REASON = "the table lists it, but there is no such file"
NOT_IN_TABLE_REASON = "the table does not list it"

# Building the dataset.
TOO_FEW_IMAGES_REASON = "its person has under {min_image_count} different usable photos"
NO_TRAINING_IMAGE_REASON = "its person has no photo to train on"
CONFLICTING_SPLITS_REASON = "too like photos in two different splits"
HELD_OUT_OVERLAP_REASON = "it is, or is like, a validation or test photo of data.path"
PRETRAINING_OVERLAP_REASON = (
    "the starting weights or the teacher were trained on it, so it cannot be scored"
)

_DISPLAY_TEXT = {
    LINK_CYCLE_REASON: "a link to one of its parent directories",
    OUTSIDE_SPLIT_DIRECTORY_REASON: "not in a split's directory",
    OUTSIDE_CLASS_DIRECTORY_REASON: "not in a person's directory",
}


def format_skip_reason(reason: str) -> str:
    """Return the text that operators see for the stored `reason`."""
    return _DISPLAY_TEXT.get(reason, reason)

"""Render the commented settings file from the schema's defaults and descriptions."""

import json
from collections.abc import Sequence

from engine.common.records import Record
from engine.settings.schema import Settings

# All other keys are commented out, so that they follow the defaults of a later release.
_UNCOMMENTED_KEYS = {
    *("runs", "path", "size", "detect", "depth", "backbone", "input", "width", "pretrained"),
    *("epochs", "seed", "strategy", "mode", "positions", "max_rounds"),
}
# Shown for the keys whose default is None.
_EXAMPLE_VALUES = {
    "base_threads": 16,
    "cropped": True,
    "facemesh": "mediapipe.whl",
    "images": "img_align_celeba",
    "faces": True,
    "head": "cosface",
    "inverse_depth": True,
    "jobs_per_gpu": 3,
    "max_latency_ms": 1.5,
    "max_madds": 150_000_000,
    "max_params": 2_000_000,
    "notify": "~/bin/notify.sh",
    "person_level": 2,
    "person_pattern": "^([^_]+)_",
    "prnet": "~/PRNet",
    "strangers": "other-people",
    "teacher": "big-export",
    "threads": 4,
    "threshold": 0.1,
    "unlabelled": "more-photos",
    "view": "fixations",
}
_COMMENT_COLUMN = 31


def render_settings_template(devices: Sequence[int | str] | None) -> str:
    defaults = Settings()
    lines = _render_section(defaults)
    for name, section in defaults:
        if isinstance(section, Record):
            lines += ["", f"[{name}]", *_render_section(section)]
    devices_line = f"devices = {json.dumps(devices)}" if devices else "# devices = [0, 1, 2, 3]"
    lines += [
        "",
        _append_comment("[[servers]]", "this machine"),
        'name = "server1"',
        _append_comment(devices_line, 'as nvidia-smi numbers them, or "cpu" once per CPU slot'),
        "",
        "# [[servers]]",
        '# name = "server2"',
        _append_comment('# ssh = "server2"', "whatever works after `ssh`"),
        "# devices = [0, 1]",
    ]
    return "\n".join(lines) + "\n"


def _render_section(section: Record) -> list[str]:
    values = _EXAMPLE_VALUES | section.model_dump(mode="json", exclude_none=True)
    lines = []
    for key, field in type(section).model_fields.items():
        if field.description:
            prefix = "" if key in _UNCOMMENTED_KEYS else "# "
            assignment = f"{prefix}{key} = {json.dumps(values[key])}"
            lines.append(_append_comment(assignment, field.description))
    return lines


def _append_comment(line: str, comment: str) -> str:
    return f"{line:<{_COMMENT_COLUMN - 1}} # {comment}"

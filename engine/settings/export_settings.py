"""The settings that only an export uses, which can therefore change after a run has started."""

from collections.abc import Sequence
from pathlib import Path

from engine.settings.loading import load_settings, parse_overrides, validate_settings
from engine.settings.schema import Settings

_EXPORT_KEYS = ("data", "strangers"), ("model", "verifier"), ("model", "stranger_rate")


def apply_export_settings(
    run_settings: Settings, file: Path | None, assignments: Sequence[str] | None
) -> Settings:
    """Return `run_settings` with the current value of each export setting.

    `--set` overrides the run. The file applies only if it has the run's `data.path`, and only
    where the run has the default.
    """
    current_table = load_settings(file, assignments).model_dump()
    overrides = parse_overrides(assignments or ())
    default_table = Settings().model_dump()
    table = run_settings.model_dump()
    has_same_data = current_table["data"]["path"] == run_settings.data.path
    for section, key in _EXPORT_KEYS:
        is_default = table[section][key] == default_table[section][key]
        if key in overrides.get(section, {}) or (has_same_data and is_default):
            table[section][key] = current_table[section][key]
    return validate_settings(table)

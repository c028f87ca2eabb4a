"""Merge defaults, settings file, preset, `--set` and flags, each overriding those before it."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import platformdirs
import tomli
from pydantic import ValidationError

from engine.common.errors import UserError
from engine.common.file_types import is_present
from engine.common.text import read_text
from engine.settings.error_messages import format_validation_error
from engine.settings.limits import MAX_NESTING_DEPTH, create_nesting_error, validate_limits
from engine.settings.presets import PRESET_DEFAULTS, get_preset_values
from engine.settings.schema import SETTINGS_FILE_NAME, Settings

SettingsTable = dict[str, Any]

_PATH_KEYS = {
    "runs",
    "notify_directory",
    "data.path",
    "data.images",
    "data.unlabelled",
    "data.strangers",
    "data.cache",
    "data.facemesh",
    "data.prnet",
    "model.pretrained",
    "model.teacher",
    "model.verifier",
}


def load_settings(
    file: Path | None = None,
    assignments: Sequence[str] | None = None,
    preset: str | None = None,
    flags: Mapping[str, Any] | None = None,
) -> Settings:
    """Return the merged settings. `flags` maps dotted keys to values, with None for unset."""
    file = file or find_settings_file()
    base_directory = file.absolute().parent if file else Path.cwd()
    defaults = _merge_tables(
        Settings().model_dump(mode="json"), PRESET_DEFAULTS.get(preset or "", {})
    )
    table = _merge_tables(defaults, _read_table(file))
    overrides = parse_overrides(assignments or (), flags)
    return apply_overrides(_resolve_paths(table, base_directory), preset, overrides)


def apply_overrides(table: SettingsTable, preset: str | None, overrides: SettingsTable) -> Settings:
    """Apply `preset` and then `overrides` to `table`."""
    settings = validate_settings(table, overrides)
    if settings.confirms:
        raise UserError("Unknown setting confirms. `labtui confirm` creates a confirmation.")
    validate_limits(settings.model_dump())  # including numbers that were converted from strings
    if not preset:
        return settings
    return validate_settings(table, get_preset_values(preset, settings), overrides)


def find_settings_file() -> Path | None:
    """Return the first settings file that exists. Raise `OSError` if that cannot be determined."""
    search_paths = Path(), platformdirs.user_config_path("labtui")
    files = (directory / SETTINGS_FILE_NAME for directory in search_paths)
    return next(filter(is_present, files), None)


def parse_overrides(
    assignments: Sequence[str],
    flags: Mapping[str, Any] | None = None,
    servers_file: Path | None = None,
) -> SettingsTable:
    """Return only the values that the operator specified, with no defaults."""
    items = [
        ("servers", _read_table(servers_file).get("servers")),
        *map(_parse_assignment, assignments),
        *(flags or {}).items(),
    ]
    if "notify" in dict(items):  # a command typed in a shell is relative to that shell
        items.insert(0, ("notify_directory", "."))
    tables = [_expand_dotted_key(key, value) for key, value in items if value is not None]
    return _resolve_paths(functools.reduce(_merge_tables, tables, SettingsTable()), Path.cwd())


def validate_settings(*tables: SettingsTable) -> Settings:
    """Merge `tables` from first to last. Raise `UserError` that names an invalid setting."""
    try:
        return Settings.model_validate(functools.reduce(_merge_tables, tables))
    except ValidationError as error:
        raise UserError(format_validation_error(error)) from None


def _read_table(file: Path | None) -> SettingsTable:
    if file is None:
        return {}
    try:
        table = _parse_toml(read_text(file), str(file))
    except tomli.TOMLDecodeError as error:
        raise UserError(f"{file} is not valid TOML: {error}.") from None
    validate_limits(table)
    return table


def _parse_toml(text: str, source_name: str) -> SettingsTable:
    """Raise `TOMLDecodeError` for invalid syntax, and `UserError` at a limit of the parser."""
    try:
        return tomli.loads(text)
    except tomli.TOMLDecodeError:
        raise
    except RecursionError:
        raise create_nesting_error(source_name) from None
    except ValueError:  # `int` limits the number of decimal digits
        raise UserError(
            f"{source_name} has an integer that is too large. Use a smaller number."
        ) from None


def _parse_assignment(assignment: str) -> tuple[str, Any]:
    """Parse `key=value`. A value that is not valid TOML is a string."""
    key, separator, text = (part.strip() for part in assignment.partition("="))
    if not separator or not key:
        raise UserError(f"--set needs section.key=value, not {assignment!r}.")
    if key.count(".") > MAX_NESTING_DEPTH:
        raise create_nesting_error("A key in --set")
    try:
        value = _parse_toml(f"value = {text}", f"Setting {key}")["value"]
    except tomli.TOMLDecodeError:
        return key, text
    if key in _PATH_KEYS and not isinstance(value, str | bool):  # a directory named 2024
        return key, text
    validate_limits(value, key)
    return key, value


def _expand_dotted_key(dotted_key: str, value: Any) -> SettingsTable:
    key, _, suffix = dotted_key.partition(".")
    return {key: _expand_dotted_key(suffix, value) if suffix else value}


def _merge_tables(table: SettingsTable, overrides: SettingsTable) -> SettingsTable:
    merged = table | overrides
    for key in table.keys() & overrides.keys():
        if isinstance(table[key], dict) and isinstance(overrides[key], dict):
            merged[key] = _merge_tables(table[key], overrides[key])
    return merged


def _resolve_paths(value: Any, base_directory: Path, dotted_key: str = "") -> Any:
    """Return `value` with each path setting made absolute."""
    if isinstance(value, dict):
        return {
            key: _resolve_paths(item, base_directory, f"{dotted_key}.{key}".lstrip("."))
            for key, item in value.items()
        }
    if dotted_key in _PATH_KEYS and isinstance(value, str | Path):
        if value == "":
            raise UserError(f"Setting {dotted_key} is empty.")
        try:
            return (base_directory / Path(value).expanduser()).resolve()
        except (RuntimeError, ValueError) as error:  # an unknown ~user, or a null character
            cause = str(error).rstrip(".")
            raise UserError(f"Setting {dotted_key} is not a valid path: {cause}.") from None
    return value

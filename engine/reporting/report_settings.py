"""A run's settings as the report shows them: without paths, and compared with the paper's."""

from pathlib import Path

from engine.models.heads.definitions import HEADS
from engine.reporting.report_schema import PaperDifference, SettingsTables
from engine.search.description import SearchDescription
from engine.settings.presets import get_preset_values
from engine.settings.schema import Settings

_SHAREABLE_TABLES = {"data", "model", "train", "search"}
_SHAREABLE_DATA_KEYS = {
    "size",
    "detect",
    "align",
    "cropped",
    "depth",
    "inverse_depth",
    "near_duplicates",
}
# The paper's values that the preset "paper" does not set.
_PAPER_VALUES: SettingsTables = {
    "data": {"size": 224, "detect": "mtcnn", "align": False, "depth": "prnet"},
    "train": {"blends": 0},
    "model": {
        "backbone": "mobilenet_v2",
        "input": "rgb+d",
        "width": 1.0,
        "head": "classifier",
        "pretrained": "not stated",
    },
}


def select_shareable_settings(settings: Settings) -> SettingsTables:
    """Return the settings that affect results. A model's path is reduced to its last component."""
    tables = settings.model_dump(mode="json", include=_SHAREABLE_TABLES, exclude_none=True)
    tables["data"] = {
        key: value for key, value in tables["data"].items() if key in _SHAREABLE_DATA_KEYS
    }
    tables["data"]["faces"] = settings.data.has_faces
    tables["model"]["head"] = settings.effective_head
    tables["model"] |= {key: value.name for key, value in settings.model if isinstance(value, Path)}
    return tables


def list_paper_differences(
    settings: Settings, description: SearchDescription
) -> list[PaperDifference]:
    """Return the settings that differ from the replication paper's, if the run uses its method."""
    head = HEADS[settings.effective_head]
    if not head.supports_search:
        return []
    paper_tables = get_preset_values("paper", settings)
    for table, values in _PAPER_VALUES.items():
        paper_tables[table] = paper_tables.get(table, {}) | values
    run_tables = select_shareable_settings(settings)
    if not head.supports_label_smoothing:
        run_tables["train"]["label_smoothing"] = 0.0
    return [
        {"setting": f"{table}.{key}", "here": run_tables[table].get(key), "paper": paper_value}
        for table in description.paper_tables
        for key, paper_value in paper_tables[table].items()
        if run_tables[table].get(key) != paper_value
    ]

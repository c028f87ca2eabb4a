"""Convert the advanced fields of the new-search form into settings."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from engine.common.errors import UserError
from engine.models.export_reader import validate_export
from engine.models.pretrained import get_imagenet_repository
from engine.runs.operations.validation import apply_export_architecture, validate_model
from engine.search.registry import STRATEGIES
from engine.settings.loading import validate_settings
from engine.settings.schema import BackboneName, Settings
from labtui.tui.view_models.path_text import resolve_path

_MIN_BUDGET = 1e-6
_MAX_BUDGET = 10**6


@dataclass(frozen=True)
class AdvancedValues:
    strategy: str
    backbone: BackboneName
    width: float
    resolution: float
    budget_texts: Mapping[str, str]
    """By key in the `[search]` table."""
    max_latency_text: str
    teacher_text: str

    def create_overrides(self, base_settings: Settings) -> dict[str, object]:
        """Return the selected options by dotted key. A value of None overrides nothing."""
        needs_imagenet_weights = base_settings.model.pretrained is True
        lacks_weights = needs_imagenet_weights and not get_imagenet_repository(
            self.backbone, self.width
        )
        return {
            "search.strategy": self.strategy,
            "model.backbone": self.backbone,
            "model.width": self.width,
            "model.resolution": self.resolution,
            "model.pretrained": False if lacks_weights else None,
        }

    def apply_text_fields(self, settings: Settings) -> Settings:
        """Return `settings` with the budgets and the teacher. An empty field clears its setting."""
        budgets: dict[str, float | None] = {
            key: parse_millions(text) for key, text in self.budget_texts.items()
        }
        budgets["max_latency_ms"] = parse_milliseconds(self.max_latency_text)
        search = settings.search.model_copy(update=budgets)
        model = settings.model.model_copy(update={"teacher": self.resolve_teacher()})
        updated_settings = settings.model_copy(update={"search": search, "model": model})
        return validate_settings(updated_settings.model_dump())

    def resolve_architecture(self, settings: Settings) -> Settings:
        """Apply the text fields, and the architecture of an export in `model.pretrained`."""
        return apply_export_architecture(self.apply_text_fields(settings))

    def resolve_teacher(self) -> Path | None:
        """Return the teacher's directory, if any. Raise `UserError` if it holds no export."""
        if not self.teacher_text.strip():
            return None
        teacher_directory = resolve_path(self.teacher_text)
        validate_export(teacher_directory, "Teacher")
        return teacher_directory


def validate_strategy(settings: Settings) -> str:
    """Return the strategy's summary. Raise `UserError` if the model does not suit `settings`."""
    validate_model(settings)
    return STRATEGIES[settings.search.strategy].SUMMARY


def parse_millions(text: str) -> int | None:
    """Return 2,500,000 for "2.5" or "2.5M", and None for an empty `text`."""
    millions = _parse_budget(text, "M", "millions, such as 150 or 2.5")
    return None if millions is None else round(millions * 1e6)


def parse_milliseconds(text: str) -> float | None:
    return _parse_budget(text, "ms", "milliseconds, such as 4 or 0.8")


def _parse_budget(text: str, unit_suffix: str, description: str) -> float | None:
    number_text = text.strip().removesuffix(unit_suffix)
    if not number_text:
        return None
    with contextlib.suppress(ValueError):
        if _MIN_BUDGET <= float(number_text) <= _MAX_BUDGET:
            return float(number_text)
    raise UserError(f"Type a number of {description}, or leave it empty.")

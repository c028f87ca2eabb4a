"""The advanced fields of the new-search form: strategy, backbone, budgets and teacher."""

import functools
from collections.abc import Iterator

from textual.widget import Widget
from textual.widgets import Static

from engine.models.backbones import BACKBONES
from engine.search.registry import STRATEGIES
from engine.settings.schema import Settings
from labtui.tui.view_models.advanced_values import (
    AdvancedValues,
    parse_millions,
    parse_milliseconds,
    validate_strategy,
)
from labtui.tui.widgets.choices import OptionSwitch
from labtui.tui.widgets.form_fields import FieldMessage, compose_field
from labtui.tui.widgets.inputs import DirectoryInput, TextInput

_BACKBONES_BY_LABEL = {
    name.removeprefix("mobilenet_").replace("3_", "3"): name for name in BACKBONES
}
_BACKBONE_LABELS = {name: label for label, name in _BACKBONES_BY_LABEL.items()}
_WIDTHS = (0.25, 0.5, 0.75, 1, 1.4)
_RESOLUTIONS = (0.57, 0.71, 0.86, 1)
# The label and the hint of each budget, by key in the `[search]` table.
_BUDGET_FIELDS = {
    "max_madds": ("Mult-Adds", "The budget per photo, in millions."),
    "max_params": ("Parameters", "The budget, in millions."),
}
_HEADING_WIDTH = 76


class _SectionHeading(Static, can_focus=True):
    """The fields stay collapsed until this has focus: they double the time to open the form."""

    def __init__(self, first_control: Widget) -> None:
        title = "Advanced: strategy, backbone, budget, teacher "
        super().__init__(title.ljust(_HEADING_WIDTH, "─"), classes="heading")
        self._first_control = first_control
        self._has_scrolled = False

    def expand_fields(self) -> None:
        self.can_focus = False
        self.screen.query(".collapsed").remove_class("collapsed")

    def on_focus(self) -> None:
        self.watch(self.query_ancestor(".form"), "virtual_size", self._scroll_to_fields, init=False)
        self.expand_fields()
        self.call_after_refresh(self._first_control.focus, scroll_visible=False)

    def _scroll_to_fields(self) -> None:
        """Scroll once, after the layout that includes the expanded fields."""
        if not self._has_scrolled:
            self._has_scrolled = True
            self.call_after_refresh(self.scroll_visible, animate=False, top=True)


class AdvancedFields:
    """A group of form rows. It is not a widget, because its rows belong to the form's grid."""

    def __init__(self, settings: Settings) -> None:
        model = settings.model
        self._strategy_switch = OptionSwitch(STRATEGIES, settings.search.strategy)
        self._backbone_switch = OptionSwitch(_BACKBONES_BY_LABEL, _BACKBONE_LABELS[model.backbone])
        self._width_switch = _create_number_switch(_WIDTHS, model.width)
        self._resolution_switch = _create_number_switch(_RESOLUTIONS, model.resolution)
        self._budget_inputs = {
            key: _create_budget_input(getattr(settings.search, key)) for key in _BUDGET_FIELDS
        }
        self._latency_input = TextInput(str(settings.search.max_latency_ms or ""))
        self._teacher_input = DirectoryInput(str(model.teacher or ""))
        self._controls: dict[str, Widget] = {
            "Strategy": self._strategy_switch,
            "Backbone": self._backbone_switch,
            "Width": self._width_switch,
            "Resolution": self._resolution_switch,
            **{label: self._budget_inputs[key] for key, (label, _) in _BUDGET_FIELDS.items()},
            "Latency": self._latency_input,
            "Teacher": self._teacher_input,
        }
        self._messages = {label: FieldMessage() for label in self._controls}
        self._heading = _SectionHeading(self._strategy_switch)

    def compose(self) -> Iterator[Widget]:
        yield self._heading
        for label, control in self._controls.items():
            control.add_class("option")
            for widget in compose_field(label, control, self._messages[label]):
                yield widget.add_class("collapsed")

    def get_values(self) -> AdvancedValues:
        return AdvancedValues(
            strategy=self._strategy_switch.value,
            backbone=_BACKBONES_BY_LABEL[self._backbone_switch.value],
            width=float(self._width_switch.value),
            resolution=float(self._resolution_switch.value),
            budget_texts={key: field.value for key, field in self._budget_inputs.items()},
            max_latency_text=self._latency_input.value,
            teacher_text=self._teacher_input.value,
        )

    def validate_fields(self, settings: Settings) -> bool:
        """Show a hint or an error under each field. Return whether all fields are valid."""
        values = self.get_values()
        messages = self._messages
        messages["Width"].show_hint("The width multiplier, which scales the channels.")
        messages["Resolution"].show_hint(
            f"The input size, as a fraction of {settings.data.size} px."
        )
        is_valid = messages["Teacher"].run_validator(
            values.resolve_teacher, "An export to distil from, if any."
        )
        for key, (label, hint) in _BUDGET_FIELDS.items():
            validator = functools.partial(parse_millions, values.budget_texts[key])
            is_valid &= messages[label].run_validator(validator, hint)
        is_valid &= messages["Latency"].run_validator(
            lambda: parse_milliseconds(values.max_latency_text),
            "For compact: the budget in ms, on one core of this machine.",
        )

        def validate_combination() -> str:
            resolved = values.resolve_architecture(settings)
            origin = "pretrained weights" if resolved.model.pretrained else "scratch"
            messages["Backbone"].show_hint(f"{resolved.model.backbone}, from {origin}.")
            return validate_strategy(resolved)

        return is_valid and messages["Strategy"].run_validator(validate_combination)

    def reveal_first_error(self) -> None:
        """Expand the fields, and scroll to the first one that `validate_fields` has rejected."""
        self._heading.expand_fields()
        next(message for message in self._messages.values() if message.has_error).scroll_into_view()


def _create_number_switch(standard_values: tuple[float, ...], initial_value: float) -> OptionSwitch:
    options = [f"{value:g}" for value in sorted({*standard_values, initial_value})]
    return OptionSwitch(options, f"{initial_value:g}")


def _create_budget_input(limit: int | None) -> TextInput:
    return TextInput(str(limit / 1e6) if limit else "")

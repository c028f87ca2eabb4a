"""The row of the new-search form with the image size, the epochs and the rounds."""

from collections.abc import Iterator

from textual.containers import HorizontalGroup
from textual.widget import Widget
from textual.widgets import Static

from engine.settings.schema import Settings
from labtui.tui.widgets.inputs import TextInput

_ROUNDS_KEY = "search.max_rounds"
_TRIALS_KEY = "search.trials"
_LABELS = {
    "data.size": "Size",
    "train.epochs": "Epochs",
    "search.epochs": "per round",
    _ROUNDS_KEY: "Max rounds",
    _TRIALS_KEY: "Trials",
}
_UNUSED_KEYS_BY_STRATEGY = {
    "layernas": (_ROUNDS_KEY,),
    "expansion": (_ROUNDS_KEY, _TRIALS_KEY),
    "single": ("search.epochs", _ROUNDS_KEY, _TRIALS_KEY),
}
_DEFAULT_UNUSED_KEYS = (_TRIALS_KEY,)


class TrainingFields(HorizontalGroup):
    """An empty field shows the value of the settings or the preset, and overrides nothing."""

    def __init__(self) -> None:
        super().__init__()
        self._labels = {key: Static(label) for key, label in _LABELS.items()}
        self._inputs = {key: TextInput("", classes="option") for key in _LABELS}

    def compose(self) -> Iterator[Widget]:
        for key in _LABELS:
            yield self._labels[key]
            yield self._inputs[key]

    def get_texts(self, strategy: str) -> dict[str, str]:
        """Return the text of each filled field that `strategy` uses, by dotted key."""
        texts = {key: self._inputs[key].value.strip() for key in _list_used_keys(strategy)}
        return {key: text for key, text in texts.items() if text}

    def show_defaults(self, settings: Settings) -> None:
        """Show the fields that the strategy of `settings` uses, with its values as placeholders."""
        used_keys = _list_used_keys(settings.search.strategy)
        for key, field in self._inputs.items():
            table_name, setting_name = key.split(".")
            field.placeholder = str(getattr(getattr(settings, table_name), setting_name))
            field.display = self._labels[key].display = key in used_keys


def _list_used_keys(strategy: str) -> list[str]:
    unused_keys = _UNUSED_KEYS_BY_STRATEGY.get(strategy, _DEFAULT_UNUSED_KEYS)
    return [key for key in _LABELS if key not in unused_keys]

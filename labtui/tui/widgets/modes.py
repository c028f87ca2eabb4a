"""The list of search modes, each described by its placement of jobs on the selected devices."""

from collections.abc import Sequence

from rich.text import Text

from engine.cluster.device_ids import DeviceSlot
from engine.cluster.devices import Device, get_slot_count
from engine.runs.planning.round_layout import (
    ASSUMED_TRAINING_IMAGE_COUNT,
    RoundLayout,
    plan_round_layout,
)
from engine.settings.schema import SearchMode, Settings
from labtui.tui.widgets.choices import RadioList

_MODE_TITLES: dict[SearchMode, str] = {"concurrent": "Concurrent", "ddp": "DDP", "hybrid": "Hybrid"}


class ModePicker(RadioList):
    def __init__(self, initial_mode: SearchMode) -> None:
        super().__init__({mode: Text(title) for mode, title in _MODE_TITLES.items()}, initial_mode)

    def update_descriptions(
        self, settings: Settings, devices: Sequence[Device], training_image_count: int
    ) -> None:
        """Describe each mode. A `training_image_count` of 0 means that it is unknown."""
        labels: dict[str, Text] = {}
        for mode, title in _MODE_TITLES.items():
            search = settings.search.model_copy(update={"mode": mode})
            slot_indices = range(get_slot_count(search))
            layout = plan_round_layout(
                settings.model_copy(update={"search": search}),
                [DeviceSlot(device.id, index) for device in devices for index in slot_indices],
                training_image_count or ASSUMED_TRAINING_IMAGE_COUNT,
            )
            description = _format_layout(layout, mode, len(devices)) if devices else ""
            labels[mode] = Text.assemble(f"{title:<11}", (description, "dim"))
        self.set_options(labels)


def _format_layout(layout: RoundLayout, mode: SearchMode, device_count: int) -> str:
    concurrency = f"{layout.concurrent_job_count} of {layout.candidate_count} at a time"
    device_noun = "devices" if layout.group_size > 1 else "device"
    group = f"{layout.group_size} {device_noun}"
    if mode == "hybrid":
        return f"picks by cost: {concurrency}, on {group} each"
    if mode == "ddp":
        return f"one candidate at a time, split over {group}"
    if layout.concurrent_job_count > device_count:
        return f"candidates share devices, {concurrency}"
    return f"a candidate on each device, {concurrency}"

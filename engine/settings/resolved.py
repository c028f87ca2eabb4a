"""The settings of an existing run, in which every device-dependent default has its value."""

from typing import Self

from pydantic import Field

from engine.settings.schema import (
    SearchMode,
    ServerSettings,
    Settings,
    TrainSettings,
)


class ResolvedTrainSettings(TrainSettings):
    threads: int = Field(ge=1)
    base_threads: int = Field(ge=1)


class ResolvedSettings(Settings):
    train: ResolvedTrainSettings

    def with_placement(self, servers: tuple[ServerSettings, ...], mode: SearchMode) -> Self:
        """Return a copy with `servers` and `search.mode`, which a resume may change."""
        search = self.search.model_copy(update={"mode": mode})
        return self.model_copy(update={"servers": servers, "search": search})

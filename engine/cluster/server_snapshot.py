"""The last known state of a server, for the scheduler, the dashboard and the commands."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field

from engine.cluster.devices import Device
from engine.cluster.protocol import AgentStatus
from engine.common.records import Record

STALE_SECONDS = 5


class ServerSnapshot(Record):
    name: str
    state: Literal["connecting", "queued", "copying", "ready", "lost"] = "connecting"
    detail: str = ""
    copied_fraction: Annotated[float | None, Field(alias="copied")] = None
    """The uploaded fraction of the prepared data, during an upload."""
    stale_seconds: int = 0
    """The age of `status` once that reaches `STALE_SECONDS`, and 0 before."""
    status: AgentStatus | None = None

    @property
    def devices(self) -> tuple[Device, ...]:
        return self.status.devices if self.status else ()

    @property
    def status_text(self) -> str:
        if self.stale_seconds:
            return f"stale: no telemetry for {self.stale_seconds} s"
        if self.copied_fraction is not None:
            return f"copying: {self.copied_fraction:.0%} of the prepared data"
        return ": ".join(filter(None, (self.state, self.detail)))

    def add_age(self, seconds: float) -> Self:
        """Return this snapshot as it stands `seconds` after it was taken."""
        if self.status is None or seconds < STALE_SECONDS:
            return self
        return self.model_copy(update={"stale_seconds": self.stale_seconds + int(seconds)})

    def to_json(self) -> dict[str, Any]:
        """Return the object that `status --json` and `servers --json` print."""
        return self.model_dump(exclude={"status"}) | {
            "devices": [
                {"name": str(device.id), "obstacle": device.unavailable_reason}
                for device in self.devices
            ],
            "telemetry": self.status.telemetry.model_dump(mode="json") if self.status else None,
        }

"""Runs preparation's GPU server on a free GPU of this machine, while holding that GPU's lock."""

from pathlib import Path

from engine.common.processes import build_module_command
from engine.common.records import Record
from engine.data.gpu.access import GpuAccess
from engine.settings.schema import ServerSettings, Settings


class LaunchOptions(Record):
    servers: tuple[ServerSettings, ...]
    """The servers that are this machine."""
    cooldown_seconds: float
    run_path: Path | None
    """The run whose released devices are not used."""


def create_gpu_access(settings: Settings, run_path: Path | None = None) -> GpuAccess | None:
    """Return None if `settings` allow preparation no GPU. This does not query the GPUs."""
    servers = tuple(
        server
        for server in settings.effective_servers
        if not server.is_remote and "cpu" not in (server.devices or ())
    )
    if not (settings.data.gpu and servers):
        return None
    options = LaunchOptions(
        servers=servers, cooldown_seconds=60 * settings.idle_minutes, run_path=run_path
    )
    return GpuAccess(launcher=tuple(build_module_command(__name__, options.model_dump_json())))

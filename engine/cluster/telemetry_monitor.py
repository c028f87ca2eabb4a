"""Collect telemetry outside a run, through agents that start no workers."""

import asyncio

from engine.cluster.agent_connection import AgentConnection
from engine.cluster.server_snapshot import ServerSnapshot
from engine.cluster.transports import create_transport
from engine.common.user_account import get_home_directory
from engine.settings.schema import ServerSettings, Settings

_POLL_INTERVAL_SECONDS = 0.1


class TelemetryMonitor:
    """It skips Slurm partitions, as an agent there would occupy an allocation."""

    def __init__(self, include_command_lines: bool = False) -> None:
        self._include_command_lines = include_command_lines
        self._servers: tuple[ServerSettings, ...] = ()
        self._tasks: dict[AgentConnection, asyncio.Task[None]] = {}

    @property
    def snapshots(self) -> list[ServerSnapshot]:
        return [connection.snapshot for connection in self._tasks]

    async def set_servers(self, servers: tuple[ServerSettings, ...]) -> None:
        """Connect to `servers`, and disconnect from the previous ones."""
        if servers == self._servers:
            return
        previous_tasks = list(self._tasks.values())
        for task in previous_tasks:
            task.cancel()
        self._servers = servers
        self._tasks = {}
        for server in servers:
            if not server.slurm:
                connection = AgentConnection(
                    create_transport(server), 0, lambda: None, self._include_command_lines
                )
                coroutine = connection.maintain_connection(get_home_directory())
                self._tasks[connection] = asyncio.create_task(coroutine)
        await asyncio.gather(*previous_tasks, return_exceptions=True)


async def poll_servers_once(settings: Settings) -> list[ServerSnapshot]:
    """Return once each server has sent its first status or failed."""
    monitor = TelemetryMonitor()
    await monitor.set_servers(settings.effective_servers)
    while any(snapshot.state == "connecting" for snapshot in monitor.snapshots):
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
    snapshots = monitor.snapshots
    await monitor.set_servers(())
    return snapshots

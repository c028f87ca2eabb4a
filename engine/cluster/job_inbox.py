"""The messages and output of a worker that concern one of its jobs."""

import asyncio
from typing import NamedTuple

from engine.cluster.agent_connection import AgentConnection
from engine.cluster.protocol import WorkerExited
from engine.training.results import CheckpointSaved, JobProgress
from engine.worker.protocol import JobReport, WorkerReady

InboxReport = JobReport | WorkerReady | WorkerExited


class ReceivedReport(NamedTuple):
    connection: AgentConnection
    report: InboxReport
    new_output: str


class JobInbox:
    def __init__(self) -> None:
        self._queue: asyncio.Queue[ReceivedReport] = asyncio.Queue()
        self._output = ""

    def append_output(self, text: str) -> None:
        """Add `text` to the output of the next report."""
        self._output += text

    def enqueue_report(self, connection: AgentConnection, report: InboxReport) -> None:
        self._queue.put_nowait(ReceivedReport(connection, report, self._output))
        self._output = ""

    async def receive_report(self) -> ReceivedReport:
        """Return the next report, but skip the progress and checkpoints before a queued checkpoint.

        Skipping superseded checkpoints keeps a slow connection from falling ever further behind.
        The result includes the output of the skipped reports.
        """
        backlog = [await self._queue.get()]
        while not self._queue.empty():
            backlog.append(self._queue.get_nowait())
        next_index = 0
        for index, item in enumerate(backlog):
            if isinstance(item.report, CheckpointSaved):
                next_index = index
            elif not isinstance(item.report, JobProgress):
                break
        for item in backlog[next_index + 1 :]:
            self._queue.put_nowait(item)
        output = "".join(item.new_output for item in backlog[: next_index + 1])
        return backlog[next_index]._replace(new_output=output)

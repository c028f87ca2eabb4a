"""Read a worker's commands from stdin. Rank zero reads them, and broadcasts them to the others."""

import os
import queue
import sys
import threading

from pydantic import TypeAdapter

from engine.common.message_stream import decode_message
from engine.training.process_group import ProcessGroup
from engine.worker.protocol import HaltRequest, WorkerCommand

_COMMAND_ADAPTER: TypeAdapter[WorkerCommand] = TypeAdapter(WorkerCommand)


class CommandReader:
    """Its thread sets the halt events, and exits the process when stdin closes."""

    def __init__(self, group: ProcessGroup) -> None:
        self._group = group
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._halt_events: dict[int, threading.Event] = {}
        if group.is_rank_zero:
            threading.Thread(target=self._read_stdin, daemon=True).start()

    @property
    def has_command(self) -> bool:
        """Always False in a DDP group, whose ranks must agree, and which runs one job at a time."""
        return self._group.world_size == 1 and not self._lines.empty()

    def receive_command(self) -> WorkerCommand | None:
        """Wait for the next command other than a halt request. Every rank must call this."""
        line = self._lines.get() if self._group.is_rank_zero else b""
        return decode_message(self._group.broadcast_bytes(line), _COMMAND_ADAPTER)

    def get_halt_event(self, job_number: int) -> threading.Event:
        return self._halt_events.setdefault(job_number, threading.Event())

    def _read_stdin(self) -> None:
        for line in sys.stdin.buffer:
            command = decode_message(line, _COMMAND_ADAPTER)
            if isinstance(command, HaltRequest):
                self.get_halt_event(command.job_number).set()
            else:
                self._lines.put(line)
        os._exit(0)

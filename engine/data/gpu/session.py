"""Starts and stops the server, and is the shard writers' connection to it."""

import contextlib
import os
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import IO, Self

from engine.common.processes import build_module_command, describe_exit, set_parent_death_signal
from engine.data.gpu.access import FAILURE_PREFIX, GpuAccess, format_failure
from engine.data.gpu.protocol import (
    READY_MESSAGE,
    CropReply,
    CropRequest,
    GpuError,
    read_arrays,
    write_arrays,
)
from engine.data.store import Preprocessing

_REPLY_TIMEOUT_SECONDS = 120
_EXIT_TIMEOUT_SECONDS = 30


class GpuConnection:
    """One end of the server's socket pair. Forked processes share it."""

    def __init__(self, shared_socket: socket.socket, log_file: IO[bytes]) -> None:
        self._socket = shared_socket
        self._log_file = log_file

    def is_ready(self) -> bool:
        """Return whether the server has started. It may have exited since."""
        with contextlib.suppress(OSError):
            flags = socket.MSG_PEEK | socket.MSG_DONTWAIT
            return self._socket.recv(len(READY_MESSAGE), flags) == READY_MESSAGE
        return False

    def send_request(self, request: CropRequest) -> CropReply:
        """Return the reply. Raise `ConnectionError` if the server has exited, or `GpuError`."""
        reply_socket, server_socket = socket.socketpair()
        with reply_socket, server_socket, _create_message_file() as file:
            write_arrays(file, request)
            socket.send_fds(self._socket, [b"\0"], [file.fileno(), server_socket.fileno()])
            server_socket.close()
            reply_socket.settimeout(_REPLY_TIMEOUT_SECONDS)
            try:
                if not reply_socket.recv(1):
                    raise ConnectionResetError
            except TimeoutError:
                raise GpuError(f"it sent no reply in {_REPLY_TIMEOUT_SECONDS} s") from None
            return CropReply(*read_arrays(file, len(CropReply._fields)))

    def disconnect(self, reason: str) -> None:
        """End the server and every writer's use of it, and add `reason` to the server's log."""
        with contextlib.suppress(OSError):
            self._log_file.write(format_failure(reason).encode())
        self._socket.shutdown(socket.SHUT_RDWR)


class GpuSession:
    """A context manager. On exit the server has ended, and its launcher has unlocked the GPU."""

    def __init__(
        self, access: GpuAccess, preprocessing: Preprocessing, depth_model_file: Path | None
    ) -> None:
        arguments = access.device, preprocessing.model_dump_json(), str(depth_model_file or "")
        command = build_module_command("engine.data.gpu.server", *arguments)
        with contextlib.ExitStack() as resources:
            self._log_file = resources.enter_context(tempfile.TemporaryFile("a+b", buffering=0))
            shared_socket, server_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
            resources.enter_context(shared_socket)
            with server_socket:
                self._process = subprocess.Popen(
                    [*access.launcher, *command],
                    stdin=server_socket.fileno(),
                    stdout=self._log_file,
                    stderr=self._log_file,
                    preexec_fn=set_parent_death_signal,
                )
            self._resources = resources.pop_all()
        self.connection = GpuConnection(shared_socket, self._log_file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._resources:
            self._process.terminate()
            try:
                self._process.wait(_EXIT_TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:  # a driver fault can make the server unkillable
                self._process.kill()
                self._process.wait()

    def get_failure_reason(self) -> str | None:
        """Return why the GPU is no longer used, or None if nothing has failed so far."""
        exit_code = self._process.poll()
        descriptor = self._log_file.fileno()
        log = os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")
        _, has_reason, text = log.partition(FAILURE_PREFIX)
        if has_reason:
            return text.partition("\n")[0]
        return describe_exit(exit_code, log) if exit_code else None


def _create_message_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):  # conda's Python builds may lack it
        return os.fdopen(os.memfd_create("labtui-crops"), "r+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)

"""The order of the user's queued runs, as a list in the user's state directory.

A run's journal alone says whether it is queued. The index may therefore list a run that has left
the queue, and a lost index is rebuilt from the journals.
"""

import contextlib
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from engine.common.errors import CorruptedFileError
from engine.common.files import create_private_directory, write_atomically
from engine.common.locks import hold_lock
from engine.common.records import ChecksummedRecord
from engine.runs.storage.registry import get_state_path
from engine.runs.storage.run_directory import RunDirectory

_THREAD_LOCK = threading.Lock()  # `hold_lock` excludes only other processes


class _QueueIndex(ChecksummedRecord):
    paths: list[Path]


@contextlib.contextmanager
def hold_queue_lock() -> Iterator[None]:
    """Exclude every other writer of the index, on any host. Take it before any run's lock."""
    with _THREAD_LOCK, hold_lock(_create_private_file("queue.lock")):
        list(get_state_path().iterdir())  # makes NFS drop its cached lookup of a replaced index
        yield


def read_queue_index() -> list[RunDirectory]:
    try:
        return list(map(RunDirectory, _QueueIndex.from_file(_get_index_file()).paths))
    except FileNotFoundError:
        return []
    except CorruptedFileError as error:
        raise CorruptedFileError(f"{error} `labtui resume --interrupted` rebuilds it.") from None


def write_queue_index(directories: Iterable[RunDirectory]) -> None:
    """Replace the index. The caller must hold the queue's lock."""
    index = _QueueIndex(paths=[directory.path for directory in directories])
    if index.paths:
        write_atomically(_get_index_file(), index.to_bytes())
    else:
        _get_index_file().unlink(missing_ok=True)


def create_queue_log_file() -> Path:
    return _create_private_file("queue.log")


def _create_private_file(name: str) -> Path:
    file = create_private_directory(get_state_path()) / name
    file.touch(mode=0o600)
    return file


def _get_index_file() -> Path:
    return get_state_path() / "queue.json"

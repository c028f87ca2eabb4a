"""The callback through which a user interface observes a long evaluation."""

from collections.abc import Iterable
from typing import Protocol


class ProgressTracker(Protocol):
    def __call__[T](self, items: Iterable[T], total: int, description: str, /) -> Iterable[T]: ...


def ignore_progress[T](items: Iterable[T], total: int, description: str, /) -> Iterable[T]:
    return items

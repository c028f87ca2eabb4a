"""Shows a progress bar on stderr, if that is a terminal."""

import sys
from collections.abc import Iterable, Iterator

from rich import progress
from rich.console import Console


def track_progress[Item](items: Iterable[Item], total: int, description: str) -> Iterator[Item]:
    """Yield `items`. Lines that are printed to the same terminal meanwhile appear above the bar."""
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=total < 2 or not sys.stderr.isatty(),
    )
    with bar:
        yield from bar.track(items, total, description=description)

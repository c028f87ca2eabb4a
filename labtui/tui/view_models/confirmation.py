"""Describe and start the confirmation of a finished search."""

from engine.runs.operations import lifecycle
from engine.runs.operations.confirmation import create_confirmation
from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.run_reader import RunReader
from engine.search.tree import SearchTree
from labtui.formatting.status_text import format_short_label


def start_confirmation(search_directory: RunDirectory, seed_count: int) -> RunReader:
    """Create the confirmation, and block until its controller has started."""
    confirmation = create_confirmation(RunReader.from_directory(search_directory), seed_count)
    return lifecycle.resume_run(confirmation.directory)


def format_confirmation_hint(tree: SearchTree) -> str:
    """Name the architecture that a confirmation retrains, which is not always the best."""
    candidate = tree.selected_candidate
    if candidate is None:
        return "This run has only the base architecture, so there is nothing to compare with it."
    label = format_short_label(candidate)
    return (
        f"Retrains {label} and the base architecture once per seed, and tests whether they differ "
        "in accuracy. It starts now, ahead of any queued run."
    )

"""Reopen a finished search, by appending one event to its journal."""

from engine.common.errors import UserError
from engine.common.file_types import is_present
from engine.runs.storage.events import SearchExtended
from engine.runs.storage.journal import JournalReader, JournalWriter
from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.state import RunState
from engine.search.decisions import LatencyRequest
from engine.search.registry import create_strategy

_MIN_CLASS_COUNT = 2


def record_extension(directory: RunDirectory, round_count: int) -> None:
    """Journal an extension by `round_count` rounds, or raise `UserError` and change nothing.

    The caller must hold the run's lock. Until a controller starts, the run is interrupted.
    """
    journal = JournalReader(directory.journal_file)
    state = RunState(directory.locate_store)
    state.apply_entries(journal.read_entries())
    try:
        _validate_extension(directory, state, round_count)
    except UserError as error:
        reason = str(error).rstrip(".")
        raise UserError(f"{directory.name} cannot be extended: {reason}.") from None
    # A leftover pause request would make `resume --interrupted` skip the run after a crash.
    directory.remove_request("pause")
    event = SearchExtended(round_count=round_count)
    JournalWriter(directory.journal_file, journal.offset).append_event(event)


def _validate_extension(directory: RunDirectory, state: RunState, round_count: int) -> None:
    """Apply the extension to `state` alone, and check that the search could then continue."""
    if state.phase != "finished":
        raise UserError(f"it has not finished. Continue it with `labtui resume {directory.name}`")
    tree = state.tree
    tree.apply_extension(round_count)
    class_count = len(state.data.labels) if state.data else _MIN_CLASS_COUNT
    strategy = create_strategy(directory.read_settings(), class_count)
    strategy.validate_extension(tree)
    if tree.rounds and not tree.open_candidates:
        decision = strategy.get_next_decision(tree)
        assert decision
        if not isinstance(decision, LatencyRequest):  # which opens no round
            tree.apply_decision(decision)
    for candidate in tree.open_candidates:
        if candidate.is_unfinished and candidate.parent_id:
            file = tree.candidates[candidate.parent_id].file
            assert file
            if not is_present(directory.path / file):
                raise UserError(
                    f"{directory.path / file}, the weights of {candidate.parent_id}, is missing"
                )

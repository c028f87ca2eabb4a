"""Format the result of a confirmation."""

from engine.runs.storage.run_reader import RunReader


def format_verdict(confirmation: RunReader) -> str:
    """Return the result of a finished confirmation."""
    from engine.reporting.comparisons import summarize_confirmation  # these imports are slow
    from engine.reporting.summary_text import format_confirmation

    state = confirmation.state
    summary = state.data and summarize_confirmation(state.tree, state.data.test_count)
    if not summary:
        return "No verdict: not every seed was tested. Delete this run to try again."
    return format_confirmation(summary)

"""Format the state of a run as plain text, for the commands and the dashboard.

Only `format_run_plan` escapes its result. Callers escape the other results that hold user text.
"""

from pathlib import Path

from engine.cluster.device_ids import DeviceId
from engine.cluster.server_snapshot import STALE_SECONDS
from engine.data.sources.file_counts import FileCounts
from engine.data.splits import MIN_IMAGES_PER_CLASS
from engine.data.store import DataSummary
from engine.models.heads.definitions import get_unlabelled_path
from engine.runs.storage.live_status import TimeLeft
from engine.runs.storage.run_reader import RunReader
from engine.search.candidate import Candidate
from engine.search.tree import SearchTree
from engine.settings.schema import ServerSettings, Settings
from engine.training.results import KERNEL_NAMES
from labtui.formatting.escaping import escape_lines

PHASE_STYLES = {
    "queued": "blue",
    "preparing": "cyan",
    "running": "cyan",
    "pausing": "yellow",
    "paused": "yellow",
    "interrupted": "red",
    "failed": "red",
    "finished": "green",
}
SHORT_LABEL_WIDTH = 18
"""The maximum width of a candidate's label in a line that has other columns."""
_DEFAULT_LABEL_WIDTH = 1000


def format_duration(seconds: float) -> str:
    """Return `M:SS` below one hour, else `H h MM`."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes:02}" if hours else f"{minutes}:{seconds:02}"


def format_run_plan(settings: Settings, settings_file: Path | None) -> str:
    """Return three escaped lines that name a run's settings file, images and devices."""
    labelled_path = settings.data.path
    unlabelled_path = get_unlabelled_path(settings)
    images = f"{unlabelled_path or labelled_path}, at {settings.data.size} px"
    if unlabelled_path and labelled_path.exists():
        images += f", less any validation and test photos of {labelled_path}"
    devices = ", ".join(map(_format_server_devices, settings.effective_servers))
    return escape_lines(
        f"Settings: {settings_file or 'the defaults (`labtui init` writes a file to edit)'}",
        f"Photos:   {images}",
        f"Devices:  {devices}, in {settings.search.mode} mode",
    )


def _format_server_devices(server: ServerSettings) -> str:
    if not server.device_names:
        return f"all that is free on {server.name}"
    return " ".join(str(DeviceId(server.name, name)) for name in server.device_names)


def format_data_summary(summary: DataSummary) -> str:
    labels = "with no labels" if summary.is_unlabelled else f"of {len(summary.labels):,} people"
    text = (
        f"{summary.image_count:,} photos {labels}: {summary.train:,} train, "
        f"{summary.val:,} validation, {summary.test_count:,} test; {summary.skipped:,} skipped"
    )
    if summary.misfiled:
        text += f"; {summary.misfiled:,} filed under two people"
    if summary.straddling:
        text += f"; {summary.straddling:,} with a near-duplicate in another split"
    return text


def format_file_counts(counts: FileCounts) -> str:
    label_count = len(counts.files_per_label)
    if not counts.is_complete:
        return f"More than {counts.file_count:,} files, of at least {label_count:,} people."
    min_count = min(counts.files_per_label.values(), default=0)
    max_count = max(counts.files_per_label.values(), default=0)
    count_range = f"{min_count:,}" if min_count == max_count else f"{min_count:,} to {max_count:,}"
    text = f"{label_count:,} people and {counts.file_count:,} files, {count_range} each."
    excluded_label_count = label_count - counts.class_count
    if excluded_label_count:
        text += f" {excluded_label_count:,} with under {MIN_IMAGES_PER_CLASS} will be left out."
    return text


def get_display_label(candidate: Candidate) -> str:
    """Return the label, or for a child of a compact search the id, such as `r2-late-blocks`.

    The label of such a child lists a dozen stage changes, and its end does not identify it.
    """
    return candidate.id if candidate.distils_parent else candidate.label


def shorten_label(label: str, max_width: int) -> str:
    """Drop leading items of a label such as `[3,8,13]`, because siblings differ in the last.

    A label that is not a list is returned whole.
    """
    if len(label) <= max_width or not label.startswith("["):
        return label
    prefix = "[…"
    _, _, complete_items = label[len(prefix) - max_width :].partition(",")
    return prefix + complete_items


def format_short_label(candidate: Candidate, max_width: int = SHORT_LABEL_WIDTH) -> str:
    return shorten_label(get_display_label(candidate), max_width)


def format_model_accuracy(
    candidate: Candidate,
    max_label_width: int = _DEFAULT_LABEL_WIDTH,
    include_test_accuracy: bool = True,
) -> str:
    """Return the label and the accuracies of a finished `candidate`."""
    label = format_short_label(candidate, max_label_width)
    text = f"{label} {candidate.val_accuracy:.2f} %"
    if include_test_accuracy and candidate.test_result:
        text += f", test {candidate.test_result.accuracy:.2f} %"
    return text


def format_best_model(
    tree: SearchTree,
    max_label_width: int = _DEFAULT_LABEL_WIDTH,
    include_test_accuracy: bool = True,
) -> str:
    """Return the label and the accuracies of `tree.result`, or "" if there is none."""
    best = tree.result
    if best is None:
        return ""
    return f"best {format_model_accuracy(best, max_label_width, include_test_accuracy)}"


def get_fastest_candidate(tree: SearchTree) -> Candidate | None:
    """Return the fastest model within noise of the best, or None unless the search is compact."""
    return tree.cheapest_within_noise if tree.latencies_ms else None


def format_fastest_model(tree: SearchTree) -> str:
    """Return a sentence on the result of a compact search, or "" for any other search."""
    fastest = get_fastest_candidate(tree)
    if fastest is None:
        return ""
    speedup = tree.base.cost / fastest.cost
    if speedup <= 1:
        return "No model that is faster than the base is within noise of the best."
    return (
        f"The fastest within noise is {format_model_accuracy(fastest)}, "
        f"{speedup:.2f} times as fast as the base."
    )


def is_confirmation(tree: SearchTree) -> bool:
    """Only the candidates of a confirmation have seeds. It is False before the first round."""
    return bool(tree.rounds and tree.base.seed)


def get_phase_parts(reader: RunReader) -> list[str]:
    """Return the run's name and phase, then its progress and its mode where they are known."""
    state = reader.state
    preparation = reader.live_status.preparing
    parts = [reader.directory.name, reader.phase]
    if reader.phase == "preparing" and preparation:
        parts.append(f"{preparation.done:,} of {preparation.total:,} photos")
    elif state.tree.rounds and reader.phase != "finished":
        parts.append(_format_search_progress(state.tree))
    if state.controller:
        parts.append(state.controller.mode)
    return parts


def _format_search_progress(tree: SearchTree) -> str:
    if tree.end_reason:
        return "scoring"
    if is_confirmation(tree):
        done_count = sum(candidate.state == "done" for candidate in tree.candidates.values())
        return f"{done_count} of {len(tree.candidates)} trained"
    return f"round {tree.rounds[-1].number}"


def format_phase(reader: RunReader) -> str:
    return " · ".join(get_phase_parts(reader))


def format_time_left(reader: RunReader) -> str:
    """Return the forecast for the preparation or the search, or "" if there is none."""
    preparation = reader.live_status.preparing
    if reader.phase == "preparing" and preparation and preparation.seconds_left:
        return f"{_format_estimate(preparation.seconds_left)} of preparing left"
    time_left = reader.live_status.time_left
    if reader.phase != "running" or time_left is None:
        return ""
    return f"{format_time_range(time_left)} left"


def format_time_range(time_left: TimeLeft) -> str:
    lower_bound = _format_estimate(time_left.min_seconds)
    upper_bound = _format_estimate(time_left.max_seconds)
    if lower_bound == upper_bound:
        return f"about {upper_bound}"
    if upper_bound.endswith("min"):
        lower_bound = lower_bound.removesuffix(" min")
    return f"{lower_bound}–{upper_bound}"


def _format_estimate(seconds: float) -> str:
    """Round to 1 minute below one hour, to 10 minutes below ten hours, and else to 1 hour."""
    minutes = max(1, round(seconds / 60))
    if minutes < 60:
        return f"{minutes} min"
    hours, remaining_minutes = divmod(10 * round(minutes / 10), 60)
    if remaining_minutes and hours < 10:
        return f"{hours} h {remaining_minutes}"
    return f"{round(minutes / 60)} h"


def format_status_detail(reader: RunReader) -> str:
    """Return why the run is stale, has ended or is waiting, or "" if none of those applies."""
    if reader.status_age_seconds > STALE_SECONDS:
        return f"No status from the controller for {reader.status_age_seconds:.0f} s."
    if reader.phase == "queued":
        return "Queued: it starts after your earlier runs. `labtui queue` lists them."
    if reader.phase == "interrupted" and reader.state.queue_entry:
        return "Interrupted: its controller has exited. The queue restarts it in its turn."
    if reader.phase == "interrupted":
        return "Interrupted: its controller has exited. It resumes from its last checkpoints."
    end_reason = reader.state.end_reason
    if end_reason:
        text = f"{reader.phase.title()}: {end_reason.rstrip('.')}."
        best = reader.state.tree.best
        if reader.phase == "finished" and best and not best.test_result:
            cause = best.error or "no device came free"
            text += f" Its best model is untested: {cause.rstrip('.')}."
        return text
    if reader.live_status.waiting_for and not reader.state.attempts:
        return f"Waiting for {reader.live_status.waiting_for}."
    return ""


def format_candidate(reader: RunReader, candidate: Candidate) -> str:
    """Return one line with the candidate's state, throughput, kernels, test accuracy and error."""
    parts = [f"{candidate.id}, {_format_candidate_state(reader, candidate)}"]
    images_per_second = reader.get_progress(candidate).images_per_s
    if candidate.state != "waiting" and images_per_second:
        parts.append(f"{images_per_second:,.0f} images/s")
    if candidate.execution_mode:
        parts.append(KERNEL_NAMES[candidate.execution_mode.kernels])
    if candidate.test_result:
        parts.append(f"test accuracy {candidate.test_result.accuracy:.2f} %")
    return " · ".join(filter(None, (*parts, candidate.error)))


def _format_candidate_state(reader: RunReader, candidate: Candidate) -> str:
    if candidate.is_waiting_at_rung:
        return f"{candidate.state} for the other probes to end"
    if candidate.state == "waiting" and reader.live_status.waiting_for:
        return f"waiting for {reader.live_status.waiting_for}"
    if candidate.state != "waiting" and candidate.device_names:
        return f"{candidate.state} on {' '.join(candidate.device_names)}"
    return candidate.state


def get_labels_by_device(reader: RunReader) -> dict[str, str]:
    """Map the id string of each device in use to the shortened labels of its candidates."""
    candidates = reader.state.tree.candidates
    labels: dict[str, list[str]] = {}
    for attempt in reader.state.attempts.values():
        for device in attempt.device_names:
            label = format_short_label(candidates[attempt.candidate_id])
            labels.setdefault(device, []).append(label)
    # The count is first, as a narrow row is cropped.
    return {
        device: f"{len(names)} jobs: {' '.join(names)}" if len(names) > 1 else names[0]
        for device, names in labels.items()
    }


def format_epoch_progress(reader: RunReader, candidate: Candidate) -> str:
    progress = reader.get_progress(candidate)
    if not progress.step_count:
        return "starting"
    if candidate.is_rung_pending:
        return "probe"
    epoch_count = candidate.train_settings.epochs
    current_epoch = min(len(progress.history) + 1, epoch_count)
    return f"epoch {current_epoch}/{epoch_count}"


def get_current_accuracy(reader: RunReader, candidate: Candidate) -> float | None:
    """Return the validation accuracy that `candidate` would have if its training ended now."""
    history = reader.get_progress(candidate).history
    return candidate.select_epoch(history).val_accuracy if history else candidate.val_accuracy

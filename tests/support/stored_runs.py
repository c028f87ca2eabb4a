"""Runs that are written in the real file formats without a controller, for tests of many runs."""

from engine.data.store import DataSummary
from engine.runs.operations.creation import write_run_directory
from engine.runs.storage import events
from engine.runs.storage.conversion import convert_to_event
from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.run_reader import RunReader
from engine.search.registry import create_strategy
from engine.search.tree import SearchTree
from engine.settings.loading import validate_settings
from engine.settings.resolved import ResolvedSettings

TEST_IMAGE_COUNT = 200
_DEFAULT_TABLES = {
    "train": {"threads": 1, "base_threads": 1},
    "search": {"strategy": "single", "survivors": 0},
}


def create_settings(runs_path, **tables):
    settings = validate_settings(_DEFAULT_TABLES, {"runs": runs_path}, tables)
    return ResolvedSettings.model_validate(settings.model_dump())


def write_new_run(runs_path, name, journal_events=(), **tables):
    directory = RunDirectory(runs_path / name)
    write_run_directory(directory, create_settings(runs_path, **tables), {}, journal_events)
    return RunReader.from_directory(directory)


def create_start_event(settings, host="elsewhere"):
    return events.ControllerStarted(
        host=host, pid=1, mode=settings.search.mode, servers=settings.servers, versions={}
    )


def write_finished_run(runs_path, name, test_errors, epoch_count=3, fingerprint="data", **tables):
    """Write a trained model that misclassifies the test images whose indices are `test_errors`."""
    settings = create_settings(runs_path, **tables)
    data = DataSummary(
        store="store",
        dataset="",
        fingerprint=fingerprint,
        skipped=0,
        labels=["a", "b"],
        train=320,
        val=100,
        tested=[TEST_IMAGE_COUNT, 0],
        preprocessing={"size": 32, "detect": "none", "depth": "files"},
    )
    accuracy = 100 - 100 * len(test_errors) / TEST_IMAGE_COUNT
    epochs = [
        events.StoredEpoch(
            train_loss=1 / number,
            val_loss=1 / number,
            val_accuracy=accuracy * number / epoch_count,
            threshold=0,
        )
        for number in range(1, epoch_count + 1)
    ]
    result = events.StoredTestResult(
        accuracy=accuracy, misclassifications=dict.fromkeys(test_errors, 1)
    )
    journal_events = [
        create_start_event(settings),
        events.DataReady(data=data),
        convert_to_event(create_strategy(settings, 2).get_next_decision(SearchTree())),
        events.AttemptStarted(attempt_number=1, candidate_id="base", device_names=("local:0",)),
        events.CheckpointRecorded(
            attempt_number=1,
            file="checkpoints/1/final",
            is_final=True,
            step=10 * epoch_count,
            step_count=10 * epoch_count,
            new_epochs=epochs,
            images_per_s=100,
        ),
        events.RoundWonEvent(winner_id="base"),
        events.SearchEndedEvent(reason="the model is trained"),
        events.AttemptStarted(attempt_number=2, candidate_id="base", device_names=("local:0",)),
        events.TestScored(attempt_number=2, result=result),
        events.ControllerEnded(state="finished"),
    ]
    return write_new_run(runs_path, name, journal_events, **tables)

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from engine.runs.controller.tensorboard_writer import TensorBoardWriter
from engine.runs.storage import events
from tests.support.fake_run import FakeRun
from tests.support.tensorboard_events import read_scalars

ATTEMPT_NUMBER = 1000


@pytest.fixture
def run(tmp_path):
    with FakeRun(tmp_path, round_count=1) as run:
        yield run


@pytest.fixture(scope="module")
def written_run(tmp_path_factory):
    with FakeRun(tmp_path_factory.mktemp("runs"), round_count=2, checkpoint_count=3) as run:
        TensorBoardWriter(run.run_directory).update_files()
        yield run


def read_files(run):
    files = run.run_directory.path.glob("tensorboard/*/*")
    return {file: file.read_bytes() for file in files}


def train_candidate(run, candidate, *losses):
    """Journal a new attempt, and a checkpoint with an epoch for each of `losses`."""
    run.record_event(
        events.AttemptStarted(
            attempt_number=ATTEMPT_NUMBER, candidate_id=candidate.id, device_names=("a:0",)
        )
    )
    run.record_event(create_checkpoint(*losses))


def create_checkpoint(*losses):
    return events.CheckpointRecorded(
        attempt_number=ATTEMPT_NUMBER,
        file=f"checkpoints/{ATTEMPT_NUMBER}/final.safetensors",
        is_final=False,
        step=1,
        step_count=9,
        new_epochs=tuple(
            events.StoredEpoch(train_loss=loss, val_loss=1, val_accuracy=50, threshold=0)
            for loss in losses
        ),
        images_per_s=None,
    )


def discard_training(run):
    run.record_event(
        events.AttemptAbandoned(attempt_number=ATTEMPT_NUMBER, reason="", recovery="start_over")
    )


def test_curve_has_each_epoch_once_and_continues_its_parent(written_run):
    base = written_run.tree.base
    child = written_run.tree.rounds[1].winner
    scalars = read_scalars(written_run.run_directory)
    assert scalars["base"]["accuracy/validation"] + scalars[child.id]["accuracy/validation"] == [
        (epoch, pytest.approx(metrics.val_accuracy))
        for epoch, metrics in enumerate(base.history + child.history, 1)
    ]


@given(st.floats(0, 1), st.sampled_from([b"", b"\0" * 50]))
def test_new_writer_repairs_a_truncated_or_damaged_file(written_run, fraction, suffix):
    expected_files = read_files(written_run)
    file, content = min(expected_files.items())
    file.write_bytes(content[: round(fraction * len(content))] + suffix)
    TensorBoardWriter(written_run.run_directory).update_files()
    assert read_files(written_run) == expected_files


def test_running_reader_follows_new_epochs_and_drops_discarded_ones(run):
    candidate = run.tree.open_candidates[-1]
    writer = TensorBoardWriter(run.run_directory)
    directory = run.run_directory.path / "tensorboard" / candidate.id
    accumulator = EventAccumulator(str(directory))

    def read_losses():
        writer.update_files()
        tensors = accumulator.Reload().Tensors("loss/train")
        return [event.tensor_proto.float_val[0] for event in tensors]

    train_candidate(run, candidate, 9, 8)
    assert read_losses()[-2:] == [9, 8]
    run.record_event(create_checkpoint(7))
    assert read_losses()[-3:] == [9, 8, 7]
    discard_training(run)
    run.record_event(create_checkpoint(6))  # from a stale attempt
    train_candidate(run, candidate, 5)
    assert read_losses() == [5]
    assert len(read_scalars(run.run_directory)[candidate.id]["loss/train"]) == 1


def test_incremental_files_equal_those_of_a_new_writer(run):
    candidate = run.tree.open_candidates[-1]
    writer = TensorBoardWriter(run.run_directory)
    for losses in ((3, None), (1,)):
        train_candidate(run, candidate, *losses)
        writer.update_files()
        run.record_event(create_checkpoint(2))
        writer.update_files()
        expected_files = read_files(run)
        TensorBoardWriter(run.run_directory).update_files()
        assert read_files(run) == expected_files
        discard_training(run)
        writer.update_files()
        assert not read_scalars(run.run_directory)[candidate.id]


def test_unwritable_directory_is_logged_and_does_not_end_the_run(create_run, caplog):
    run = create_run()
    (run.directory.path / "tensorboard").touch()
    assert run.run_controller().phase == "finished"
    assert caplog.text.count("Cannot write the TensorBoard events") == 1


def test_update_after_an_error_writes_what_was_missed(run):
    obstacle = run.run_directory.path / "tensorboard"
    obstacle.touch()
    writer = TensorBoardWriter(run.run_directory)
    with pytest.raises(FileExistsError):
        writer.update_files()
    obstacle.unlink()
    writer.update_files()
    assert len(read_scalars(run.run_directory)["base"]["loss/train"]) == run.tree.base.epoch_count


@pytest.mark.integration
def test_controller_starts_without_tensorboard_and_encodes_without_torch():
    script = (
        "import sys, engine.runs.controller.__main__; assert 'tensorboard' not in sys.modules;"
        "import engine.runs.controller.event_encoding; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)

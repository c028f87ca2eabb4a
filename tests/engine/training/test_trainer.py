import dataclasses

import pytest

from engine.models.stages import StageChange
from engine.training.checkpoint import TrainingCheckpoint
from engine.training.jobs import ScheduleSegment
from engine.training.results import CheckpointSaved, JobHalted
from engine.training.scoring import run_scoring_job
from engine.training.trainer import DivergenceError, Trainer
from tests.engine.models.builders import shrink_transformer
from tests.engine.training.jobs import (
    SHALLOW_MOBILENET,
    SMALL_CNN,
    CountdownEvent,
    create_job,
    create_scoring_job,
    train_with_halts,
)

pytestmark = pytest.mark.integration


def assert_identical_results(actual, expected, job_context):
    assert actual.file != expected.file
    assert actual.progress.history == expected.progress.history
    assert job_context.read_file(actual.file) == job_context.read_file(expected.file)


def add_probes(job, *changes):
    specs = tuple(job.spec.with_change(StageChange.from_string(change)) for change in changes)
    return job.model_copy(update={"probe_specs": specs})


@pytest.mark.parametrize(
    "assignments",
    [
        [SHALLOW_MOBILENET],
        [SHALLOW_MOBILENET, "train.optimizer=sgd", "train.augment=flip"],
        [SHALLOW_MOBILENET, "model.replicas=[3]", "search.replica=tied"],
        [SMALL_CNN, "model.head=contrastive", "model.view=fixations"],
        [SMALL_CNN, "model.head=saccades", "model.fixations=2", "train.epochs=1"],
        [SHALLOW_MOBILENET, "train.precision=fp16", "train.optimizer=sgd", "train.epochs=1"],
    ],
    ids=["adamw", "sgd", "tied replica", "contrastive", "saccades", "fp16 loss scale"],
)
def test_halts_in_training_and_validation_give_identical_weights(
    workspace, job_context, monkeypatch, assignments
):
    shrink_transformer(monkeypatch)
    job = create_job(workspace, *assignments)
    baseline = Trainer(job, job_context).run_job()
    # An epoch has 7 training and 2 validation batches, so the second halt is in validation.
    halted = train_with_halts(job, job_context, batches_per_attempt=4)
    assert_identical_results(halted, baseline, job_context)


@pytest.mark.parametrize("rung_step", [3, 7, 14], ids=["mid-epoch", "end of epoch", "last step"])
def test_probe_anneals_by_its_rung_and_gives_the_same_result_across_halts(
    workspace, job_context, rung_step
):
    job = create_job(workspace, SMALL_CNN, rung_step=rung_step, output_directory="probe")
    probe = Trainer(job, job_context).run_job()
    assert (probe.progress.step, probe.progress.step_count) == (rung_step, rung_step)
    assert not (probe.is_final or probe.file or probe.progress.history)
    assert (
        train_with_halts(job, job_context, batches_per_attempt=4).rung_metrics == probe.rung_metrics
    )
    if rung_step == 7:
        one_epoch = Trainer(
            create_job(workspace, SMALL_CNN, "train.epochs=1"), job_context
        ).run_job()
        assert one_epoch.progress.history == (probe.rung_metrics,)


def test_halt_request_writes_and_reports_one_checkpoint(workspace, job_context):
    messages = []
    context = dataclasses.replace(
        job_context, halt_event=CountdownEvent(3), send_message=messages.append
    )
    assert Trainer(create_job(workspace, SMALL_CNN), context).run_job() == JobHalted()
    (message,) = [message for message in messages if isinstance(message, CheckpointSaved)]
    checkpoint = TrainingCheckpoint.from_bytes(context.read_file(message.file), message.file)
    assert checkpoint.training_state.step == message.progress.step == 3
    assert not message.ends_job


def test_elapsed_checkpoint_interval_saves_without_halting(workspace, job_context):
    messages = []
    context = dataclasses.replace(job_context, send_message=messages.append)
    job = create_job(workspace, SMALL_CNN, "train.epochs=1", "train.checkpoint_seconds=1e-9")
    assert Trainer(job, context).run_job().is_final
    saved_steps = {
        message.progress.step for message in messages if isinstance(message, CheckpointSaved)
    }
    assert saved_steps == set(range(8))


def test_halt_request_stops_scoring_job(workspace, job_context):
    job = create_job(workspace, SMALL_CNN, "train.epochs=0")
    scoring_job = create_scoring_job(job, Trainer(job, job_context).run_job())
    context = dataclasses.replace(job_context, halt_event=CountdownEvent(1))
    assert run_scoring_job(scoring_job, context) == JobHalted()


def test_segment_returns_weights_of_last_epoch(workspace, job_context):
    segment = ScheduleSegment(first_epoch=2, total_epoch_count=6)
    result = Trainer(create_job(workspace, SMALL_CNN, segment=segment), job_context).run_job()
    evaluation_job = create_job(workspace, SMALL_CNN, "train.epochs=0", parent_file=result.file)
    (metrics,) = Trainer(evaluation_job, job_context).run_job().progress.history
    assert metrics.val_loss == result.progress.history[-1].val_loss


def test_halts_give_identical_score_ratios_and_loss_parts(workspace, job_context):
    segment = ScheduleSegment(first_epoch=2, total_epoch_count=6)
    job = add_probes(create_job(workspace, SMALL_CNN, segment=segment), "0n2", "2c8")
    baseline = Trainer(job, job_context).run_job()
    halted = train_with_halts(job, job_context, batches_per_attempt=5)
    assert halted.score_ratios == baseline.score_ratios
    assert min(baseline.score_ratios) > 1
    assert halted.val_loss_parts == baseline.val_loss_parts != ()


def test_probe_that_reverts_change_is_scored(workspace, job_context):
    changes = 'model.changes=["4n1", "7n1", "11n1", "14n2", "17c72"]'
    job = add_probes(create_job(workspace, "train.epochs=0", changes), "14n3", "17c80")
    ratios = Trainer(job, job_context).run_job().score_ratios
    assert len(ratios) == 2
    assert min(ratios) > 1


def test_seed_and_round_number_each_change_history(workspace, job_context):
    assignments = SMALL_CNN, "train.epochs=1"
    jobs = [
        create_job(workspace, *assignments),
        create_job(workspace, *assignments, "train.seed=1"),
        create_job(workspace, *assignments, round_number=1),
    ]
    assert len({Trainer(job, job_context).run_job().progress.history for job in jobs}) == 3


def test_early_stopping_returns_weights_of_best_epoch(workspace, job_context):
    assignments = "train.epochs=40", "train.patience=1", "train.schedule=constant"
    result = Trainer(create_job(workspace, SMALL_CNN, *assignments), job_context).run_job()
    history = result.progress.history
    assert len(history) < 40

    evaluation_job = create_job(workspace, SMALL_CNN, "train.epochs=0", parent_file=result.file)
    (metrics,) = Trainer(evaluation_job, job_context).run_job().progress.history
    assert metrics.train_loss is None
    assert metrics.val_accuracy == max(epoch.val_accuracy for epoch in history)
    assert sum(result.val_loss_parts) == pytest.approx(metrics.val_loss, rel=1e-5)


def test_non_finite_loss_raises_and_writes_no_file(workspace, job_context):
    job = create_job(workspace, SHALLOW_MOBILENET, "train.lr=1e30")
    with pytest.raises(DivergenceError):
        Trainer(job, job_context).run_job()
    assert not (job_context.run_path / job.output_directory).exists()

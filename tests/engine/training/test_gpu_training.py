"""Training on a real GPU: graphs, resident data, the kernel check and NCCL."""

import dataclasses
import os
import subprocess
import sys

import pytest
import torch

from engine.kernels.cuda import chain
from engine.models.factory import create_network
from engine.models.weight_files import load_tensors
from engine.training import image_sources, kernel_check
from engine.training.batches import TrainingBatches
from engine.training.kernel_selection import resolve_kernels
from engine.training.objectives.base import ClassificationObjective
from engine.training.process_group import ProcessGroup
from engine.training.results import ExecutionMode
from engine.training.sharing_measurement import MAX_MEASURED_JOB_COUNT
from engine.training.step_executor import StepExecutor
from engine.training.trainer import DivergenceError, Trainer
from tests.engine.training import gpu_ranks
from tests.engine.training.jobs import (
    SharedWorker,
    create_job,
    create_sibling_jobs,
    measure_test_accuracy,
    train_weights_alone,
    train_with_halts,
)
from tests.support.gpu import NEEDS_GPU

pytestmark = NEEDS_GPU
FORCE_FUSED = "train.kernels=fused"


@pytest.fixture
def job_context(job_context):
    return dataclasses.replace(job_context, group=ProcessGroup(torch.device("cuda:0")))


def train_weights(workspace, job_context, *assignments):
    result = Trainer(create_job(workspace, FORCE_FUSED, *assignments), job_context).run_job()
    return load_tensors(job_context.read_file(result.file), result.file)


@pytest.mark.parametrize("kernels", ["fused", "torch"])
@pytest.mark.parametrize("precision", ["auto", "fp16"])  # a V100 uses fp16 and the scaler
def test_training_learns_across_halts(workspace, job_context, kernels, precision):
    assignments = f"train.kernels={kernels}", f"train.precision={precision}"
    job = create_job(workspace, "train.epochs=60", "train.patience=0", *assignments)
    result = train_with_halts(job, job_context, batches_per_attempt=150)
    assert result.execution_mode == ExecutionMode(kernels=kernels, cuda_graph=True)
    assert measure_test_accuracy(job, result, job_context) > 50  # chance is 14 %


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_halts_give_identical_weights(workspace, job_context, optimizer):
    job = create_job(workspace, FORCE_FUSED, f"train.optimizer={optimizer}")
    baseline = Trainer(job, job_context).run_job()
    halted = train_with_halts(job, job_context, batches_per_attempt=4)
    assert job_context.read_file(halted.file) == job_context.read_file(baseline.file)


def test_graph_replay_equals_eager_steps(workspace, job_context):
    graphed = train_weights(workspace, job_context, "train.optimizer=sgd")
    eager = train_weights(workspace, job_context, "train.optimizer=sgd", "train.cuda_graph=false")
    torch.testing.assert_close(graphed, eager)


def test_streamed_data_equals_resident_data(workspace, job_context, monkeypatch):
    resident = train_weights(workspace, job_context)
    monkeypatch.setattr(image_sources, "_HEADROOM_BYTES", 2**50)
    streaming_context = dataclasses.replace(job_context, _image_sources={})
    streamed = train_weights(workspace, streaming_context)
    torch.testing.assert_close(streamed, resident, rtol=0, atol=0)
    assert type(job_context.get_image_source("train", None)) is image_sources.ResidentImageSource
    assert type(streaming_context.get_image_source("train", None)) is image_sources.ImageSource


@pytest.mark.parametrize("is_resident", [True, False])
@pytest.mark.parametrize("cuda_graph", ["true", "false"])
def test_jobs_on_separate_streams_get_the_weights_of_jobs_alone(
    workspace, job_context, monkeypatch, is_resident, cuda_graph
):
    """The head has dropout. The shared jobs run first, so that they upload the images."""
    if not is_resident:
        monkeypatch.setattr(image_sources, "_HEADROOM_BYTES", 2**50)
    assignments = "model.head=classifier", "train.epochs=6", f"train.cuda_graph={cuda_graph}"
    jobs = create_sibling_jobs(workspace, FORCE_FUSED, *assignments)
    jobs[2] = jobs[2].model_copy(update={"round_number": 1})  # other seeds and batches
    worker = SharedWorker(job_context)
    worker.run_jobs(*jobs)
    for job in jobs:
        assert worker.read_weights(job) == train_weights_alone(job, job_context)


def test_job_survives_the_end_of_a_sibling_and_the_reuse_of_its_stream(workspace, job_context):
    long_job, *_ = create_sibling_jobs(workspace, FORCE_FUSED, "train.epochs=8")
    _, diverging_job, _ = create_sibling_jobs(workspace, FORCE_FUSED, "train.lr=1e30")
    *_, late_job = create_sibling_jobs(workspace, FORCE_FUSED)
    worker = SharedWorker(job_context)
    worker.add_jobs(long_job, diverging_job)
    for _ in range(16):
        worker.scheduler.advance_jobs()
    assert worker.reports[diverging_job.number][-1].is_worker_reusable
    worker.run_jobs(late_job)
    for job in (long_job, late_job):
        assert worker.read_weights(job) == train_weights_alone(job, job_context)


def test_sharing_measurement_leaves_the_weights_unchanged(workspace, job_context):
    job, *_ = create_sibling_jobs(workspace, FORCE_FUSED, "model.head=classifier")
    worker = SharedWorker(job_context)
    worker.run_jobs(job.model_copy(update={"measures_sharing": True}))
    (result,) = (item for item in worker.reports[job.number] if item.type == "sharing_measured")
    assert 1 <= result.slot_count <= MAX_MEASURED_JOB_COUNT
    assert worker.read_weights(job) == train_weights_alone(job, job_context)


def test_replayed_steps_never_synchronize(workspace, job_context):
    job = create_job(workspace)
    resolve_kernels(job, 14, job_context, lambda: None)
    objective = ClassificationObjective(create_network(job.spec), 0)
    executor = StepExecutor(objective, job.train_settings, job_context.group, use_fused=True)
    batches = TrainingBatches(job_context.get_image_source("train", job), job, job_context.group)
    losses = []
    try:
        for step, batch in enumerate(batches.iterate_epoch(0)):
            torch.cuda.set_sync_debug_mode("error" if step > 1 else "default")
            losses.append(executor.run_step(batch, batches.batch_size, 1e-3).clone())
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len({float(loss) for loss in losses}) == batches.steps_per_epoch


@pytest.mark.parametrize(
    ("assignments", "expected"),
    [
        (["model.replicas=[3]", "search.replica=tied"], ("fused", True)),
        (["model.backbone=mobilenet_v3_small"], ("torch", True)),
        (["model.backbone=small_cnn", "model.head=contrastive"], ("torch", True)),
        (
            ["model.backbone=small_cnn", "model.head=linear", "model.view=fixations"],
            ("torch", True),
        ),
        (["model.backbone=small_cnn", "model.head=transformer"], ("torch", False)),
    ],
    ids=str,
)
def test_model_variant_trains_on_expected_path(workspace, job_context, assignments, expected):
    result = Trainer(create_job(workspace, FORCE_FUSED, *assignments), job_context).run_job()
    assert (result.execution_mode.kernels, result.execution_mode.cuda_graph) == expected
    first_epoch, second_epoch = result.progress.history
    assert first_epoch.train_loss != second_epoch.train_loss


def test_non_finite_loss_raises_divergence_error(workspace, job_context):
    with pytest.raises(DivergenceError):
        Trainer(create_job(workspace, FORCE_FUSED, "train.lr=1e30"), job_context).run_job()


def test_auto_uses_cached_kernel_check_and_falls_back_on_disagreement(
    workspace, job_context, monkeypatch, caplog
):
    monkeypatch.setattr(kernel_check, "_CACHE_FILE_NAME", f"{os.getpid()}-correct.json")
    assert Trainer(create_job(workspace), job_context).run_job().execution_mode.kernels == "fused"
    cast_weights = chain._cast_weights

    def negate_weights(*arguments):
        return [-weight for weight in cast_weights(*arguments)]

    monkeypatch.setattr(chain, "_cast_weights", negate_weights)
    job = create_job(workspace, "train.epochs=0")
    assert Trainer(job, job_context).run_job().execution_mode.kernels == "fused"  # from the cache
    monkeypatch.setattr(kernel_check, "_CACHE_FILE_NAME", f"{os.getpid()}-faulty.json")
    assert Trainer(job, job_context).run_job().execution_mode.kernels == "torch"
    assert "kernels: torch, because the fused kernels disagree" in caplog.text


def test_nccl_graph_replay_equals_eager_steps_on_all_ranks(tmp_path):
    torchrun = ["torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", *torchrun, "--standalone", gpu_ranks.__file__, tmp_path]
    interfaces = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "=lo"}
    subprocess.run(command, env=os.environ | interfaces, check=True, timeout=240)
    results = [load_tensors(file.read_bytes(), file.name) for file in tmp_path.glob("rank*")]
    assert len(results) == 4
    for result in results[1:]:
        torch.testing.assert_close(result, results[0])

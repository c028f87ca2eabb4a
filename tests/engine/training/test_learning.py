"""Checks that training generalises to a test split that is large enough to rule out chance."""

import asyncio
import statistics

import pytest
import torch

from engine.data.preparation_client import prepare_dataset, validate_and_fetch_inputs
from engine.data.store import DatasetStore
from engine.training.job_context import JobContext
from engine.training.process_group import ProcessGroup
from labtui.demo.workspace import render_faces
from tests.engine.training.jobs import (
    SHALLOW_MOBILENET,
    SMALL_CNN,
    create_job,
    measure_test_accuracy,
    train_with_halts,
)
from tests.support.workspace import CliWorkspace

pytestmark = pytest.mark.integration

# With 7 classes and 85 test images, guessing scores 14 % with a standard deviation of 4 points.
# Over several seeds, MobileNet scores 34 to 66 % and the small CNN 73 to 85 %. With random labels,
# the small CNN scores 9 to 21 %.
MAX_CHANCE_ACCURACY = 30
MIN_MOBILENET_ACCURACY = 35
MIN_SMALL_CNN_ACCURACY = 55

MOBILENET_ASSIGNMENTS = SHALLOW_MOBILENET, "train.epochs=12"
SMALL_CNN_ASSIGNMENTS = SMALL_CNN, "model.width=0.5", "train.epochs=6"


@pytest.fixture(scope="module")
def large_workspace(tmp_path_factory):
    directory = tmp_path_factory.mktemp("learning")
    render_faces(directory / "faces", class_count=7, images_per_class=80, image_size=32)
    with CliWorkspace(directory, directory / "faces") as workspace:
        yield workspace


@pytest.fixture(scope="module")
def data_summary(large_workspace):
    request = validate_and_fetch_inputs(large_workspace.load_settings())
    summary = asyncio.run(prepare_dataset(request, lambda _: None))
    assert summary.test_count >= 80
    return summary


@pytest.fixture
def large_context(data_summary, tmp_path):
    store = DatasetStore(data_summary.store)
    dataset = store.read_dataset(data_summary.dataset)
    return JobContext(ProcessGroup(torch.device("cpu")), tmp_path, store, dataset, lambda _: None)


def train_and_score(workspace, job_context, assignments):
    job = create_job(workspace, "train.patience=0", "train.batch_size=28", *assignments)
    result = train_with_halts(job, job_context, batches_per_attempt=60)
    return measure_test_accuracy(job, result, job_context)


@pytest.mark.parametrize(
    ("assignments", "min_accuracy"),
    [
        (MOBILENET_ASSIGNMENTS, MIN_MOBILENET_ACCURACY),
        (SMALL_CNN_ASSIGNMENTS, MIN_SMALL_CNN_ACCURACY),
    ],
    ids=["mobilenet", "small_cnn"],
)
def test_training_with_halts_reaches_minimum_test_accuracy(
    large_workspace, large_context, assignments, min_accuracy
):
    accuracies = [
        train_and_score(large_workspace, large_context, (*assignments, f"train.seed={seed}"))
        for seed in range(2)
    ]
    assert statistics.fmean(accuracies) > min_accuracy


def test_training_on_shuffled_labels_scores_at_chance(large_workspace, large_context):
    labels = large_context.get_reader("train").labels
    labels.copy_(labels[torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))])
    accuracy = train_and_score(large_workspace, large_context, SMALL_CNN_ASSIGNMENTS)
    assert accuracy < MAX_CHANCE_ACCURACY

"""Computes one step's gradients and one evaluation, in groups of several sizes.

Usage: python -m tests.engine.training.ddp_ranks STORE DATASET_FILE OUTPUT_DIRECTORY WORLD_SIZE...

The ranks are forked from this process, so that torch is imported only once.
"""

import gc
import os
import sys
from pathlib import Path

import torch

from engine.common.anonymous_files import create_anonymous_file
from engine.common.processes import set_parent_death_signal
from engine.data.store import Dataset, DatasetStore
from engine.models.factory import create_network
from engine.models.spec import ModelSpec
from engine.models.weight_files import dump_tensors
from engine.settings.schema import TrainSettings
from engine.training.batches import ImageBatch, TrainingBatches
from engine.training.evaluation import evaluate_split
from engine.training.job_context import JobContext
from engine.training.jobs import TrainingJob
from engine.training.objectives.base import ClassificationObjective
from engine.training.objectives.contrastive import ContrastiveObjective
from engine.training.objectives.factory import create_objective
from engine.training.process_group import INIT_METHOD_VARIABLE, ProcessGroup
from engine.training.step_executor import StepExecutor
from engine.worker.optional_imports import skip_optional_imports
from tests.engine.models.builders import create_perturbed_network
from tests.engine.training.jobs import SHALLOW_CHANGES

BATCH_SIZE = 13  # a prime, so the ranks get uneven local batches


def concatenate_gradients(module):
    return torch.cat([parameter.grad.flatten() for parameter in module.parameters()])


def compute_classification_results(context, micro_batch_count):
    """Use a tied replica, and frozen BatchNorm, whose batch statistics would differ by rank."""
    group = context.group
    spec = ModelSpec(
        input="rgb+d",
        width=0.25,
        size=32,
        classes=7,
        changes=SHALLOW_CHANGES,
        replicas=(3,),
        replica="tied",
    )
    train_settings = TrainSettings(batch_size=BATCH_SIZE)
    job = TrainingJob(spec=spec, train_settings=train_settings, round_number=0, parent_file=None)
    sample_images = context.get_reader("train").read_images(torch.arange(0, 98, 7)).float()
    network = create_perturbed_network(spec, sample_images)
    executor = StepExecutor(ClassificationObjective(network, 0.1), train_settings, group)
    batches = TrainingBatches(context.get_image_source("train", job), job, group)
    batch = executor.load_batch(next(batches.iterate_epoch(0)))
    loss = group.all_reduce(executor.accumulate_gradients(batch, BATCH_SIZE, micro_batch_count))
    # 21 images make five batches, so three of four ranks get an empty second batch.
    evaluation_job = job.model_copy(update={"train_settings": TrainSettings(batch_size=5)})
    result = evaluate_split(executor.objective, "val", evaluation_job, context, lambda: None)
    return {
        "classification loss": loss,
        "classification gradient": concatenate_gradients(network),
        "evaluation": torch.tensor([result.loss, result.accuracy, *result.misclassifications]),
    }


def compute_contrastive_results(group):
    """Use fixed views, because random ones would depend on the number of ranks."""
    torch.manual_seed(0)
    spec = ModelSpec(
        backbone="small_cnn", input="rgb", width=1, size=32, classes=1, head="contrastive"
    )
    network = create_network(spec)
    objective = ContrastiveObjective(network, group, use_grid_mask=False).eval()
    objective._project_view_pairs = lambda pairs, _: network(pairs.flatten(0, 1)).view(-1, 2, 128)
    pairs = group.select_local_rows(255 * torch.rand(BATCH_SIZE, 2, 3, 32, 32))
    executor = StepExecutor(objective, TrainSettings(), group)
    loss = executor.accumulate_gradients(ImageBatch(pairs, torch.zeros(len(pairs))), BATCH_SIZE)
    return {
        "contrastive loss": group.all_reduce(loss),
        "contrastive gradient": concatenate_gradients(network),
    }


def compute_cosface_results(context):
    """Freeze every BatchNorm but the head's, whose statistics must be those of the global batch."""
    torch.manual_seed(0)
    spec = ModelSpec(backbone="small_cnn", input="rgb", width=1, size=32, classes=7, head="cosface")
    job = TrainingJob(spec=spec, train_settings=TrainSettings(), round_number=0, parent_file=None)
    network = create_network(spec).eval()
    norm = network.classifier.norm.train()
    images = context.get_reader("train").read_images(torch.arange(BATCH_SIZE) * 7).float()
    batch = ImageBatch(
        *map(context.group.select_local_rows, (images, torch.arange(BATCH_SIZE) % 7))
    )
    objective = create_objective(network, job, context)
    StepExecutor(objective, job.train_settings, context.group).accumulate_gradients(
        batch, BATCH_SIZE
    )
    return {
        "cosface gradient": concatenate_gradients(network),
        "cosface statistics": torch.cat([norm.running_mean, norm.running_var]),
    }


def compute_results(context, micro_batch_count):
    classification_results = compute_classification_results(context, micro_batch_count)
    return (
        classification_results
        | compute_contrastive_results(context.group)
        | compute_cosface_results(context)
    )


def reject_unpickling_in_torch(event, arguments):
    """Raise if torch unpickles a class. numba does so, but only from its own cache."""
    if event == "pickle.find_class":
        module_name = sys._getframe(1).f_globals["__name__"]
        assert not module_name.startswith("torch."), f"{module_name} unpickled {arguments}"


def run_rank(rank, store_path, dataset_file, output_directory):
    os.environ["RANK"] = str(rank)
    sys.addaudithook(reject_unpickling_in_torch)
    group = ProcessGroup.from_environment("cpu")
    skip_optional_imports()  # as a worker does
    dataset = Dataset.from_file(Path(dataset_file))
    context = JobContext(group, Path(), DatasetStore(Path(store_path)), dataset, print)
    results = compute_results(context, micro_batch_count=2)
    Path(output_directory, f"{rank}-of-{group.world_size}").write_bytes(dump_tensors(results))
    torch.distributed.destroy_process_group()
    assert not {"torch._dynamo.config", "scipy.linalg.blas"} & sys.modules.keys()


if __name__ == "__main__":
    set_parent_death_signal()
    gc.freeze()  # or each rank would copy the pages of torch's objects
    for world_size in sys.argv[4:]:
        os.environ |= {
            "WORLD_SIZE": world_size,
            INIT_METHOD_VARIABLE: create_anonymous_file().as_uri(),
            "GLOO_SOCKET_IFNAME": "lo",
        }
        torch.multiprocessing.start_processes(
            run_rank, sys.argv[1:4], int(world_size), start_method="fork"
        )

"""Records unpruned rounds of the narrow task, for `benchmarks.pruning` to replay.

    python -m benchmarks.pruning_record CIFAR10 --seeds 1 2 [--few-rules]

Appends a line for each round to pruning_rounds.jsonl. Each candidate has its curve of training
losses, its final validation result, and the validation loss that each selection rule would see.
"""

import argparse
import copy
import itertools
import json
import math
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from benchmarks import samples
from benchmarks.narrow_task import TASK_SETTINGS
from benchmarks.pruning import CURVE_POINT_COUNT, RUNG_FRACTION, TABLE_FILE
from engine.models.factory import create_network
from engine.models.network import Network
from engine.models.weight_files import TensorDict, load_tensors
from engine.models.weight_transfer import transfer_weights
from engine.search.registry import create_strategy
from engine.settings.schema import Settings
from engine.training.batches import TrainingBatches
from engine.training.evaluation import EvaluationResult, evaluate_split
from engine.training.job_context import JobContext
from engine.training.jobs import TrainingJob
from engine.training.objectives.base import Objective
from engine.training.objectives.factory import create_objective
from engine.training.schedule import TrainingSchedule
from engine.training.seeds import seed_device
from engine.training.step_executor import StepExecutor
from engine.training.trainer import Trainer

ROUND_COUNT = 3
AVERAGE_DECAY = 0.9
RECALIBRATION_BATCH_COUNT = 8


class CandidateTraining:
    """Trains as `Trainer` does, but can be inspected between any two steps."""

    def __init__(self, job: TrainingJob, weights: TensorDict, context: JobContext) -> None:
        self.job = job
        self.context = context
        seed_device(
            context.group.device, job.train_settings.seed, job.round_number, "initialisation"
        )
        self.network = create_network(job.spec)
        transfer_weights(weights, self.network)
        self.batches = TrainingBatches(context.get_image_source("train", job), job, context.group)
        objective = create_objective(self.network, job, context)
        self.executor = StepExecutor(objective, job.train_settings, context.group, use_fused=True)

    def run_steps(self, step_count: int) -> Iterator[float]:
        """Yield each step's loss, for a schedule that anneals within `step_count` steps."""
        settings = self.job.train_settings
        schedule = TrainingSchedule.from_step_count(settings, step_count)
        for step, batch in zip(range(step_count), self.batches.iterate_epoch(0), strict=False):
            seed_device(self.context.group.device, settings.seed, self.job.round_number, step, 0)
            self.network.train()
            learning_rate = schedule.get_learning_rate(step)
            yield float(self.executor.run_step(batch, settings.batch_size, learning_rate))

    def validate_network(self, network: Network) -> EvaluationResult:
        return evaluate_split(Objective(network), "val", self.job, self.context, lambda: None)

    @torch.no_grad()
    def create_recalibrated_network(self) -> Network:
        """Return a copy whose BatchNorm statistics are those of its present weights."""
        network = copy.deepcopy(self.network).train()
        batches = itertools.islice(self.batches.iterate_epoch(0), RECALIBRATION_BATCH_COUNT)
        for batch_count, batch in enumerate(batches, 1):
            for module in network.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.momentum = 1 / batch_count
            network(self.executor.load_batch(batch).images)
        return network


def measure_probe(training: CandidateTraining, rung_step: int) -> dict[str, float]:
    start_time = time.process_time()
    list(training.run_steps(rung_step))
    seconds = time.process_time() - start_time
    return {"loss": training.validate_network(training.network).loss, "seconds": seconds}


def record_candidate(
    job: TrainingJob, weights: TensorDict, context: JobContext, has_all_rules: bool
) -> tuple[dict[str, Any], TensorDict]:
    training = CandidateTraining(job, weights, context)
    step_count = training.batches.steps_per_epoch
    rung_step = math.ceil(RUNG_FRACTION * step_count)
    steps = training.run_steps(step_count)
    average = AveragedModel(
        training.network, multi_avg_fn=get_ema_multi_avg_fn(AVERAGE_DECAY), use_buffers=True
    )
    losses = []
    for loss in itertools.islice(steps, rung_step):
        losses.append(loss)
        average.update_parameters(training.network)
    networks = {"rung": training.network}
    if has_all_rules:
        networks["average"] = average.module
        networks["recalibrated"] = training.create_recalibrated_network()
    row: dict[str, Any] = {
        name: training.validate_network(network).loss for name, network in networks.items()
    }
    start_time = time.process_time()
    losses += steps
    row["seconds"] = (time.process_time() - start_time) / (1 - RUNG_FRACTION)
    result = training.validate_network(training.network)
    parts = torch.tensor(losses).tensor_split(CURVE_POINT_COUNT)
    row |= {"curve": [statistics.fmean(part.tolist()) for part in parts]}
    row |= {"val_loss": result.loss, "val_accuracy": result.accuracy}
    row["probe"] = measure_probe(CandidateTraining(job, weights, context), rung_step)
    if has_all_rules:
        frozen = CandidateTraining(job, weights, context)
        for name, parameter in frozen.network.named_parameters():
            parameter.requires_grad_(name not in weights)
        row["new_block"] = measure_probe(frozen, rung_step)
    return row, training.network.state_dict()


def record_rounds(
    settings: Settings, context: JobContext, has_all_rules: bool
) -> Iterator[dict[str, Any]]:
    job = samples.create_base_job(settings, context)
    file = Trainer(job, context).run_job().file
    weights = load_tensors(context.read_file(file), file)
    train_settings = create_strategy(settings, job.spec.classes).candidate_train_settings
    parent_spec = job.spec
    for round_number in range(1, ROUND_COUNT + 1):
        rows = {}
        final_weights = {}
        for position in settings.search.positions:
            update = {
                "spec": parent_spec.with_replica(position),
                "train_settings": train_settings,
                "round_number": round_number,
            }
            rows[position], final_weights[position] = record_candidate(
                job.model_copy(update=update), weights, context, has_all_rules
            )
        yield {
            "seed": settings.train.seed,
            "parent": parent_spec.replicas,
            "val_count": len(context.get_reader("val")),
            "candidates": rows,
        }
        _, winner = max((row["val_accuracy"], position) for position, row in rows.items())
        parent_spec = parent_spec.with_replica(winner)
        weights = final_weights[winner]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar10", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", required=True)
    parser.add_argument(
        "--few-rules", action="store_false", dest="has_all_rules", help="skips three rules"
    )
    options = parser.parse_args()
    with samples.create_base_directory() as base_directory:
        for seed in options.seeds:
            table = {"train": {"seed": seed}}
            settings = samples.create_settings(
                base_directory, options.cifar10, TASK_SETTINGS, table
            )
            data = samples.run_preparation(settings)
            context = samples.create_job_context(data, torch.device("cpu"), base_directory)
            for search_round in record_rounds(settings, context, options.has_all_rules):
                rounded = json.loads(
                    json.dumps(search_round), parse_float=lambda text: round(float(text), 4)
                )
                with TABLE_FILE.open("a") as file:
                    print(json.dumps(rounded, separators=(",", ":")), file=file)


if __name__ == "__main__":
    main()

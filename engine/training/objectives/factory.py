"""Creates the objective for a job, from the registry of each head's objective factory."""

from collections.abc import Callable
from typing import Any

from engine.models.factory import load_network
from engine.models.heads.cosface import CosFaceNetwork
from engine.models.heads.networks import ProjectionNetwork, SaccadeNetwork
from engine.models.network import Network
from engine.settings.schema import HeadName
from engine.training.job_context import JobContext
from engine.training.jobs import VERIFIER_FILE, Job, TrainingJob
from engine.training.objectives.base import ClassificationObjective, Objective
from engine.training.objectives.contrastive import ContrastiveObjective
from engine.training.objectives.distillation import DistillationObjective
from engine.training.objectives.saccades import SaccadeObjective


def _create_classification_objective(network: Network, job: Job, context: JobContext) -> Objective:
    label_smoothing = job.train_settings.label_smoothing
    teacher = job.teacher if isinstance(job, TrainingJob) else None
    if teacher is None:
        return ClassificationObjective(network, label_smoothing)
    content = context.read_file(teacher.weights_file)
    teacher_network = load_network(teacher.spec, content, teacher.weights_file)
    return DistillationObjective(
        network, label_smoothing, teacher_network, teacher.logit_indices, context.group
    )


def _create_cosface_objective(network: CosFaceNetwork, job: Job, context: JobContext) -> Objective:
    if context.group.world_size > 1:
        network.classifier.norm.sum_over_ranks = context.group.all_reduce_with_gradient
    if isinstance(job, TrainingJob) and job.train_settings.blends:
        # These modules import onnx, which would delay the start of every other worker.
        from engine.data.onnx_interpreter import TorchNetwork
        from engine.training.objectives.blends import BlendObjective

        verifier = TorchNetwork(context.read_file(VERIFIER_FILE), context.group.device)
        return BlendObjective(network, job.train_settings, verifier)
    return _create_classification_objective(network, job, context)


def _create_contrastive_objective(
    network: ProjectionNetwork, job: Job, context: JobContext
) -> Objective:
    return ContrastiveObjective(network, context.group, job.train_settings.grid_mask)


def _create_saccade_objective(network: SaccadeNetwork, job: Job, context: JobContext) -> Objective:
    if not isinstance(job, TrainingJob):
        return Objective(network)  # scoring needs no replay buffer
    total_image_count = job.train_settings.epochs * len(context.get_reader("train"))
    return SaccadeObjective(network, context.group, total_image_count)


# A factory's first argument is an instance of its head's class in `NETWORK_CLASSES`.
OBJECTIVE_FACTORIES: dict[HeadName, Callable[[Any, Job, JobContext], Objective]] = {
    "classifier": _create_classification_objective,
    "contrastive": _create_contrastive_objective,
    "cosface": _create_cosface_objective,
    "linear": _create_classification_objective,
    "transformer": _create_classification_objective,
    "saccades": _create_saccade_objective,
}


def create_objective(network: Network, job: Job, context: JobContext) -> Objective:
    """Return the objective of the network's head. Every rank must call this."""
    return OBJECTIVE_FACTORIES[network.spec.head](network, job, context)

"""The natural expansion score: the sum over parameters of mean(gradient)² / mean(gradient²)."""

from collections import Counter
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.func import functional_call, grad, vmap
from torch.nn import functional

from engine.models.factory import create_network
from engine.models.network import Network
from engine.models.spec import ModelSpec
from engine.models.stages import BLOCK_COUNT, CHANNEL_COUNT, StageChange
from engine.models.weight_files import TensorDict
from engine.models.weight_transfer import narrow_to_shape, transfer_weights
from engine.training.batches import ImageBatch
from engine.training.job_context import JobContext
from engine.training.jobs import TrainingJob
from engine.training.seeds import create_generator, seed_device

_MAX_IMAGE_COUNT = 512
_NOISE_DEVIATION = 1e-4
# A batch holds one gradient per image, so both limits bound its memory.
_MAX_GRADIENT_ELEMENT_COUNT = 2**25
_MAX_BATCH_SIZE = 32


def compute_score_ratios(
    weights: TensorDict, job: TrainingJob, context: JobContext, before_batch: Callable[[], None]
) -> tuple[float, ...]:
    """Return the score of each of `job.probe_specs`, divided by the score of `job.spec`.

    Growth preserves the outputs, so one network that contains every probe gives all the scores.
    All ranks call `before_batch` equally often.
    """
    if not job.probe_specs:
        return ()
    context.write_log(f"scoring {len(job.probe_specs)} growths")
    seed = job.train_settings.seed
    seed_device(torch.device("cpu"), seed, job.round_number, "probes")
    network = create_grown_network(weights, _merge_specs(job.probe_specs)).to(context.group.device)
    split_size = len(context.get_reader("train"))
    permutation = torch.randperm(split_size, generator=create_generator(seed, "probes"))
    indices = permutation[:_MAX_IMAGE_COUNT]
    moments = _sum_gradient_moments(network, indices, job, context, before_batch)
    base_score = compute_expansion_score(moments, len(indices), job.spec)
    probe_scores = [
        compute_expansion_score(moments, len(indices), spec) for spec in job.probe_specs
    ]
    ratios = tuple(score / base_score if base_score else 1.0 for score in probe_scores)
    ratios_text = ", ".join(
        f"{spec.config} {ratio:.3f}" for spec, ratio in zip(job.probe_specs, ratios, strict=True)
    )
    context.write_log(f"expansion score {base_score:.4g}; ratios: {ratios_text}")
    return ratios


@torch.no_grad()
def create_grown_network(weights: TensorDict, spec: ModelSpec) -> Network:
    """Transfer `weights` to `spec`, and add noise to zeros, which would block earlier gradients."""
    network = create_network(spec).eval()
    transfer_weights(weights, network)
    for parameter in network.parameters():
        parameter.add_(_NOISE_DEVIATION * torch.randn_like(parameter) * (parameter == 0))
    return network


def create_gradient_moments(network: Network) -> TensorDict:
    """Return zeros for each parameter: index 0 sums gradients, and index 1 their squares."""
    return {
        name: parameter.new_zeros(2, *parameter.shape)
        for name, parameter in network.named_parameters()
    }


def accumulate_gradient_moments(network: Network, batch: ImageBatch, moments: TensorDict) -> None:
    """Add each image's gradient and squared gradient to `moments`."""

    def compute_loss(parameters: TensorDict, image: Tensor, label: Tensor) -> Tensor:
        logits = functional_call(network, parameters, (image[None],))
        return functional.cross_entropy(logits, label[None])

    parameters = {name: parameter.detach() for name, parameter in network.named_parameters()}
    compute_gradients = vmap(grad(compute_loss), in_dims=(None, 0, 0))
    for name, gradients in compute_gradients(parameters, batch.images, batch.labels).items():
        moments[name][0] += gradients.sum(0)
        moments[name][1] += gradients.square().sum(0)


def compute_expansion_score(moments: TensorDict, image_count: int, spec: ModelSpec) -> float:
    """Return the score over the parameters that `spec` has. `moments` may be a larger network's."""
    with torch.device("meta"):
        shapes = {
            name: parameter.shape for name, parameter in create_network(spec).named_parameters()
        }
    parameter_scores = []
    for name, shape in shapes.items():
        gradient_sums = narrow_to_shape(moments[name][0], shape).double()
        square_sums = narrow_to_shape(moments[name][1], shape).double()
        parameter_scores.append((gradient_sums.square() / square_sums)[square_sums > 0].sum())
    return float(sum(parameter_scores)) / image_count


def _sum_gradient_moments(
    network: Network,
    indices: Tensor,
    job: TrainingJob,
    context: JobContext,
    before_batch: Callable[[], None],
) -> TensorDict:
    """Return the moments of the training images at `indices`, summed over all ranks."""
    group = context.group
    reader = context.get_reader("train")
    max_batch_size = min(
        _MAX_BATCH_SIZE, _MAX_GRADIENT_ELEMENT_COUNT // network.spec.parameter_count
    )
    local_batch_size = max(1, max_batch_size // job.micro_batch_count)
    moments = create_gradient_moments(network)
    for global_indices in indices.split(local_batch_size * group.world_size):
        before_batch()
        local_indices = group.select_local_rows(global_indices)
        if len(local_indices):
            images = reader.read_images(local_indices).to(group.device).float().contiguous()
            labels = reader.labels[local_indices].to(group.device)
            accumulate_gradient_moments(network, ImageBatch(images, labels), moments)
    return {name: group.all_reduce(local_moments) for name, local_moments in moments.items()}


def _merge_specs(specs: Sequence[ModelSpec]) -> ModelSpec:
    """Return a spec with every replica of `specs`, and each stage's maximum depth and width."""
    replica_counts: Counter[int] = Counter()
    for spec in specs:
        replica_counts |= Counter(spec.replicas)
    merged_spec = specs[0].model_copy(update={"replicas": tuple(replica_counts.elements())})
    for stage_variants in zip(*(spec.get_stages() for spec in specs), strict=True):
        position = stage_variants[0].position
        block_count = max(len(stage.blocks) for stage in stage_variants)
        channel_count = max(stage.channel_count for stage in stage_variants)
        merged_spec = merged_spec.with_change(StageChange(position, BLOCK_COUNT, block_count))
        merged_spec = merged_spec.with_change(StageChange(position, CHANNEL_COUNT, channel_count))
    return merged_spec

"""The same search with Ray Tune's ASHA, on a tuned PyTorch loop. It shares no code with labtui.

    python -m benchmarks.ray_peer CROPS --rounds 2

It uses labtui's training settings: a base model first, replicas that start as the identity, AdamW
with warm-up and cosine decay, label smoothing, and the same kinds of augmentation. The data is in
memory, tensors are channels-last, actors are reused, and no control is trained. Mixed precision is
used on a GPU only, because it is slower on most CPUs.
"""

import argparse
import json
import math
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader

from benchmarks.baseline import (
    DEVICE,
    POSITIONS,
    ReplicatedMobileNet,
    StateDict,
    compute_heldout_accuracy,
    create_dataset,
)

BATCH_SIZE = 32
BASE_EPOCH_COUNT = 10
BASE_LEARNING_RATE = 0.002
CANDIDATE_EPOCH_COUNT = 2
CANDIDATE_LEARNING_RATE = 0.0005
RUNG_FRACTION = 0.25
Splits = dict[str, tuple[Tensor, Tensor]]
"""The images and labels of each split."""


def augment_images(images: Tensor) -> Tensor:
    random_values = torch.rand(7, len(images), device=DEVICE) * 2 - 1
    flip, rotation, zoom, x_shift, y_shift, brightness, contrast = random_values
    scale = 1 + 0.08 * zoom
    cos = scale * (0.12 * rotation).cos()
    sin = scale * (0.12 * rotation).sin()
    elements = cos * flip.sign(), -sin, 0.08 * x_shift, sin * flip.sign(), cos, 0.08 * y_shift
    grid = functional.affine_grid(torch.stack(elements, 1).view(-1, 2, 3), images.shape, False)
    warped = functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
    gain = 1 + 0.15 * contrast.view(-1, 1, 1, 1)
    warped[:, :3] = warped[:, :3] * gain + 0.3 * brightness.view(-1, 1, 1, 1)
    return warped.contiguous(memory_format=torch.channels_last)


@torch.no_grad()
def evaluate_model(model: nn.Module, images: Tensor, labels: Tensor) -> dict[str, float]:
    model.eval()
    logits = torch.cat([model(batch) for batch in images.split(BATCH_SIZE)])
    model.train()
    loss = functional.cross_entropy(logits, labels)
    is_correct = logits.argmax(1) == labels
    return {"loss": float(loss), "accuracy": 100 * float(is_correct.float().mean())}


def train_model(
    splits: Splits,
    replicas: Sequence[int],
    parent_weights: StateDict,
    epoch_count: int,
    learning_rate: float,
) -> Iterator[tuple[float, dict[str, float], nn.Module]]:
    """Yield the completed fraction, the metrics and the model, at the rung and after each epoch."""
    images, labels = (tensor.to(DEVICE) for tensor in splits["train"])
    val_images, val_labels = (tensor.to(DEVICE) for tensor in splits["val"])
    model = ReplicatedMobileNet(int(labels.max()) + 1, images.shape[1], replicas)
    model.load_state_dict(parent_weights, strict=False)
    if replicas:
        nn.init.zeros_(model.replicas[replicas[-1]][-1].conv[-1].weight)
    model.to(DEVICE, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), learning_rate, fused=True)
    steps_per_epoch = len(labels) // BATCH_SIZE
    step_count = epoch_count * steps_per_epoch
    rung_step = math.ceil(RUNG_FRACTION * step_count) if replicas else None
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, learning_rate, step_count, pct_start=0.15, cycle_momentum=False
    )
    for step in range(1, step_count + 1):
        if (step - 1) % steps_per_epoch == 0:
            batches = iter(torch.randperm(len(labels)).split(BATCH_SIZE))
        rows = next(batches)
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=DEVICE.type == "cuda"):
            logits = model(augment_images(images[rows]))
            loss = functional.cross_entropy(logits, labels[rows], label_smoothing=0.1)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
        if step % steps_per_epoch == 0 or step == rung_step:
            yield step / step_count, evaluate_model(model, val_images, val_labels), model


def get_weights_file(crop_directory: Path, replicas: list[int]) -> Path:
    return crop_directory / f"ray-{replicas}.pt"


def run_trial(
    config: dict, splits: Splits, crop_directory: Path, parent_file: Path, seed: int
) -> None:
    from ray import tune

    torch.manual_seed(seed)
    replicas = config["replicas"]
    best_accuracy = -1.0
    for fraction, metrics, model in train_model(
        splits, replicas, torch.load(parent_file), CANDIDATE_EPOCH_COUNT, CANDIDATE_LEARNING_RATE
    ):
        is_past_rung = fraction > 1.5 * RUNG_FRACTION
        if is_past_rung and metrics["accuracy"] >= best_accuracy:
            best_accuracy = metrics["accuracy"]
            torch.save(model.state_dict(), get_weights_file(crop_directory, replicas))
        tune.report(metrics | {"percent": round(100 * fraction), "best_accuracy": best_accuracy})


def train_base_model(splits: Splits, crop_directory: Path) -> float:
    """Save the weights of the best epoch, and return its validation accuracy."""
    initial_weights = torch.load(crop_directory / "start.pt")
    best_accuracy = -1.0
    for _, metrics, model in train_model(
        splits, [], initial_weights, BASE_EPOCH_COUNT, BASE_LEARNING_RATE
    ):
        if metrics["accuracy"] >= best_accuracy:
            best_accuracy = metrics["accuracy"]
            torch.save(model.state_dict(), get_weights_file(crop_directory, []))
    return best_accuracy


def load_split(directory: Path) -> tuple[Tensor, Tensor]:
    dataset = create_dataset(directory)
    images, labels = next(iter(DataLoader(dataset, len(dataset))))
    return images.contiguous(memory_format=torch.channels_last), labels


def restrict_ray_to_localhost(base_directory: Path) -> None:
    """Write a cluster file, without which Ray queries cloud metadata hosts even with stats off."""
    (base_directory / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["HOME"] = str(base_directory)
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # listens on loopback only


def run_search(crop_directory: Path, round_count: int, seed: int) -> dict[str, float]:
    import ray
    from ray import tune
    from ray.tune.schedulers import ASHAScheduler

    torch.manual_seed(seed)
    splits = {name: load_split(crop_directory / name) for name in ("train", "val")}
    replicas: list[int] = []
    start_time = time.time()
    winners = [(train_base_model(splits, crop_directory), replicas)]

    init_time = time.time()
    ray.init(num_cpus=len(os.sched_getaffinity(0)), include_dashboard=False, log_to_driver=False)
    init_seconds = time.time() - init_time
    for _ in range(round_count):
        # One rung that promotes a fifth of the trials, which equals labtui's pruning.
        scheduler = ASHAScheduler(
            "percent", "loss", "min", 101, int(100 * RUNG_FRACTION), reduction_factor=5
        )
        trainable = tune.with_parameters(
            run_trial,
            splits=splits,
            crop_directory=crop_directory,
            parent_file=get_weights_file(crop_directory, replicas),
            seed=seed,
        )
        candidates = [[*replicas, position] for position in POSITIONS]
        results = tune.Tuner(
            tune.with_resources(trainable, {"cpu": 1, "gpu": int(DEVICE.type == "cuda")}),
            param_space={"replicas": tune.grid_search(candidates)},
            tune_config=tune.TuneConfig(scheduler=scheduler, reuse_actors=True),
            run_config=tune.RunConfig(storage_path=str(crop_directory / "ray"), verbose=0),
        ).fit()
        winner = results.get_best_result("best_accuracy", "max")
        replicas = winner.config["replicas"]
        winners.append((winner.metrics["best_accuracy"], replicas))
    end_time = time.time()
    ray.shutdown()
    _, replicas = max(winners, key=lambda winner: winner[0])
    weights = torch.load(get_weights_file(crop_directory, replicas))
    accuracy = compute_heldout_accuracy(crop_directory, replicas, weights)
    return {
        "start_time": start_time,
        "init_seconds": init_seconds,
        "end_time": end_time,
        "accuracy": accuracy,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crops", type=Path)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    restrict_ray_to_localhost(options.crops)
    print(json.dumps(run_search(options.crops, options.rounds, options.seed)))


if __name__ == "__main__":
    main()

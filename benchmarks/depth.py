"""Compares `rgb+d` with `rgb`, on photos or on generated faces that differ only in shape.

    python -m benchmarks.depth [PHOTOS] [--seeds 1 2 3] [--set KEY=VALUE]

Accuracy is on the validation and test images together. The model with depth is also scored with
each image's depth replaced by another image's, which shows how much it relies on depth.
"""

import argparse
import dataclasses
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks import samples
from engine.data.generated_faces import FaceModel, render_face
from engine.models.factory import load_network
from engine.models.network import Network
from engine.settings.loading import parse_overrides
from engine.settings.schema import Settings
from engine.training.trainer import Trainer

PERSON_COUNT = 20
IMAGES_PER_PERSON = 40
IMAGE_SIZE = 64
SHAPE_FIELDS = "half_width", "jaw_taper", "nose_depth", "nose_half_width", "cheek_depth"
GENERATED_SETTINGS = {
    "data": {"size": IMAGE_SIZE, "detect": "none", "depth": "files", "faces": True}
}


def render_shape_identities(output_directory: Path) -> Path:
    generator = np.random.default_rng(0)
    common_model = FaceModel.create_random(generator)
    for person_index in range(PERSON_COUNT):
        random_model = FaceModel.create_random(generator)
        shape = {field: getattr(random_model, field) for field in SHAPE_FIELDS}
        model = dataclasses.replace(common_model, **shape)
        directory = output_directory / f"person-{person_index}"
        directory.mkdir(parents=True)
        for index in range(IMAGES_PER_PERSON):
            image, depth = render_face(model, IMAGE_SIZE, generator)
            Image.fromarray(image).save(directory / f"{index}.png")
            Image.fromarray(depth).save(directory / f"{index}.depth.png")
    return output_directory


@torch.no_grad()
def format_accuracy(network: Network, images: torch.Tensor, labels: torch.Tensor) -> str:
    logits = torch.cat([network(batch.float()) for batch in images.split(32)])
    return f"{(logits.argmax(1) == labels).float().mean():.1%}"


def measure_model(settings: Settings, base_directory: Path) -> str:
    data = samples.run_preparation(settings)
    context = samples.create_job_context(data, torch.device("cpu"), base_directory)
    job = samples.create_base_job(settings, context)
    file = Trainer(job, context).run_job().file
    network = load_network(job.spec, context.read_file(file), file).eval()
    images, labels = samples.load_crops(settings, ["val", "test"])
    text = f"{format_accuracy(network, images, labels)} of {len(labels)}"
    if job.spec.input != "rgb":
        permutation = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))
        images[:, 3] = images[permutation, 3]
        text += f"; with another image's depth, {format_accuracy(network, images, labels)}"
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="?")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--set", action="append", default=[], dest="assignments")
    options = parser.parse_args()
    with samples.create_base_directory() as base_directory:
        image_directory = options.photos or render_shape_identities(base_directory / "faces")
        tables = {} if options.photos else GENERATED_SETTINGS, parse_overrides(options.assignments)
        for seed in options.seeds:
            for input_name in ("rgb", "rgb+d"):
                table = {"model": {"input": input_name}, "train": {"seed": seed}}
                settings = samples.create_settings(base_directory, image_directory, *tables, table)
                print(
                    f"seed {seed}, {input_name}: {measure_model(settings, base_directory)}",
                    flush=True,
                )


if __name__ == "__main__":
    main()

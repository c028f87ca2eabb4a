"""Create the demo's images, settings and run in one directory."""

import itertools
from pathlib import Path

import numpy as np
from PIL import Image

from engine.common.files import create_private_directory
from engine.common.processes import count_usable_cores
from engine.data.generated_faces import FaceModel, render_face
from engine.runs.operations import lifecycle
from engine.runs.operations.creation import create_run
from engine.runs.storage.run_reader import RunReader
from engine.settings.loading import validate_settings
from engine.settings.schema import Settings

_MAX_DEVICE_COUNT = 4


def start_demo(demo_directory: Path) -> tuple[RunReader, Path]:
    """Render the faces and start a search. Return its reader and the path for its export."""
    settings = create_demo_settings(demo_directory)
    assert settings.data.strangers
    render_faces(settings.data.path)
    render_faces(
        settings.data.strangers, class_count=50, images_per_class=4, first_class_number=101
    )
    suffix = _find_unused_suffix(settings.runs)
    reader = lifecycle.resume_run(create_run(f"demo{suffix}", settings))
    return reader, demo_directory / f"export{suffix}"


def render_faces(
    output_directory: Path,
    class_count: int = 16,
    images_per_class: int = 60,
    image_size: int = 64,
    first_class_number: int = 1,
) -> None:
    """Write a directory of images and depth maps for each class, seeded by the class's number."""
    for class_number in range(first_class_number, first_class_number + class_count):
        generator = np.random.default_rng(class_number)
        model = FaceModel.create_random(generator)
        class_directory = output_directory / f"generated-{class_number:02}"
        create_private_directory(class_directory)
        for index in range(images_per_class):
            image, depth = render_face(model, image_size, generator)
            Image.fromarray(image).save(class_directory / f"{index:03}.png", compress_level=1)
            Image.fromarray(depth).save(class_directory / f"{index:03}.depth.png", compress_level=1)


def create_demo_settings(demo_directory: Path) -> Settings:
    device_count = min(_MAX_DEVICE_COUNT, count_usable_cores())
    return validate_settings(
        {
            "runs": demo_directory / "runs",
            "data": {
                "path": demo_directory / "faces",
                "strangers": demo_directory / "strangers",
                "faces": True,
                "cache": demo_directory / "prepared",
                "size": 48,
                "detect": "none",
                "depth": "files",
            },
            "model": {"width": 0.35, "pretrained": False, "verifier": False},
            "train": {"epochs": 16, "lr": 0.006},
            "search": {
                "positions": [3, 8, 13],
                "epochs": 3,
                "lr": 0.001,
                "min_rounds": 2,
                "max_rounds": 2,
            },
            "servers": [{"name": "local", "devices": ["cpu"] * device_count}],
        }
    )


def _find_unused_suffix(runs_directory: Path) -> str:
    """Return the first of "", "-2", "-3" and so on that no demo run's name ends in."""
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    return next(suffix for suffix in suffixes if not (runs_directory / f"demo{suffix}").exists())

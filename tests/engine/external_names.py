"""Collect the names and values that stored files and users' scripts depend on.

`python -m tests.engine.external_names` prints them as JSON, for a new format's fixtures.
"""

import hashlib
import json
import tempfile
import typing
from pathlib import Path
from unittest import mock

import torch
import typer
from PIL import Image

from engine.data.store import Preprocessing
from engine.models.factory import create_network
from engine.models.spec import ModelSpec
from engine.settings.schema import BackboneName, DataSettings, HeadName
from engine.training.seeds import create_generator
from labtui.cli.app import create_app
from tests.support.preparation import prepare_in_process

SEED_ARGUMENTS = (
    (0, 1, "order", 2),
    (0, 1, "augment", 2, 3),
    (0, 1, "initialisation"),
    (0, "probes"),
)


def collect_commands():
    """Return the help texts of each command, by its name. The top-level command's name is ""."""
    root_command = typer.main.get_command(create_app())
    commands = {"": root_command} | root_command.commands
    for name, command in root_command.commands.items():
        commands |= {
            f"{name} {key}": item for key, item in getattr(command, "commands", {}).items()
        }
    return {name: _collect_help_texts(command) for name, command in commands.items()}


def collect_tensor_keys():
    """Return a digest of the keys and shapes of each backbone, kind of replica and head."""
    variants = {backbone: {"backbone": backbone} for backbone in typing.get_args(BackboneName)}
    for replica in ("identity", "tied"):
        variants[replica] = {"replicas": (3, 3), "replica": replica, "changes": ("7k5", "14n4")}
    for head in typing.get_args(HeadName)[1:]:  # the variants above have the first head
        variants[head] = {"backbone": "small_cnn", "head": head, "view": "fixations"}
    digests = {}
    for name, fields in variants.items():
        network = create_network(ModelSpec(input="rgb+d", width=0.25, size=64, classes=3, **fields))
        shapes = sorted((key, *tensor.shape) for key, tensor in network.state_dict().items())
        digests[name] = hashlib.sha256(json.dumps(shapes).encode()).hexdigest()[:16]
    return digests


def collect_seeds():
    return {
        repr(arguments): create_generator(*arguments).initial_seed() for arguments in SEED_ARGUMENTS
    }


def collect_dataset_id():
    """Prepare a dataset with skipped files, whose skip reasons are part of its id."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        image_directory = Path(temporary_directory, "photos")
        _write_source_images(image_directory)
        data = DataSettings(
            path=image_directory,
            cache=Path(temporary_directory, "prepared"),
            size=40,
            detect="none",
            depth="none",
        )
        # A file's signature includes its ctime, which cannot be set.
        with mock.patch("engine.data.sources.catalog.get_file_signature", lambda file: file.name):
            preprocessing = Preprocessing(size=40, detect="none", depth="none")
            summary = prepare_in_process(data, recorded_preprocessing=preprocessing)
    return {"id": summary.dataset, "fingerprint": summary.fingerprint, "skipped": summary.skipped}


def _collect_help_texts(command):
    """Key each option's help text by its option strings, and each argument's by its index."""
    help_texts = {"help": command.help}
    for index, parameter in enumerate(command.params):
        is_option = parameter.param_type_name == "option"
        key = " ".join([*parameter.opts, *parameter.secondary_opts]) if is_option else str(index)
        help_texts[key] = parameter.help
    return help_texts


def _write_source_images(image_directory):
    """Write two valid classes, one class that is too small, and four unusable files."""
    generator = torch.Generator().manual_seed(0)
    for label, image_count in (("a", 10), ("b", 10), ("few", 1)):
        (image_directory / label).mkdir(parents=True)
        for index in range(image_count):
            pixels = torch.randint(256, (40, 40, 3), dtype=torch.uint8, generator=generator)
            Image.fromarray(pixels.numpy()).save(image_directory / label / f"{index}.bmp")
    (image_directory / "a/empty.jpg").touch()
    (image_directory / "a/text.jpg").write_text("not an image")
    valid_image = (image_directory / "b/0.bmp").read_bytes()
    (image_directory / "b/truncated.bmp").write_bytes(valid_image[:1000])
    (image_directory / "b/notes.txt").write_text("notes")


COLLECTORS = {
    "commands": collect_commands,
    "tensor_keys": collect_tensor_keys,
    "seeds": collect_seeds,
    "dataset": collect_dataset_id,
}

if __name__ == "__main__":
    print(json.dumps({name: collect() for name, collect in COLLECTORS.items()}, indent=1))

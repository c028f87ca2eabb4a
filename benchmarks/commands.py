"""Times the commands on a small and a large dataset: python -m benchmarks.commands [--only PART]

The images are 32 px noise, so the times exclude face detection. The last tables are for a fake run
with 1,002 candidates, beside 100 other runs, for the largest sweep, and for the demo. Only `setup`
is left out, as its time is that of pip on another server.
"""

import argparse
import functools
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import samples
from benchmarks.dashboard import FAKE_RUN_OPTIONS
from engine.common.tensor_files import dump_arrays
from engine.models.factory import create_network
from engine.models.weight_files import dump_tensors
from engine.runs.operations.sweep_planning import MAX_SWEEP_RUN_COUNT
from engine.runs.operations.waiting import wait_until
from engine.runs.storage.registry import register_run
from engine.runs.storage.run_directory import DEPTH_MODEL_FILE, TRAINING_HASHES_FILE, RunDirectory
from engine.runs.storage.run_reader import RunReader
from tests.support.fake_run import FakeRun

# Image count and class count.
DATASET_SIZES = {"small": (300, 10), "large": (100_000, 1208)}
SETTINGS = """
data = { size = 32, detect = "none", depth = "none" }
model = { input = "rgb", width = 0.35, pretrained = false }
train = { epochs = 1, patience = 0 }
search = { epochs = 10000 }
"""
PAIR_COUNT = 1000


def print_elapsed_time(label: str, start_time: float) -> None:
    print(f"  {label:<44}{time.monotonic() - start_time:6.2f} s", flush=True)


def time_command(base_directory: Path, command_line: str, *paths: Path, label: str = "") -> None:
    start_time = time.monotonic()
    command = [sys.executable, "-m", "labtui", *command_line.split(), *paths]
    subprocess.run(command, cwd=base_directory, check=True, stdout=subprocess.DEVNULL)
    print_elapsed_time(label or command_line, start_time)


def time_next_training_step(base_directory: Path, label: str) -> None:
    start_time = time.monotonic()
    run = RunReader.from_directory(RunDirectory(base_directory / "runs/first"))
    saved_steps = {candidate.id: candidate.step for candidate in run.state.tree.candidates.values()}

    def has_trained() -> bool:
        return any(
            progress.step > saved_steps.get(candidate_id, 0)
            for candidate_id, progress in run.live_status.progress.items()
        )

    wait_until(run, has_trained)
    print_elapsed_time(label, start_time)


def time_workflow(base_directory: Path, image_count: int, class_count: int) -> None:
    """Time each command from `init` to `predict`, then the deletion of the run and its data."""
    image_directory = base_directory / "photos"
    samples.generate_noise_images(image_directory, image_count, class_count, image_size=32)
    image_paths = sorted(image_directory.glob("*/*"))[:1000]
    time_command(base_directory, "init")
    (base_directory / "settings.toml").write_text(SETTINGS)
    for command_line in ("doctor", "servers", "prepare"):
        time_command(base_directory, command_line)
    time_command(base_directory, "prepare", label="prepare, with nothing to do")
    time_command(base_directory, "run first")
    time_next_training_step(base_directory, "then, until it trains")
    run = RunReader.from_directory(RunDirectory(base_directory / "runs/first"))
    wait_until(run, lambda: run.state.tree.best is not None)  # the model to export
    for command_line in ("release first local:cpu1", "reclaim first local:cpu1", "pause first"):
        time_command(base_directory, command_line)
    time_command(base_directory, "resume first")
    time_next_training_step(base_directory, "then, until it trains again")
    for command_line in (
        "status first",
        "stop first",
        "compare first",
        "compare first --output comparison",
        "export first model",
    ):
        time_command(base_directory, command_line)
    time_commands_on_export(base_directory, image_paths)
    time_other_starts(base_directory)
    command_line = "prepare --set data.path=runs/first/splits.csv"
    time_command(base_directory, command_line, label="prepare, from a table")
    for image_path in image_directory.glob("*/*"):
        image_path.chmod(0o600)
    time_command(base_directory, "prepare", label="prepare, after chmod")
    time_command(base_directory, "clean --yes", label="clean, with the store in use")
    person = image_paths[0].parent.name
    for command_line in ("delete first --yes", f"erase {person} --yes", "clean --yes"):
        time_command(base_directory, command_line)


def time_commands_on_export(base_directory: Path, image_paths: list[Path]) -> None:
    time_command(base_directory, "predict model", image_paths[0], label="predict, one photo")
    label = f"predict, {len(image_paths):,} photos"
    time_command(base_directory, "predict model", *image_paths, label=label)
    time_command(base_directory, "enroll model Ada", *image_paths[:5], label="enroll, five photos")
    time_command(base_directory, "unenroll model Ada")
    command_line = "evaluate model runs/first/splits.csv --split test"
    time_command(base_directory, command_line, label="evaluate, the test photos")
    time_command(base_directory, "verify model", *image_paths[:2], label="verify, two photos")
    write_pairs(base_directory / "pairs.txt", base_directory / "pairs", image_paths)
    command_line = "verify model --pairs pairs.txt --root pairs"
    time_command(base_directory, command_line, label=f"verify, {PAIR_COUNT:,} pairs")


def write_pairs(pairs_file: Path, image_directory: Path, image_paths: list[Path]) -> None:
    """Link `image_paths` under names in LFW's format, and list pairs of both kinds."""
    image_directory.joinpath("ada").mkdir(parents=True)
    image_directory.joinpath("ben").mkdir()
    photo_count = len(image_paths) // 2
    for index, image_path in enumerate(image_paths):
        name = ("ada", "ben")[index % 2]
        (image_directory / name / f"{name}_{index // 2 + 1:04}.bmp").symlink_to(image_path)
    rows = []
    for index in range(PAIR_COUNT // 2):
        first, second = index % photo_count + 1, (index + 1) % photo_count + 1
        rows += [f"ada {first} {second}\n", f"ada {first} ben {second}\n"]
    pairs_file.write_text("".join(rows))


def time_other_starts(base_directory: Path) -> None:
    """Time the commands that start or queue a run. Each run is paused and deleted at once."""
    for command_line in (
        "extend first --rounds 1",
        "run queued --queue",
        "queue cancel queued",
        "pause first",
        "train single",
        "pause single",
        "pretrain unlabelled",
        "pause unlabelled",
        *(f"delete {name} --yes" for name in ("queued", "single", "unlabelled")),
    ):
        time_command(base_directory, command_line)


def time_commands_on_demo(base_directory: Path) -> None:
    """`confirm` needs a search that has found a model, which noise does not give."""
    time_command(base_directory, "demo --no-ui", label="demo, to its export")
    [settings_file] = base_directory.glob("labtui-demo/runs/*/settings.json")
    time_command(
        base_directory, f"confirm {settings_file.parent.name}", label="confirm, to its verdict"
    )


def time_commands_on_large_run(base_directory: Path) -> None:
    runs_directory = base_directory / "runs"
    with FakeRun(runs_directory, "long", **FAKE_RUN_OPTIONS["1,002 candidates"]) as run:
        best = run.tree.best
        export_inputs = {
            best.file: dump_tensors(create_network(best.spec).state_dict()),
            DEPTH_MODEL_FILE: b"",
            TRAINING_HASHES_FILE: dump_arrays({}),
        }
        for name, content in export_inputs.items():
            path = run.run_directory.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    with FakeRun(runs_directory, "short", **FAKE_RUN_OPTIONS["19 candidates"]) as run:
        for index in range(99):
            shutil.copytree(run.run_directory.path, runs_directory / f"short-{index}")
    command_lines = "status", "status --json", "compare long short", "export long model", "clean"
    for command_line in command_lines:
        time_command(base_directory, command_line)


def time_commands_on_large_sweep(base_directory: Path) -> None:
    """The sweep waits for a fake run, so that none of its runs starts."""
    samples.generate_noise_images(base_directory / "photos", *DATASET_SIZES["small"], image_size=32)
    (base_directory / "settings.toml").write_text(SETTINGS)
    seeds = ",".join(map(str, range(MAX_SWEEP_RUN_COUNT)))
    with FakeRun(base_directory / "runs", "earlier") as run:
        register_run(run.run_directory)
        time_command(
            base_directory, f"sweep all --train --vary train.seed=[{seeds}]", label="sweep"
        )
        for command_line in (
            "queue",
            "queue move all-seed9 1",
            "compare all",
            "pause all",
            "resume all",
            "delete all --yes",
        ):
            time_command(base_directory, command_line)


def main() -> None:
    parts: dict[str, tuple[str, Callable[[Path], None]]] = {
        name: (
            f"{image_count:,} photos of {class_count:,} people",
            functools.partial(time_workflow, image_count=image_count, class_count=class_count),
        )
        for name, (image_count, class_count) in DATASET_SIZES.items()
    }
    parts |= {
        "candidates": ("1,002 candidates, and 100 other runs", time_commands_on_large_run),
        "sweep": (f"{MAX_SWEEP_RUN_COUNT} runs", time_commands_on_large_sweep),
        "demo": ("generated faces", time_commands_on_demo),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts), help="the parts")
    names = parser.parse_args().only
    samples.compile_bytecode()
    for name in names:
        description, time_commands = parts[name]
        print(f"{name}: {description}", flush=True)
        with samples.create_base_directory() as base_directory:
            time_commands(base_directory)


if __name__ == "__main__":
    main()

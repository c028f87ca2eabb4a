"""Measures an export as it is deployed. PHOTOS has a directory for each person.

    python -m benchmarks.deployment agreement EXPORT PHOTOS --python DEVICE/bin/python
    python -m benchmarks.deployment start EXPORT PHOTOS --python DEVICE/bin/python
    python -m benchmarks.deployment peer EXPORT PHOTOS --python PEER/bin/python
    python -m benchmarks.deployment precision RUN

DEVICE is an environment with only the export's requirements, and PEER one with `face_recognition`.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

import labtui
from engine.pipeline.networks import load_onnx_network

LABTUI_COMMAND = sys.executable, "-m", "labtui"
PHOTO_KINDS = ["plain"] * 5 + ["tagged rotation", "untagged rotation", "grey", "group", "faceless"]
PEER_PHOTO_COUNTS = {250: 100, 1000: 15}
"""By the photo's side in pixels."""


def select_photos(photo_directory: Path, count: int) -> list[Path]:
    paths = sorted(photo_directory.glob("*/*"))
    return [paths[index] for index in np.linspace(0, len(paths) - 1, count).astype(int)]


def run_timed(*command: object) -> tuple[str, float, float]:
    """Return the command's stdout, wall seconds and CPU seconds."""
    start_usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    start_time = time.monotonic()
    output = subprocess.check_output(list(map(str, command)), text=True)
    seconds = time.monotonic() - start_time
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return output, seconds, sum(usage[:2]) - sum(start_usage[:2])


def write_photo(kind: str, paths: list[Path], output_file: Path) -> None:
    """Write a photo of `kind` from the first of `paths`, or a group photo from all of them."""
    image = Image.open(paths[0]).convert("RGB")
    exif = Image.Exif()
    if kind.endswith("rotation"):
        image = image.rotate(90, expand=True)
        if kind == "tagged rotation":
            exif[ExifTags.Base.Orientation] = 6
    elif kind == "grey":
        image = image.convert("L")
    elif kind == "group":
        image = Image.fromarray(np.hstack([Image.open(path).resize(image.size) for path in paths]))
    elif kind == "faceless":
        image = image.crop((0, image.height * 4 // 5, image.width // 3, image.height))
        image = image.resize((2 * image.width, 2 * image.height))
    image.save(output_file, quality=92, exif=exif)


def measure_agreement(options: argparse.Namespace) -> None:
    paths = select_photos(options.photos, 1000)
    kinds = [PHOTO_KINDS[index % len(PHOTO_KINDS)] for index in range(len(paths))]
    with tempfile.TemporaryDirectory() as directory:
        for index, kind in enumerate(kinds):
            sources = [paths[index - offset] for offset in (0, 300, 600)]
            write_photo(kind, sources, Path(directory, f"{index:04}.jpg"))
        outputs = [
            json.loads(run_timed(*command, "--json", directory)[0])
            for command in (
                (*LABTUI_COMMAND, "predict", options.export),
                (options.python, options.export / "predict.py"),
            )
        ]
    for kind in dict.fromkeys(PHOTO_KINDS):
        pairs = [
            pair for *pair, pair_kind in zip(*outputs, kinds, strict=True) if pair_kind == kind
        ]
        print(
            f"{kind}: {len(pairs)} photos, "
            f"{sum(bool(first['nearest']) for first, _ in pairs)} with a face, "
            f"{sum(bool(first['label']) for first, _ in pairs)} named, "
            f"{sum(first['label'] == second['label'] for first, second in pairs)} equal labels, "
            f"{sum(first == second for first, second in pairs)} equal objects"
        )


def measure_start(options: argparse.Namespace) -> None:
    command = options.python, options.export / "predict.py"
    timings = [run_timed(*command, photo)[1:] for photo in select_photos(options.photos, 7)]
    wall_seconds, cpu_seconds = np.median(timings, axis=0)
    print(f"From launch to exit: {wall_seconds:.2f} s, and {cpu_seconds:.2f} s of CPU")


def compare_with_peer(options: argparse.Namespace) -> None:
    """Alternate between both programs, photo by photo, on one core."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    model = labtui.load(options.export)
    model.predict(select_photos(options.photos, 1)[0])
    known_photos = [min(directory.iterdir()) for directory in options.photos.iterdir()]
    command = [options.python, "-P", Path(__file__).with_name("face_recognition_peer.py")]
    with (
        subprocess.Popen(
            command + known_photos, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as peer,
        tempfile.NamedTemporaryFile(suffix=".jpg") as photo_file,
    ):
        for side, photo_count in PEER_PHOTO_COUNTS.items():
            timings = []
            for path in select_photos(options.photos, photo_count):
                Image.open(path).resize((side, side)).save(photo_file.name, quality=92)
                print(photo_file.name, file=peer.stdin, flush=True)
                peer_seconds = float(peer.stdout.readline())
                start_time = time.process_time()
                model.predict(photo_file.name)
                timings.append((time.process_time() - start_time, peer_seconds))
            labtui_ms, peer_ms = 1000 * np.mean(timings, axis=0)
            print(
                f"{photo_count} photos of {side} px: labtui {labtui_ms:.1f} ms, "
                f"face_recognition {peer_ms:.1f} ms, {peer_ms / labtui_ms:.2f}×"
            )


def compare_precisions(options: argparse.Namespace) -> None:
    networks = {}
    with tempfile.TemporaryDirectory() as directory:
        for precision in ("fp32", "fp16", "int8"):
            command = *LABTUI_COMMAND, "export", options.run, directory, f"--precision={precision}"
            _, seconds, cpu_seconds = run_timed(*command)
            report = json.loads(Path(directory, "report.json").read_bytes())
            networks[precision] = load_onnx_network(Path(directory, "model.onnx").read_bytes())
            print(
                f"{precision}: {seconds:.1f} s, {cpu_seconds:.1f} s of CPU, {report['deployment']}"
            )
    spec = report["exported_model"]["spec"]
    shape = 1, 3 if spec["input"] == "rgb" else 4, spec["size"], spec["size"]
    images = np.random.default_rng(0).uniform(0, 255, shape).astype(np.float32)
    timings = {precision: [] for precision in networks}
    for _ in range(100):
        for precision, network in networks.items():
            start_time = time.process_time()
            network(images)
            timings[precision].append(time.process_time() - start_time)
    for precision, seconds in timings.items():
        print(f"{precision}: {1000 * statistics.median(seconds):.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    functions = {"agreement": measure_agreement, "start": measure_start, "peer": compare_with_peer}
    for name, function in functions.items():
        command = commands.add_parser(name)
        command.add_argument("export", type=Path)
        command.add_argument("photos", type=Path)
        command.add_argument("--python", required=True)
        command.set_defaults(function=function)
    command = commands.add_parser("precision")
    command.add_argument("run")
    command.set_defaults(function=compare_precisions)
    options = parser.parse_args()
    options.function(options)


if __name__ == "__main__":
    main()

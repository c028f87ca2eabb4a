"""Measures how well exports identify known people, reject strangers and enrol new people.

    python -m benchmarks.strangers PHOTOS [--people 4 10 41] [--seeds 1 2 3] [--preset NAME]

Each seed draws the known people, and trains one model with the default settings. Everyone else is
a stranger. All predictions are made from the photos' files, through `labtui.load`. Where most
people are known, the model alone and enrolment are measured too.
"""

import argparse
import itertools
import json
import random
import shutil
import statistics
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import labtui
from benchmarks import samples
from engine.data.store import DatasetStore
from engine.export.exporter import export_model
from engine.inference.enrolment import enroll_person
from engine.pipeline.recognizer import Prediction
from engine.reporting.file_names import JSON_FILE
from engine.runs.storage.run_reader import RunReader
from engine.settings.loading import parse_overrides, validate_settings
from engine.settings.presets import PRESETS, get_preset_values
from engine.settings.schema import Settings

MAX_STRANGER_PHOTO_COUNT = 420
ENROLLED_PERSON_COUNT = 10
ENROLMENT_PHOTO_COUNT = 5


def get_person(prediction: Prediction) -> str:
    return Path(prediction.path).parent.name


def format_rates(known: Sequence[Prediction], strangers: Sequence[Prediction] = ()) -> str:
    nearest = statistics.fmean(item.nearest == get_person(item) for item in known)
    identified = statistics.fmean(item.label == get_person(item) for item in known)
    text = f"of {len(known)} photos, nearest is right {nearest:.1%}, identified {identified:.1%}"
    if strangers:
        named = statistics.fmean(item.label is not None for item in strangers)
        text += f"; of {len(strangers)} strangers' photos, named {named:.1%}"
    return text


def format_operating_point(known: Sequence[Prediction], strangers: Sequence[Prediction]) -> str:
    """Format the share that is identified at the threshold that names 1 % of `strangers`."""
    threshold = np.quantile([item.score for item in strangers], 0.99)
    identified = statistics.fmean(
        item.nearest == get_person(item) and item.score > threshold for item in known
    )
    return f"identified at 1 %: {identified:.1%}"


def link_people(directories: Sequence[Path], output_directory: Path) -> Path:
    output_directory.mkdir()
    for directory in directories:
        (output_directory / directory.name).symlink_to(directory)
    return output_directory


def list_photos(directories: Sequence[Path], start: int, stop: int) -> list[Path]:
    return [path for directory in directories for path in sorted(directory.iterdir())[start:stop]]


def measure_exports(run: RunReader, strangers: list[Path], base_directory: Path) -> None:
    settings = run.directory.read_settings()
    dataset = DatasetStore(run.state.data.store).read_dataset(run.state.data.dataset)
    known_photos = [settings.data.path / path for path in dataset.splits["test"].path]
    stranger_photos = list_photos(strangers, 0, MAX_STRANGER_PHOTO_COUNT // len(strangers))

    def predict(name: str, photos: list[Path]) -> list[Prediction]:
        return list(labtui.load(base_directory / name).predict_all(photos))

    card = export_model(run, base_directory / "default")
    rates = format_rates(predict("default", known_photos), predict("default", stranger_photos))
    print(f"  default export, threshold {card.threshold:.3f}: {rates}")
    if len(card.labels) < len(strangers):
        return

    table = {"data": {"strangers": link_people(strangers, base_directory / "strangers")}}
    export_model(
        run,
        base_directory / "alone",
        include_verifier=False,
        settings=validate_settings(settings.model_dump(), table),
    )
    point = format_operating_point(
        predict("alone", known_photos), predict("alone", stranger_photos)
    )
    print(f"  the model alone, {point}. With data.strangers, the report has:")
    report = json.loads((base_directory / "alone" / JSON_FILE).read_bytes())
    for row in report["recognition"]["rates"]:
        print(
            f"    {row['recognizer']:<9} nearest {row['accuracy']:.1f}, identified "
            f"{row['identified']:.1f}, strangers named {row['strangers_named']:.1f}"
        )

    enrolled = strangers[:ENROLLED_PERSON_COUNT]
    shutil.copytree(base_directory / "default", base_directory / "enrolled")
    for directory in enrolled:
        photos = list_photos([directory], 0, ENROLMENT_PHOTO_COUNT)
        enroll_person(base_directory / "enrolled", directory.name, photos)
    new_photos = list_photos(enrolled, ENROLMENT_PHOTO_COUNT, ENROLMENT_PHOTO_COUNT + 15)
    print(f"  {len(enrolled)} enrolled people: {format_rates(predict('enrolled', new_photos))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--people", type=int, nargs="+", default=[4, 10, 41])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--set", action="append", default=[], dest="assignments")
    parser.add_argument("--preset", choices=PRESETS)
    options = parser.parse_args()
    overrides = parse_overrides(options.assignments)
    for person_count, seed in itertools.product(options.people, options.seeds):
        directories = sorted(options.photos.resolve().iterdir())
        random.Random(seed).shuffle(directories)
        with samples.create_base_directory() as base_directory:
            known_directory = link_people(directories[:person_count], base_directory / "photos")
            table = {"search": {"strategy": "single"}, "train": {"seed": seed}}
            preset = get_preset_values(options.preset, Settings()) if options.preset else {}
            settings = samples.create_settings(
                base_directory, known_directory, table, preset, overrides
            )
            (run,) = samples.execute_runs(settings)
            print(f"{person_count} people, seed {seed}, {run.state.data.train} training photos")
            measure_exports(run, directories[person_count:], base_directory)


if __name__ == "__main__":
    main()

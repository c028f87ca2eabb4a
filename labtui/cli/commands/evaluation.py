"""The commands that score an export on other photos: `evaluate` and `verify`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from engine.common.errors import UserError
from engine.data.store import Split
from engine.evaluation.output_directory import OutputDirectory
from engine.inference.model_card import ModelCard
from engine.settings.loading import load_settings, parse_overrides
from engine.settings.schema import DataSettings
from labtui.cli.commands.options import (
    AssignmentsOption,
    ExportDirectoryArgument,
    JsonOption,
    SettingsFileOption,
)
from labtui.cli.terminal import print_escaped

OutputOption = Annotated[
    Path | None,
    typer.Option("--output", metavar="DIRECTORY", help="Also write JSON, tables and charts there."),
]


def evaluate_export(
    export_directory: ExportDirectoryArgument,
    data_path: Annotated[
        Path, typer.Argument(metavar="DATA", help="Labelled photos, in any layout of data.path.")
    ],
    as_json: JsonOption = False,
    output_path: OutputOption = None,
    split: Annotated[
        Split | None, typer.Option("--split", help="Score only this split of DATA's own.")
    ] = None,
    include_trained: Annotated[
        bool, typer.Option("--include-trained", help="Also score the photos that it trained on.")
    ] = False,
    threshold: Annotated[
        float | None,
        typer.Option(
            "--threshold", help="The least score that gets a name. Default: the export's."
        ),
    ] = None,
    settings_file: SettingsFileOption = None,
    assignments: AssignmentsOption = None,
) -> None:
    """Score an export on labelled photos. People whom it does not know count as strangers."""
    from engine.evaluation import photo_scoring, result_files
    from labtui.cli.progress_bar import track_progress
    from labtui.formatting.evaluation_text import format_evaluation

    # Validate all input before the models are loaded.
    _validate_finite_threshold(threshold)
    card = ModelCard.from_export(export_directory)
    settings = load_settings(settings_file, assignments, flags={"data.path": data_path})
    data_settings = _select_data_settings(settings.data, settings_file, assignments)
    output_directory = output_path and result_files.get_evaluation_directory(output_path)
    if output_directory:
        output_directory.validate_location(settings.data.path)
    catalog = photo_scoring.list_photos(data_settings, card.preprocessing.depth, split)
    training_hashes = photo_scoring.load_training_hashes(export_directory, settings.runs)
    from engine.inference.predictor import Predictor

    predictor = Predictor(export_directory, threshold)
    evaluation = photo_scoring.evaluate_photos(
        predictor,
        catalog,
        training_hashes,
        include_trained=include_trained,
        track_progress=track_progress,
    )
    # The result is printed first, so that a failure to write the files does not lose it.
    if as_json:
        print(result_files.format_json(evaluation), flush=True)
    else:
        print_escaped(*format_evaluation(evaluation))
    if output_directory:
        files = result_files.render_evaluation_files(evaluation, predictor, catalog.root)
        _write_results(output_directory, files, as_json)


def verify_photos(
    export_directory: ExportDirectoryArgument,
    image_files: Annotated[
        list[Path] | None, typer.Argument(metavar="[A B]", help="Two photos.")
    ] = None,
    pairs_file: Annotated[
        Path | None,
        typer.Option("--pairs", metavar="FILE", help="Score a list of pairs, in LFW's format."),
    ] = None,
    root: Annotated[
        Path | None,
        typer.Option("--root", metavar="DIRECTORY", help="Holds NAME/NAME_0001.jpg, for --pairs."),
    ] = None,
    as_json: JsonOption = False,
    output_path: OutputOption = None,
    threshold: Annotated[
        float | None,
        typer.Option("--threshold", help="The least similarity of one person. Default: 0.4."),
    ] = None,
) -> None:
    """Tell whether two photos show the same person, or score a list of such pairs."""
    _validate_finite_threshold(threshold)
    ModelCard.from_export(export_directory)
    if pairs_file and root and not image_files:
        _verify_pairs(export_directory, pairs_file, root, threshold, output_path, as_json)
    elif image_files and len(image_files) == 2 and not (pairs_file or root or output_path):
        _verify_two_photos(export_directory, image_files, threshold, as_json)
    else:
        raise UserError(
            "verify takes either two photos, or --pairs FILE and --root DIRECTORY with an "
            "optional --output."
        )


def _verify_two_photos(
    export_directory: Path, image_files: list[Path], threshold: float | None, as_json: bool
) -> None:
    for image_file in image_files:
        if not image_file.is_file():
            cause = "a directory, not a photo" if image_file.is_dir() else "missing"
            raise UserError(f"{image_file} is {cause}.")
    from engine.evaluation.pair_scoring import compare_photos
    from engine.evaluation.result_files import format_json
    from engine.inference.predictor import Predictor
    from labtui.formatting.evaluation_text import format_comparison

    first, second = image_files
    comparison = compare_photos(Predictor(export_directory), first, second, threshold)
    if as_json:
        print(format_json(comparison))
    else:
        print_escaped(format_comparison(comparison))


def _verify_pairs(
    export_directory: Path,
    pairs_file: Path,
    root: Path,
    threshold: float | None,
    output_path: Path | None,
    as_json: bool,
) -> None:
    from engine.evaluation import result_files
    from engine.evaluation.pairs_file import read_pairs

    output_directory = output_path and result_files.get_verification_directory(output_path)
    if output_directory:
        output_directory.validate_location(root)
    pairs = read_pairs(pairs_file, root)
    from engine.evaluation.pair_scoring import evaluate_pairs
    from engine.inference.predictor import Predictor
    from labtui.cli.progress_bar import track_progress
    from labtui.formatting.evaluation_text import format_pair_evaluation

    evaluation = evaluate_pairs(Predictor(export_directory), pairs, root, threshold, track_progress)
    if as_json:
        print(result_files.format_json(evaluation), flush=True)
    else:
        print_escaped(*format_pair_evaluation(evaluation))
    if output_directory:
        _write_results(
            output_directory, result_files.render_verification_files(evaluation), as_json
        )


def _write_results(
    output_directory: OutputDirectory, files: dict[str, bytes], as_json: bool
) -> None:
    output_directory.write_files(files)
    if not as_json:
        print_escaped(f"Wrote to {output_directory.path}: {', '.join(files)}.")


def _select_data_settings(
    data_settings: DataSettings, settings_file: Path | None, assignments: list[str] | None
) -> DataSettings:
    """Drop the file's `data.images` for another table, which may have the same file names."""
    file_settings = load_settings(settings_file).data
    is_assigned = "images" in parse_overrides(assignments or ()).get("data", {})
    if is_assigned or file_settings.path == data_settings.path:
        return data_settings
    return data_settings.model_copy(update={"images": None})


def _validate_finite_threshold(threshold: float | None) -> None:
    """Raise `UserError` for NaN and infinities, which JSON cannot represent."""
    if threshold is not None and not math.isfinite(threshold):
        raise UserError(f"--threshold must be a finite number, not {threshold}.")

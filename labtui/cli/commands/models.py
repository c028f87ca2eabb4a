"""The `export` command."""

from pathlib import Path
from typing import Annotated

import typer

from engine.export import exporter
from engine.export.options import MAX_BATCH_SIZE, OnnxOptions
from engine.reporting.file_names import HTML_FILE
from engine.settings.export_settings import apply_export_settings
from engine.settings.schema import ExportPrecision
from labtui.cli.commands.options import (
    AssignmentsOption,
    ExportDirectoryArgument,
    RunNameArgument,
    SettingsFileOption,
    open_run,
)
from labtui.cli.terminal import print_escaped


def export_model(
    run_name: RunNameArgument,
    export_directory: ExportDirectoryArgument,
    candidate_id: Annotated[
        str | None,
        typer.Option(
            "--model",
            metavar="ID",
            help="A kept model, as in r2-control, or fastest: that within noise of the best.",
        ),
    ] = None,
    include_embeddings: Annotated[
        bool, typer.Option("--embeddings", help="Give model.onnx a second output.")
    ] = False,
    include_verifier: Annotated[
        bool,
        typer.Option("--verifier/--no-verifier", help="Check each name with dlib's face network."),
    ] = True,
    precision: Annotated[
        ExportPrecision,
        typer.Option("--precision", help="Of model.onnx. Refused if it loses more than 1 point."),
    ] = "fp32",
    batch_size: Annotated[
        int | None,
        typer.Option(
            "--batch-size",
            metavar="N",
            min=1,
            max=MAX_BATCH_SIZE,
            help="Fix the batch dimension of model.onnx, for NNAPI or TensorRT.",
        ),
    ] = None,
    settings_file: SettingsFileOption = None,
    assignments: AssignmentsOption = None,
) -> None:
    """Write a run's best model and its report."""
    reader = open_run(run_name, settings_file, assignments)
    settings = apply_export_settings(reader.directory.read_settings(), settings_file, assignments)
    exporter.export_model(
        reader,
        export_directory,
        candidate_id,
        options=OnnxOptions(include_embeddings, precision, batch_size),
        include_verifier=include_verifier,
        settings=settings,
        on_notice=print_escaped,
    )
    print_export_location(export_directory)


def print_export_location(export_directory: Path) -> None:
    print_escaped(
        f"Exported to {export_directory}. Open {export_directory / HTML_FILE} for the results."
    )

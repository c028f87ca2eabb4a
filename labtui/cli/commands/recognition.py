"""The commands that use an export: `predict`, `enroll` and `unenroll`."""

from pathlib import Path
from typing import Annotated

import typer

from engine.common.errors import UserError
from engine.inference.threshold import validate_threshold
from engine.pipeline.card import CARD_FILE
from engine.pipeline.photo_lists import list_photos
from labtui.cli.commands.options import ExportDirectoryArgument, JsonOption
from labtui.cli.terminal import print_escaped

PhotosArgument = Annotated[
    list[Path], typer.Argument(metavar="PHOTO...", help="Photos, or directories of them.")
]
NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The person's name.")]


def predict_labels(
    export_directory: ExportDirectoryArgument,
    paths: PhotosArgument,
    as_json: JsonOption = False,
    include_embeddings: Annotated[
        bool, typer.Option("--embeddings", help="Print JSON, with each face's embedding.")
    ] = False,
    threshold: Annotated[
        float | None,
        typer.Option(
            "--threshold", help="The least score that gets a name. Default: model.json's."
        ),
    ] = None,
    all_faces: Annotated[
        bool, typer.Option("--all-faces", help="Name every face, and give its box.")
    ] = False,
    annotation_directory: Annotated[
        Path | None,
        typer.Option(
            "--annotate", metavar="DIRECTORY", help="Write each photo there, with boxes and names."
        ),
    ] = None,
) -> None:
    """Name the person in each photo, with an exported model."""
    validate_threshold(threshold, "--threshold")
    from engine.inference.predictor import Predictor  # these imports are slow
    from engine.pipeline.output import format_json, format_prediction
    from labtui.cli.progress_bar import track_progress

    predictor = Predictor(export_directory, threshold)
    photos = list_photos(paths)
    if (all_faces or annotation_directory) and not predictor.detects_faces:
        raise UserError(
            f"{export_directory} was trained on images that are already cropped, so it has no "
            "face detector. Omit --all-faces and --annotate."
        )
    results = predictor.iterate_faces(photos, all_faces=all_faces, embedding=include_embeddings)
    if annotation_directory:
        from engine.evaluation.annotated_files import write_annotated_photos

        results = write_annotated_photos(photos, results, annotation_directory)
    predictions = (
        prediction
        for faces in track_progress(results, len(photos), "Predicting")
        for prediction, _ in faces
    )
    if as_json or include_embeddings:
        print(format_json(predictions, embedding=include_embeddings, box=all_faces))
        return
    for prediction in predictions:
        print_escaped(format_prediction(prediction, box=all_faces))


def enroll_person(
    export_directory: ExportDirectoryArgument, name: NameArgument, paths: PhotosArgument
) -> None:
    """Add a person to an export, without training."""
    from engine.inference import enrolment

    photos = list_photos(paths)
    result = enrolment.enroll_person(export_directory, name, photos)
    photo_count = len(photos) - len(result.ignored_photos)
    noun = "photo" if photo_count == 1 else "photos"
    lines = [f"{photo} shows another face, and was ignored." for photo in result.ignored_photos]
    lines.append(f"Enrolled {result.name} from {photo_count:,} {noun}.")
    if result.similar_name:
        lines.append(
            f"These photos look like {result.similar_name}. If that is the same person, either "
            "name may now be given: unenroll one of them."
        )
    if not result.has_verifier:
        lines.append(
            "This export has no verifier, so it gives an enrolled person only as the nearest, and "
            "never as the label."
        )
    print_escaped(*lines)


def unenroll_person(export_directory: ExportDirectoryArgument, name: NameArgument) -> None:
    """Remove a person from an export's answers."""
    from engine.inference import enrolment

    if not enrolment.unenroll_person(export_directory, name):
        print_escaped(f"Removed {name}, who was only enrolled. The export holds nothing of them.")
        return
    print_escaped(
        f"Removed {name} from the answers, and deleted their centroid.",
        "The weights were trained on their photos, and still hold a logit that recognises them. "
        f"{CARD_FILE} and the report still have the name.",
        "To remove all of that, run `labtui erase`, delete this export, and train again.",
    )

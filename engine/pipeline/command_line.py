"""The command line of an export's `predict.py`, which prints what `labtui predict` prints."""

import argparse
import math
import sys
from pathlib import Path

from .card import ExportFiles
from .errors import ExportError, InputError
from .escaping import escape_control_characters
from .output import format_json, format_prediction
from .photo_lists import list_photos
from .recognizer import Recognizer

_USER_ERROR_EXIT_CODE = 2
_INTERRUPT_EXIT_CODE = 130
_BROKEN_PIPE_EXIT_CODE = 141


def run_command_line(export_directory: Path, arguments: list[str]) -> int:
    """Print the predictions that `arguments` request, and return the exit code."""
    parser = _create_parser()
    options = parser.parse_intermixed_args(arguments)
    if options.threshold is not None and math.isnan(options.threshold):
        parser.error("--threshold must be a number, not nan")
    try:
        _print_predictions(export_directory, options)
    except (ExportError, InputError) as error:
        print(f"{parser.prog}: {escape_control_characters(error)}", file=sys.stderr)
        return _USER_ERROR_EXIT_CODE
    except KeyboardInterrupt:
        return _INTERRUPT_EXIT_CODE
    except BrokenPipeError:
        sys.stdout = None  # or the interpreter would flush it again at exit
        return _BROKEN_PIPE_EXIT_CODE
    return 0


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("predict.py", description="Name the person in each photo.")
    parser.add_argument("paths", metavar="PHOTO", type=Path, nargs="+", help="or a directory")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--embeddings", action="store_true", help="print JSON, with embeddings")
    parser.add_argument("--all-faces", action="store_true", help="name every face, with its box")
    parser.add_argument("--threshold", type=float, help="the least score that gets a name")
    return parser


def _print_predictions(export_directory: Path, options: argparse.Namespace) -> None:
    photos = list_photos(options.paths)
    recognizer = Recognizer(ExportFiles(export_directory), options.threshold)
    if options.all_faces and not recognizer.detects_faces:
        raise InputError("This model was trained on cropped images. Omit --all-faces.")
    results = recognizer.iterate_faces(
        photos, all_faces=options.all_faces, embedding=options.embeddings
    )
    predictions = (prediction for faces in results for prediction, _ in faces)
    if options.json or options.embeddings:
        text = format_json(predictions, embedding=options.embeddings, box=options.all_faces)
        print(text, flush=True)
        return
    encoding = sys.stdout.encoding
    for prediction in predictions:
        line = escape_control_characters(format_prediction(prediction, box=options.all_faces))
        print(line.encode(encoding, "backslashreplace").decode(encoding), flush=True)

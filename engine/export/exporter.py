"""Exports one model of a run, together with the run's report."""

from collections.abc import Callable
from pathlib import Path

from engine.common.digests import compute_short_digest
from engine.common.errors import UserError
from engine.common.file_types import is_present
from engine.data.reference_request import ReferenceRequest
from engine.export.options import DEFAULT_OPTIONS, OnnxOptions
from engine.export.output_directory import validate_output_directory, write_export
from engine.inference.model_card import DEPTH_MODEL_FILES, ModelCard
from engine.reporting.deployment_text import format_precision
from engine.reporting.recognition_text import format_rejection
from engine.reporting.trained_models import find_best_trained_model, list_trained_models
from engine.runs.storage.run_directory import DEPTH_MODEL_FILE, TRAINING_HASHES_FILE
from engine.runs.storage.run_reader import RunReader
from engine.search.candidate import Candidate
from engine.settings.schema import Settings

_CHEAPEST_MODEL_NAMES = "fastest", "cheapest"
_UNTRAINED_REASON = "with train.epochs = 0, the base model's classifier is random"


def export_model(
    reader: RunReader,
    output_directory: Path,
    model_id: str | None = None,
    *,
    options: OnnxOptions = DEFAULT_OPTIONS,
    include_verifier: bool = True,
    settings: Settings | None = None,
    on_notice: Callable[[str], None] = lambda _: None,
) -> ModelCard:
    """Export a retained model into `output_directory`, and return its card.

    `model_id` is a candidate's id or label, or "fastest" or "cheapest" for that within noise of the
    best. It defaults to the best trained model. `settings` replaces the run's own, for the
    verifier and the strangers. `on_notice` receives sentences for the operator. Raise `UserError`
    if the run has no such model or the directory cannot be used.
    """
    run_directory = reader.directory
    model = _select_model(reader, model_id)
    validate_output_directory(output_directory, run_directory)
    run_settings = run_directory.read_settings()
    settings = _omit_deleted_strangers(settings or run_settings, run_settings, on_notice)
    # The hashes stay in the run directory, since a thumbnail can be recovered from each of them.
    hashes_file = run_directory.path / TRAINING_HASHES_FILE
    training_hashes = hashes_file.read_bytes()
    card = _create_model_card(reader, model, compute_short_digest(training_hashes))
    data = reader.state.data
    best = find_best_trained_model(reader.state.tree)
    cheapest = reader.state.tree.cheapest_within_noise
    assert data and best and cheapest
    depth_model_file = run_directory.path / DEPTH_MODEL_FILE
    has_depth_model = card.preprocessing.depth in DEPTH_MODEL_FILES
    depth_model = depth_model_file.read_bytes() if has_depth_model else b""
    # Read these before any slow step: a running search deletes the weights of beaten candidates.
    reported_models = best, cheapest, model
    weights_files = {
        candidate.spec: run_directory.path / str(candidate.file) for candidate in reported_models
    }
    weights = {spec: (file.read_bytes(), file) for spec, file in weights_files.items()}

    # Imported here, so that invalid arguments are reported before numpy and matplotlib load.
    from engine.common.tensor_files import load_arrays
    from engine.export.export_files import ExportSources, create_export_content

    load_arrays(training_hashes, hashes_file)  # raises if the file is corrupted
    request = ReferenceRequest.from_settings(settings, data, depth_model_file)
    sources = ExportSources(reader, model, card, weights, depth_model, request)
    card, files, report = create_export_content(sources, options, include_verifier, on_notice)
    card = write_export(card, files, output_directory.resolve(), run_directory)
    if report["deployment"] and report["deployment"]["score"]:
        on_notice(format_precision(report["deployment"]))
    if report["recognition"]:
        on_notice(format_rejection(report["recognition"]))
    return card


def _omit_deleted_strangers(
    settings: Settings, run_settings: Settings, on_notice: Callable[[str], None]
) -> Settings:
    """Unset the run's own `data.strangers` if it is missing, which `--set` cannot do."""
    path = settings.data.strangers
    if path is None or path != run_settings.data.strangers or is_present(path):
        return settings
    on_notice(
        f"The run's data.strangers, {path}, is missing, so the threshold is not calibrated on it. "
        "If it has moved, export again with --set data.strangers=DIRECTORY."
    )
    return settings.model_copy(
        update={"data": settings.data.model_copy(update={"strangers": None})}
    )


def _select_model(reader: RunReader, model_id: str | None) -> Candidate:
    tree = reader.state.tree
    run_name = reader.directory.name
    if reader.directory.read_settings().confirms:
        raise UserError(f"{run_name} is a confirmation. Export its search, which has the verdict.")
    if tree.best is None:
        raise UserError(f"{run_name} has no finished model to export.")
    best = find_best_trained_model(tree)
    if best is None:
        raise UserError(f"{run_name} has no trained model to export: {_UNTRAINED_REASON}.")
    if model_id is None:
        return best
    if model_id in _CHEAPEST_MODEL_NAMES and tree.cheapest_within_noise:
        return tree.cheapest_within_noise
    models_by_id = {model.id: model for model in tree.retained_candidates}
    # Several models can have one label, such as "control". The label selects the latest.
    models_by_label = {model.label: model for model in models_by_id.values()}
    model = models_by_id.get(model_id) or models_by_label.get(model_id)
    trained_ids = ", ".join(candidate.id for candidate in list_trained_models(tree))
    if model is None:
        raise UserError(f"{run_name} keeps no model {model_id!r}. It keeps {trained_ids}.")
    if not model.epoch_count:
        raise UserError(
            f"Cannot export {model_id!r}: {_UNTRAINED_REASON}. Choose one of {trained_ids}."
        )
    return model


def _create_model_card(reader: RunReader, model: Candidate, hashes_digest: str) -> ModelCard:
    data = reader.state.data
    assert data
    preprocessing = data.preprocessing
    if model.spec.input == "rgb":
        preprocessing = preprocessing.model_copy(
            update={"depth": "none", "depth_weights": "", "inverse_depth": False}
        )
    return ModelCard(
        run=reader.directory.name,
        run_id=reader.directory.uuid,
        candidate=model.id,
        config=model.config,
        spec=model.spec,
        labels=data.labels,
        preprocessing=preprocessing,
        threshold=None,
        val_accuracy=model.best_epoch.val_accuracy,
        test_accuracy=model.test_result.accuracy if model.test_result else None,
        data_fingerprint=data.fingerprint,
        training_hashes_digest=hashes_digest,
    )

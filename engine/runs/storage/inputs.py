"""A run's starting weights and teacher. It stores copies, so the originals may move or change."""

from typing import NamedTuple

from engine.common.errors import UserError
from engine.data.verifier_files import fetch_verifier
from engine.models.export_reader import ExportCard, read_export
from engine.models.heads.definitions import HEADS
from engine.models.pretrained import load_pretrained_weights
from engine.models.spec import ModelSpec
from engine.pipeline.card import CARD_FILE
from engine.runs.storage.run_directory import (
    START_CARD_FILE,
    START_WEIGHTS_FILE,
    TEACHER_CARD_FILE,
    TEACHER_WEIGHTS_FILE,
    RunDirectory,
)
from engine.runs.storage.training_hashes import collect_hash_files, verify_training_hashes
from engine.settings.schema import Settings
from engine.training.jobs import VERIFIER_FILE, TeacherModel


class InputModels(NamedTuple):
    start_weights_file: str | None
    teacher: TeacherModel | None


def collect_input_files(settings: Settings, spec: ModelSpec) -> dict[str, bytes]:
    """Return the content of each file to copy into a new run directory, by file name."""
    files = {}
    exports = {}
    pretrained = load_pretrained_weights(settings.model.pretrained, spec)
    if pretrained:
        files[START_WEIGHTS_FILE] = pretrained.weights
    if pretrained and pretrained.export:
        exports["model.pretrained"] = pretrained.export
        if spec.head_definition.extends_pretrained_head:
            files[START_CARD_FILE] = (pretrained.export.directory / CARD_FILE).read_bytes()
    if settings.model.teacher:
        teacher = read_export(settings.model.teacher, "model.teacher")
        _validate_teacher(teacher.card, settings)
        files[TEACHER_WEIGHTS_FILE] = teacher.weights
        files[TEACHER_CARD_FILE] = (settings.model.teacher / CARD_FILE).read_bytes()
        exports["model.teacher"] = teacher
    if settings.train.blends:
        files[VERIFIER_FILE] = fetch_verifier(settings.model.verifier)
    return files | collect_hash_files(exports, settings)


def load_input_models(
    directory: RunDirectory, settings: Settings, labels: list[str]
) -> InputModels:
    """Match the run's copies to its `labels`, once its data is prepared.

    Raise `UserError` if a kept classifier has other labels, or if a model may have been trained on
    the run's validation or test images.
    """
    verify_training_hashes(directory)
    head = HEADS[settings.effective_head]
    if head.extends_pretrained_head:
        start_card = ExportCard.from_file(directory.path / START_CARD_FILE)
        head.validate_pretrained_labels(start_card.labels, labels)
    teacher = None
    if settings.model.teacher:
        card = ExportCard.from_file(directory.path / TEACHER_CARD_FILE)
        indices = {label: index for index, label in enumerate(card.labels)}
        has_all_labels = indices.keys() >= set(labels)
        teacher = TeacherModel(
            spec=card.spec,
            weights_file=TEACHER_WEIGHTS_FILE,
            logit_indices=tuple(indices[label] for label in labels) if has_all_labels else (),
        )
    return InputModels(START_WEIGHTS_FILE if settings.model.pretrained else None, teacher)


def _validate_teacher(card: ExportCard, settings: Settings) -> None:
    if card.is_aligned != settings.data.align:
        raise UserError(
            f"model.teacher: {settings.model.teacher} was trained with data.align = "
            f"{str(card.is_aligned).lower()}. Set data.align to that, since the teacher and the "
            "student read the same crops."
        )
    depth_source = card.preprocessing["depth"]
    if card.spec.input != "rgb" and depth_source != settings.data.depth:
        raise UserError(
            f'model.teacher: {settings.model.teacher} reads depth from "{depth_source}". '
            'Set data.depth to that; the student can still have model.input = "rgb".'
        )

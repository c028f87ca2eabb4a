from pathlib import Path

import pytest

from engine.common.errors import UserError
from engine.models.export_reader import ExportCard
from engine.pipeline.card import CARD_FILE
from engine.runs.operations.validation import apply_export_architecture, validate_model
from engine.settings.loading import apply_overrides
from engine.settings.schema import Settings

EXPORT_DIRECTORY = Path(__file__).parents[3] / "fixtures/format-1/export"


@pytest.mark.parametrize(
    ("head", "data_table", "expected_size"),
    [("linear", {}, 32), ("linear", {"size": 64}, 64), ("cosface", {}, Settings().data.size)],
)
def test_frozen_backbone_gets_crop_size_of_its_export(head, data_table, expected_size):
    settings = Settings(data=data_table, model={"head": head, "pretrained": EXPORT_DIRECTORY})
    assert apply_export_architecture(settings).data.size == expected_size


@pytest.mark.parametrize(
    ("head", "detector", "expected_align"),
    [("linear", "mtcnn", True), ("linear", "none", False), ("cosface", "mtcnn", False)],
)
def test_frozen_backbone_gets_alignment_of_its_export(monkeypatch, head, detector, expected_align):
    card = ExportCard.from_file(EXPORT_DIRECTORY / CARD_FILE)
    aligned_card = card.model_copy(update={"preprocessing": card.preprocessing | {"aligned": True}})
    monkeypatch.setattr(ExportCard, "from_file", lambda _: aligned_card)
    model_table = {"head": head, "pretrained": EXPORT_DIRECTORY}
    settings = Settings(data={"detect": detector}, model=model_table)
    assert apply_export_architecture(settings).data.align == expected_align


@pytest.mark.parametrize(
    ("overrides", "expected_text"),
    [
        ({"data": {"align": False}}, "needs data.align = true"),
        ({"data": {"detect": "none"}}, "needs the landmarks"),
        ({"model": {"head": "classifier"}}, "needs model.head"),
        ({"model": {"verifier": False}}, "needs model.verifier"),
        ({"model": {"teacher": EXPORT_DIRECTORY}}, "needs model.teacher to be unset"),
    ],
)
def test_blends_are_refused_without_their_requirements(overrides, expected_text):
    assert validate_model(apply_overrides({}, "distilled", {})).head == "cosface"
    with pytest.raises(UserError, match=expected_text):
        validate_model(apply_overrides({}, "distilled", overrides))

"""The `model.json` of an export: all that a program needs to use the model, except the weights."""

from pathlib import Path
from typing import Any, Literal, Self, override

from pydantic import Field

from engine.common.errors import UserError
from engine.common.records import ChecksummedRecord
from engine.common.text import CONTROL_CHARACTER
from engine.data.store import Preprocessing
from engine.models.spec import ModelSpec
from engine.pipeline.card import CARD_FILE
from engine.settings.schema import ExportPrecision

DEPTH_MODEL_FILES = {"facemesh": "facemesh.zip", "prnet": "prnet.safetensors"}
"""The depth model in an export of 0.1.0."""


class ModelCard(ChecksummedRecord):
    made_by: Literal["labtui"] = "labtui"
    run: str
    run_id: str
    """Distinguishes the run from a later run with the same name."""
    candidate: str
    config: str
    spec: ModelSpec
    labels: list[str]
    """The class names, in the order of the logits."""
    preprocessing: Preprocessing
    threshold: float | None
    """The least score that gets a label. None if nothing could calibrate it."""
    onnx_outputs: list[str] = Field(default_factory=list)
    """The outputs that model.onnx declares. Exports of 0.1.0 have neither this nor the next."""
    pipeline_files: list[str] = Field(default_factory=list)
    """The ONNX files of the detector and the depth model."""
    precision: ExportPrecision = "fp32"
    """That of model.onnx. The weights file and the accuracies are always those of float32."""
    batch_size: int | None = None
    """The fixed batch dimension of model.onnx, if it has one."""
    val_accuracy: float
    test_accuracy: float | None
    data_fingerprint: str
    training_hashes_digest: str | None = None
    """One digest of the run's whole hash file, by which a later run finds and verifies it."""
    files: dict[str, str] = Field(default_factory=dict)
    """The digests of the export's other files, by file name."""
    replaces: list[str] = Field(default_factory=list)
    """The digests of an earlier export's files, which can remain after a crash during export."""

    @classmethod
    def from_export(cls, export_directory: Path) -> Self:
        """Read the card in `export_directory`. Raise `UserError` if it is missing or corrupted."""
        card_file = export_directory / CARD_FILE
        if not card_file.is_file():
            raise UserError(
                f"{export_directory} is not an export: it has no {CARD_FILE}. "
                "`labtui export NAME DIR` writes one."
            )
        return cls.from_file(card_file)

    @override
    def model_dump_json(self, **options: Any) -> str:
        """Serialize the card with all control characters escaped. pydantic escapes only C0."""
        lines = super().model_dump_json(**options).split("\n")
        return "\n".join(
            CONTROL_CHARACTER.sub(lambda match: rf"\u{ord(match[0]):04x}", line) for line in lines
        )

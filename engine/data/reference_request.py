"""Describes the reference faces of a run, without the imports that computing them needs."""

from pathlib import Path
from typing import Self

from engine.common.records import Record
from engine.data.store import DataSummary
from engine.settings.schema import DataSettings, Settings


class ReferenceRequest(Record):
    data: DataSettings
    store_path: Path
    dataset_id: str
    depth_model_file: Path | None
    verifier: bool | Path
    """The value of `model.verifier`, or False if the verifier does not apply to the images."""
    stranger_rate: float

    @classmethod
    def from_settings(
        cls, settings: Settings, summary: DataSummary, depth_model_file: Path
    ) -> Self:
        """Return the request of a run. `depth_model_file` is ignored unless it exists."""
        has_people = settings.data.has_faces and not summary.is_unlabelled
        return cls(
            data=settings.data,
            store_path=summary.store,
            dataset_id=summary.dataset,
            depth_model_file=depth_model_file if depth_model_file.exists() else None,
            verifier=has_people and settings.model.verifier,
            stranger_rate=settings.model.stranger_rate,
        )

"""The exportable models of a run, and their output directories."""

from pathlib import Path

from engine.export.output_directory import validate_output_directory
from engine.runs.storage.run_reader import RunReader
from engine.search.candidate import Candidate
from labtui.formatting.status_text import get_fastest_candidate
from labtui.tui.export_process import ExportRequest


class ExportViewModel:
    def __init__(self, reader: RunReader) -> None:
        tree = reader.state.tree
        self._run_directory = reader.directory
        self.best_candidate = tree.best
        self.fastest_candidate = get_fastest_candidate(tree)
        self.pareto_front = tree.pareto_front
        self.candidates = sorted(tree.retained_candidates, key=self._get_sort_key)
        """The best, the fastest, the Pareto front by falling cost, and the others, latest first."""

    def get_default_directory_name(self, candidate_id: str) -> str:
        """Return a different name for each model, so that one export does not replace another."""
        is_best = self.best_candidate is not None and candidate_id == self.best_candidate.id
        return f"{self._run_directory.name}-{'export' if is_best else candidate_id}"

    def validate_directory(self, output_directory: Path) -> str:
        """Return a hint on what the export does there. Raise `UserError` if it is unusable."""
        existing_card = validate_output_directory(output_directory, self._run_directory)
        if existing_card:
            return f"This replaces the existing export of {existing_card.candidate}."
        return "For the model, predict.py and the report."

    def create_request(
        self, candidate_id: str, output_directory: Path, precision: str
    ) -> ExportRequest:
        return ExportRequest(self._run_directory, output_directory, candidate_id, precision)

    def _get_sort_key(self, candidate: Candidate) -> tuple[bool, bool, bool, float]:
        is_on_front = candidate in self.pareto_front
        return (
            candidate is not self.best_candidate,
            candidate is not self.fastest_candidate,
            not is_on_front,
            -candidate.cost if is_on_front else -candidate.round_number,
        )

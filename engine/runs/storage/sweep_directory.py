"""A sweep's directory, beside those of its runs. It lists them, and holds no state of theirs."""

from dataclasses import dataclass
from pathlib import Path

from engine.common.records import ChecksummedRecord, Record
from engine.runs.storage.run_directory import RunDirectory

SWEEP_ID_FILE = "sweep-id"
"""In each run of a sweep, so that a later run of the same name is not taken for it."""


class SweepMember(Record):
    name: str
    shared_slots: tuple[str, ...]
    """As in `RunQueued`, for the servers and the mode with which the run was created."""


class SweepRecord(ChecksummedRecord):
    id: str
    members: tuple[SweepMember, ...]
    """In the order of the product, which is that of the rows of `compare`."""


@dataclass(frozen=True)
class SweepDirectory:
    path: Path

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def record_file(self) -> Path:
        return self.path / "sweep.json"

    def exists(self) -> bool:
        return self.record_file.is_file()

    def read_record(self) -> SweepRecord:
        return SweepRecord.from_file(self.record_file)

    def list_runs(self) -> list[RunDirectory]:
        """Return the sweep's runs that have not been deleted."""
        record = self.read_record()
        id_files = (self.path.with_name(member.name) / SWEEP_ID_FILE for member in record.members)
        return [
            RunDirectory(file.parent)
            for file in id_files
            if file.is_file() and file.read_bytes() == record.id.encode()
        ]

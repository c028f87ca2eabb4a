"""Base classes of all data that is stored or sent between processes."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from engine.common.errors import CorruptedFileError, UserError
from engine.pipeline.checksums import PLACEHOLDER_CHECKSUM, has_valid_checksum, insert_checksum


class Record(BaseModel):
    """An immutable, validated value. A field with an alias has that alias as its JSON key."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        validate_by_name=True,
        serialize_by_alias=True,
        defer_build=True,  # a command builds validators only for the records that it uses
    )


class ChecksummedRecord(Record):
    """A JSON file with a format number, whose first entry is a CRC-32 of the remaining bytes."""

    checksum: Annotated[str, Field(alias="seal")] = PLACEHOLDER_CHECKSUM
    format: int = 1

    def to_bytes(self, indent: int | None = None) -> bytes:
        return insert_checksum(self.model_dump_json(indent=indent).encode() + b"\n")

    @classmethod
    def from_file(cls, file: Path) -> Self:
        """Read `file`. Raise `UserError` if it is corrupted or has a newer format."""
        content = file.read_bytes()
        if not has_valid_checksum(content):
            raise CorruptedFileError(f"{file} is damaged, or has been edited.")
        newer_format_error = UserError(f"{file} was written by a newer labtui. Upgrade to open it.")
        try:
            record = cls.model_validate_json(content)
        except ValidationError:
            raise newer_format_error from None
        if record.format != cls.model_fields["format"].default:
            raise newer_format_error
        return record

"""The digests and checksums by which stored files are verified."""

import hashlib
import re
import zlib

_CHECKSUM_ENTRY = re.compile(rb'\{\s*"seal": ?"([0-9a-f]{8})"')
PLACEHOLDER_CHECKSUM = "00000000"


def compute_short_digest(content: str | bytes) -> str:
    """Return the first 20 hexadecimal digits of the SHA-256 of `content`."""
    digest = hashlib.sha256(content.encode() if isinstance(content, str) else content)
    return digest.hexdigest()[:20]


def insert_checksum(content: bytes) -> bytes:
    """Set the first entry of the JSON object `content` to the CRC-32 of the bytes after it."""
    entry = _CHECKSUM_ENTRY.match(content)
    assert entry
    body = content[entry.end(1) :]
    # git on Windows converts line endings, which must not invalidate an export.
    checksum = b"%08x" % zlib.crc32(body.replace(b"\r\n", b"\n"))
    return content[: entry.start(1)] + checksum + body


def has_valid_checksum(content: bytes) -> bool:
    return bool(_CHECKSUM_ENTRY.match(content)) and insert_checksum(content) == content

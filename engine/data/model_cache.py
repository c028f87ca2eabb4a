"""Caches converted models in the user's cache directory."""

import contextlib
import hashlib
from collections.abc import Callable

import platformdirs

from engine.common.files import create_private_directory, write_atomically

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def get_cached_model(key: str, convert_model: Callable[[], bytes]) -> bytes:
    """Return the result of `convert_model`, which runs only if there is no intact entry for `key`.

    `key` is a file name that includes a digest of everything on which the result depends.
    """
    cache_directory = platformdirs.user_cache_path("labtui")
    cache_file = cache_directory / f"{key}.cache"
    with contextlib.suppress(OSError):
        entry = cache_file.read_bytes()
        content = entry[_CHECKSUM_BYTES:]
        if hashlib.sha256(content).digest() == entry[:_CHECKSUM_BYTES]:
            return content
    content = convert_model()
    with contextlib.suppress(OSError):  # a read-only or full cache costs only the next conversion
        create_private_directory(cache_directory)
        write_atomically(cache_file, hashlib.sha256(content).digest() + content, durable=False)
    return content

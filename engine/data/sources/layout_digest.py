"""A digest that changes whenever the names in a source do. It needs no system call per photo."""

import os
from pathlib import Path

from engine.common.digests import compute_short_digest
from engine.common.version import get_engine_version
from engine.data.sources.catalog import get_file_signature
from engine.data.sources.directory_walker import is_ignored_name
from engine.data.sources.file_kinds import TABLE_SUFFIXES
from engine.settings.schema import DataSettings


def compute_layout_digest(data_settings: DataSettings) -> str:
    """Digest the settings, and the signature of each directory and table of `data.path`.

    Return "" if one of them cannot be read. A photo that is overwritten changes no layout, and is
    noticed only by `scan_images`.
    """
    try:
        signatures = _read_signatures(data_settings.path)
    except OSError:
        return ""
    settings = dump_source_settings(data_settings)
    return compute_short_digest(ascii((get_engine_version(), settings, sorted(signatures))))


def dump_source_settings(data_settings: DataSettings) -> dict[str, object]:
    """Return the settings on which a catalog or its splits may depend.

    A run resolves `faces`, and would otherwise not match the `prepare` that came before it.
    """
    return data_settings.model_dump(exclude={"gpu", "faces"})


def _read_signatures(source: Path) -> list[tuple[str, str]]:
    signatures = [(str(source), get_file_signature(source))]
    root = source.resolve()
    visited_paths = {root, *root.parents}  # a link to one of these is a cycle
    pending_paths = [str(source)] if source.is_dir() else []
    while pending_paths:
        with os.scandir(pending_paths.pop()) as entries:
            for entry in entries:
                is_directory = entry.is_dir()
                is_table = entry.name.lower().endswith(TABLE_SUFFIXES)
                if not (is_directory or is_table) or is_ignored_name(entry.name):
                    continue
                if entry.is_symlink():
                    target = Path(entry.path).resolve()
                    if target in visited_paths:
                        continue
                    visited_paths.add(target)
                signatures.append((entry.path, get_file_signature(entry)))
                if is_directory:
                    pending_paths.append(entry.path)
    return signatures

"""Create a run directory. All validation comes first, so that an error changes nothing."""

import contextlib
import functools
import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from engine.common.errors import UserError
from engine.common.files import create_private_directory, flush_to_disk, write_atomically
from engine.data.preparation_client import validate_and_fetch_inputs
from engine.data.sources.file_counts import count_files
from engine.data.strangers import validate_strangers
from engine.data.verifier_files import read_verifier_weights
from engine.models.heads.definitions import get_unlabelled_path
from engine.provisioning.server_info import validate_servers
from engine.runs.operations.validation import apply_export_architecture, validate_model
from engine.runs.planning.settings_resolution import resolve_settings
from engine.runs.storage.events import Event
from engine.runs.storage.inputs import collect_input_files
from engine.runs.storage.journal import JournalWriter
from engine.runs.storage.registry import register_run, unregister_run
from engine.runs.storage.run_directory import DEPTH_MODEL_FILE, RunDirectory
from engine.settings.resolved import ResolvedSettings
from engine.settings.schema import Settings
from engine.training.checkpoint_id import CHECKPOINTS_DIRECTORY

RUN_NAME_PATTERN = re.compile(r"\w[\w.+-]{0,59}")

_MIN_CLASS_COUNT = 2


class ValidatedRun(NamedTuple):
    settings: ResolvedSettings
    files: dict[str, bytes]
    """The content of each input file of the run's directory, by name."""


class RunValidator:
    """Validates the settings of new runs. Those of one sweep share its scans, probes and bytes."""

    def __init__(self) -> None:
        self.probe_servers = functools.cache(validate_servers)
        self._depth_model_files: dict[object, Path | None] = {}
        self._contents: dict[bytes, bytes] = {}

    def validate_run(self, settings: Settings) -> ValidatedRun:
        settings = apply_export_architecture(settings)
        spec = validate_model(settings, _count_classes_for_budget(settings))
        if isinstance(settings.model.verifier, Path):
            read_verifier_weights(settings.model.verifier)
        depth_model_file = self._validate_data(settings)
        server_infos = self.probe_servers(settings.effective_servers)
        files = {DEPTH_MODEL_FILE: depth_model_file.read_bytes()} if depth_model_file else {}
        files |= collect_input_files(settings, spec)
        return ValidatedRun(
            resolve_settings(settings, server_infos),
            {name: self._contents.setdefault(content, content) for name, content in files.items()},
        )

    def _validate_data(self, settings: Settings) -> Path | None:
        """Return the file of the depth model, if there is one."""
        unlabelled_path = get_unlabelled_path(settings)
        key = settings.data, settings.runs, unlabelled_path
        if key not in self._depth_model_files:
            validate_strangers(settings.data)
            request = validate_and_fetch_inputs(settings, unlabelled_path)
            self._depth_model_files[key] = request.depth_model_file
        return self._depth_model_files[key]


def create_run(name: str, settings: Settings) -> RunDirectory:
    """Validate `settings` and write the run's directory. `resume_run` then starts it."""
    validate_run_name(name, settings.runs)
    run = RunValidator().validate_run(settings)
    directory = RunDirectory(settings.runs / name)
    write_run_directory(directory, run.settings, run.files)
    return directory


def validate_run_name(name: str, runs_path: Path) -> None:
    if not RUN_NAME_PATTERN.fullmatch(name):
        raise UserError(
            f"{name!r} cannot be a run's name. Use up to 60 letters, digits and . _ + -, "
            "starting with a letter or digit."
        )
    if (runs_path / name).exists():
        raise UserError(
            f"The name {name!r} is already in use in {runs_path}. "
            f"Choose another, or see that run with `labtui status {name}`."
        )


def write_run_directory(
    directory: RunDirectory,
    settings: ResolvedSettings,
    files: dict[str, bytes],
    events: Iterable[Event] = (),
) -> None:
    """Register the run and write its directory, or do neither."""
    register_run(directory)
    try:
        _write_files(directory, settings, files, events)
    finally:
        if not directory.exists():
            unregister_run(directory)


@contextlib.contextmanager
def stage_directory(path: Path) -> Iterator[Path]:
    """Yield a temporary directory to write in, and then rename it to `path` unless that exists."""
    runs_path = create_private_directory(path.parent)
    with tempfile.TemporaryDirectory(dir=runs_path, prefix=".new-") as temporary_name:
        staging_path = create_private_directory(Path(temporary_name, path.name))
        yield staging_path
        try:
            staging_path.rename(path)
        except OSError:
            validate_run_name(path.name, runs_path)  # another command may have taken it
            raise
    flush_to_disk(runs_path)


def _write_files(
    directory: RunDirectory,
    settings: ResolvedSettings,
    files: dict[str, bytes],
    events: Iterable[Event],
) -> None:
    with stage_directory(directory.path) as staging_path:
        staging = RunDirectory(staging_path)
        create_private_directory(staging.log_file.parent)
        create_private_directory(staging.path / CHECKPOINTS_DIRECTORY)
        write_atomically(staging.settings_file, settings.model_dump_json(indent=2).encode())
        write_atomically(staging.journal_file, b"")
        write_atomically(staging.lock_file, b"")
        write_atomically(staging.id_file, uuid.uuid4().hex.encode())
        for file_name, content in files.items():
            write_atomically(staging.path / file_name, content)
        journal = JournalWriter(staging.journal_file, 0)
        for event in events:
            journal.append_event(event)
        staging.is_locked()  # raises if the file system has no locks


def _count_classes_for_budget(settings: Settings) -> int:
    """Scan the data only if a budget makes validation depend on the classifier's size."""
    has_budget = settings.search.max_madds or settings.search.max_params
    if not has_budget or get_unlabelled_path(settings):
        return _MIN_CLASS_COUNT
    return max(_MIN_CLASS_COUNT, count_files(settings.data).class_count)

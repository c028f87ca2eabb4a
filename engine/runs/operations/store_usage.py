"""Find the stores of a cache, and the runs that use them."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from engine.common.errors import UserError
from engine.common.file_types import is_present, list_matching_paths
from engine.data.source_inventory import is_absent
from engine.data.store import Dataset, DatasetStore, DataSummary
from engine.runs.storage.registry import list_runs
from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.run_reader import RunReader
from engine.settings.schema import DataSettings, ServerSettings, Settings

_STORE_NAME_GLOB = "[0-9a-f]" * 20


@dataclass(frozen=True)
class RunUsage:
    """What a run uses. Unlike a `RunReader`, it does not keep the search tree in memory."""

    directory: RunDirectory
    run_id: str
    settings: Settings
    data: DataSummary | None
    servers: list[ServerSettings]
    failure: str
    is_live: bool
    is_queued: bool
    """The queue may start or restart the run at any time."""
    is_finished: bool
    is_in_project: bool
    """The run is in the `runs` directory of the current settings."""

    def uses_store(self, store: DatasetStore) -> bool:
        if not self.data or self.data.store.name != store.path.name:
            return False
        # After a project is moved or copied, the recorded path may be that of the original.
        if self.data.store.resolve() == store.path.resolve() or not self.data.store.is_dir():
            return True
        return self.is_in_project and store.get_dataset_file(self.data.dataset).exists()

    def may_prepare_store(self, store: DatasetStore) -> bool:
        """Return whether the run has no dataset yet, and may write it to `store`."""
        if self.data or self.is_finished:
            return False
        source = store.read_source_path()
        data_settings = self.settings.data
        if source in data_settings.source_paths:
            return True
        # After a move, the store's source is the former path until its next preparation.
        has_same_cache = data_settings.cache.resolve() == store.path.parent.resolve()
        source_names = [path.name for path in data_settings.source_paths]
        return has_same_cache and source.name in source_names and not source.exists()


def read_run_usages(runs_path: Path) -> list[RunUsage]:
    """Read every known run. Raise `UserError` if one is unreadable, as it may use any store."""
    usages = []
    for directory in {*list_runs(runs_path), *_list_possible_runs(runs_path)}:
        try:
            reader = RunReader.from_directory(directory)
            settings = directory.read_settings()
            run_id = directory.uuid
        except (UserError, OSError) as error:
            raise UserError(
                f"{str(error).rstrip('.')}. What {directory.name} uses is unknown; delete it first."
            ) from None
        usage = RunUsage(
            directory=directory,
            run_id=run_id,
            settings=settings,
            data=reader.state.data,
            servers=[server for server in reader.state.servers if server.is_remote],
            failure=reader.state.failure or "",
            is_live=reader.is_live,
            is_queued=reader.state.queue_entry is not None,
            is_finished=reader.phase == "finished",
            is_in_project=directory.path.parent == runs_path.resolve(),
        )
        usages.append(usage)
    return sorted(usages, key=lambda usage: usage.directory.path)


def list_stores(cache_path: Path) -> list[DatasetStore]:
    stores = map(DatasetStore, list_matching_paths(cache_path, _STORE_NAME_GLOB))
    return [store for store in stores if is_present(store.source_file)]


def is_store_in_project(store: DatasetStore, settings: Settings) -> bool:
    return store.path.resolve().is_relative_to(settings.runs.resolve().parent)


def find_unknown_users(
    store: DatasetStore, settings: Settings, usages: list[RunUsage]
) -> dict[str, Path]:
    """Return the runs that used `store`, and are neither known nor deleted by labtui, by id.

    They may have moved, or be registered on another host. Each value is the run's last `runs`.
    """
    known_run_ids = {usage.run_id for usage in usages}
    users = {key: path for key, path in store.read_users().items() if key not in known_run_ids}
    if not is_store_in_project(store, settings):
        return users
    # The project's own runs move with its store, so one that is not found has been deleted.
    return {key: path for key, path in users.items() if path != settings.runs and path.is_dir()}


def read_used_datasets(store: DatasetStore, usages: list[RunUsage]) -> dict[str, Dataset]:
    """Return the datasets that `usages` use in `store`, by id. Raise `UserError` if corrupted."""
    dataset_ids = {usage.data.dataset for usage in usages if usage.data and usage.uses_store(store)}
    return {
        dataset_id: store.read_dataset(dataset_id)
        for dataset_id in dataset_ids
        if is_present(store.get_dataset_file(dataset_id))
    }


def get_source_settings(usage: RunUsage) -> DataSettings:
    """Return the run's data settings, with the `path` from which its dataset was prepared."""
    data_settings = usage.settings.data
    if usage.data and usage.data.is_unlabelled and data_settings.unlabelled:
        return data_settings.model_copy(update={"path": data_settings.unlabelled})
    return data_settings


def _list_possible_runs(runs_path: Path) -> list[RunDirectory]:
    """Return the directories in `runs_path` that have a journal, or may have one."""
    directories = []
    with contextlib.suppress(FileNotFoundError):
        for path in runs_path.iterdir():
            directory = RunDirectory(path.resolve())
            if not path.name.startswith(".") and not is_absent(directory.journal_file):
                directories.append(directory)
    return directories

"""Erase one person from a project's runs and prepared data, here and on every server."""

import contextlib
import difflib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from engine.common.errors import UserError
from engine.common.file_types import is_present
from engine.common.files import create_private_directory, write_atomically
from engine.data.person_search import PersonSearch
from engine.data.sources.names import normalize_label
from engine.data.store import HASH_ARRAY_KEY, Dataset, DatasetStore
from engine.data.store_purge import (
    PurgeSelection,
    StorePurge,
    read_shard_indexes,
    remove_split_assignments,
)
from engine.models.export_reader import ExportCard, resolve_weights_file
from engine.pipeline.card import CARD_FILE, GALLERY_FILE, read_checksummed_json
from engine.pipeline.errors import ExportError
from engine.runs.operations.deletion import complete_deletions, delete_run
from engine.runs.operations.server_cleanup import ServerCleanup, list_copy_servers
from engine.runs.operations.store_cleanup import lock_stores
from engine.runs.operations.store_usage import (
    RunUsage,
    find_unknown_users,
    get_source_settings,
    list_stores,
    read_run_usages,
    read_used_datasets,
)
from engine.runs.storage.run_directory import (
    PRETRAINING_HASHES_FILE,
    START_CARD_FILE,
    TEACHER_CARD_FILE,
    TRAINING_HASHES_FILE,
    RunDirectory,
)
from engine.settings.schema import DataSettings, Settings


class StoreErasure(NamedTuple):
    store: DatasetStore
    selection: PurgeSelection

    @property
    def image_count(self) -> int:
        return len(self.selection.results)


class ErasurePlan(NamedTuple):
    person: str
    runs: list[RunDirectory]
    stores: list[StoreErasure]
    stranger_counts: dict[Path, int]
    """The number of the person's crops that each store has cached as a stranger's."""
    server_names: list[str]
    digests: set[str]
    """The pixel digests of the person's images. The fields below list what erasure leaves."""
    photo_counts: dict[Path, int]
    copies: list[Path]
    """The source files that are the person's photos, but have another label or none."""
    manifests: list[Path]
    exports: list[Path]
    other_runs: list[RunDirectory]
    """The runs of other projects that have the images, or the label, which may be a namesake's."""

    @property
    def has_crops(self) -> bool:
        return bool(self.stores or self.stranger_counts)


def plan_erasure(person: str, settings: Settings) -> ErasurePlan:
    """List what holds `person`. Raise `UserError` if nothing does, or a pending run may."""
    person = normalize_label(person)
    if not person:
        raise UserError("PERSON is empty. Give a label, as in the report.")
    all_usages = read_run_usages(settings.runs)
    usages, stores = _select_project_data(settings, all_usages)

    search = PersonSearch(person)
    for data_settings in {settings.data, *(usage.settings.data for usage in usages)}:
        search.add_source(data_settings)
        if data_settings.strangers:
            search.add_source(DataSettings(path=data_settings.strangers))
    for store in stores:
        sources = {get_source_settings(usage).path for usage in usages if usage.uses_store(store)}
        search.add_store(store, {store.read_source_path(), *sources})
    store_erasures = [
        StoreErasure(store, selection)
        for store in stores
        if (selection := search.select_data(store))
    ]
    all_holders = [usage for usage in usages if _holds_person(usage, search, store_erasures)]
    holders = [usage for usage in all_holders if usage.is_in_project]
    _validate_no_pending_runs(person, usages, holders)

    servers = [server for usage in holders for server in usage.servers]
    servers += [
        server for item in store_erasures for server in list_copy_servers(item.store, settings)
    ]
    copies = {
        file
        for store, selection in store_erasures
        for file in search.find_source_copies(store.read_source_path(), selection)
    }
    plan = ErasurePlan(
        person=person,
        runs=[usage.directory for usage in holders],
        stores=store_erasures,
        stranger_counts=_count_stranger_crops(person, stores),
        server_names=sorted({server.name for server in servers}),
        digests=search.digests,
        photo_counts=search.count_source_files(),
        copies=sorted(copies),
        manifests=sorted(search.manifests),
        exports=_find_exports(person, settings, usages, holders),
        other_runs=[
            usage.directory
            for usage in all_usages
            if not usage.is_in_project
            and (usage in all_holders or (usage.data and person in usage.data.labels))
        ],
    )
    if not any(
        (holders, plan.has_crops, plan.photo_counts, plan.manifests, plan.exports, plan.other_runs)
    ):
        run_labels = (label for usage in usages if usage.data for label in usage.data.labels)
        raise _create_unknown_person_error(person, {*search.known_labels, *run_labels})
    return plan


def erase_person(confirmed_plan: ErasurePlan, settings: Settings) -> list[str]:
    """Carry out `confirmed_plan`. Return a message for each thing that remains, with the retry."""
    person = confirmed_plan.person
    usages = read_run_usages(settings.runs)
    for usage in usages:
        if usage.data and usage.servers and usage.directory in confirmed_plan.runs:
            _record_server_copies(usage, DatasetStore(usage.data.store))
    _, stores = _select_project_data(settings, usages)
    with lock_stores(stores) as locked_stores:
        if len(locked_stores) < len(stores):
            raise UserError(f"Photos are being prepared just now. Erase {person} afterwards.")
        plan = plan_erasure(person, settings)
        has_new_stores = {item.store.path for item in plan.stores} - {item.path for item in stores}
        if has_new_stores or set(plan.runs) - set(confirmed_plan.runs):
            raise UserError(f"New runs or prepared data hold {person}. Erase again to list them.")
        all_usages = read_run_usages(settings.runs)
        usages = [usage for usage in all_usages if usage.directory not in plan.runs]
        # All reading comes first, so that an error changes nothing.
        purges = [
            _plan_purge(store, selection, settings, usages, all_usages)
            for store, selection in plan.stores
        ]
        digests = plan.digests.union(*(purge.removed_digests for purge in purges))
        digests.difference_update(*(purge.retained_digests for purge in purges))
        for cache_path in {store.path.parent for store, _ in plan.stores}:
            remove_split_assignments(cache_path, digests)
        for directory in plan.runs:
            delete_run(directory)  # `complete_deletions` reports the servers that fail
        for purge in purges:
            purge.apply_changes()
        for store in locked_stores:  # any of them can have the person as a stranger
            store.delete_reference_files()
        # Every store, as a server may have missed the erasure of images that a store once had.
        server_cleanup = ServerCleanup(settings, usages)
        failures = [text for store in locked_stores for text in server_cleanup.prune_copies(store)]
    for runs_path in sorted({settings.runs.resolve(), *(run.path.parent for run in plan.runs)}):
        failures += complete_deletions(runs_path)
    return failures


def _count_stranger_crops(person: str, stores: list[DatasetStore]) -> dict[Path, int]:
    from engine.data.stranger_index import count_stranger_crops  # imports numpy

    return {store.path: count for store in stores if (count := count_stranger_crops(store, person))}


def _plan_purge(
    store: DatasetStore,
    selection: PurgeSelection,
    settings: Settings,
    remaining_usages: list[RunUsage],
    all_usages: list[RunUsage],
) -> StorePurge:
    datasets = read_used_datasets(store, remaining_usages)
    if find_unknown_users(store, settings, all_usages):  # they may use any dataset
        for dataset_id, dataset in store.read_datasets().items():
            if not _has_selected_sample(dataset, selection):
                datasets[dataset_id] = dataset
    return StorePurge(store, read_shard_indexes(store), datasets, selection)


def _has_selected_sample(dataset: Dataset, selection: PurgeSelection) -> bool:
    images = {(result.path, result.checksum) for result in selection.results}
    return any(
        not images.isdisjoint(zip(samples.path, samples.checksum, strict=True))
        for samples in dataset.splits.values()
    )


def _select_project_data(
    settings: Settings, usages: list[RunUsage]
) -> tuple[list[RunUsage], list[DatasetStore]]:
    """Return the runs and stores of `data.cache`, and of each cache of a run in `runs`."""
    cache_paths = {settings.data.cache.resolve()}
    cache_paths.update(_get_cache_path(usage) for usage in usages if usage.is_in_project)
    return (
        [usage for usage in usages if _get_cache_path(usage) in cache_paths],
        [store for cache_path in sorted(cache_paths) for store in list_stores(cache_path)],
    )


def _get_cache_path(usage: RunUsage) -> Path:
    return (usage.data.store.parent if usage.data else usage.settings.data.cache).resolve()


def _holds_person(usage: RunUsage, search: PersonSearch, stores: list[StoreErasure]) -> bool:
    """Return whether the run has the person's label or images, or weights trained on them."""
    person = search.person
    if repr(person) in usage.failure or (usage.data and person in usage.data.labels):
        return True
    for store, selection in stores:
        datasets = read_used_datasets(store, [usage]).values()
        if any(_has_selected_sample(dataset, selection) for dataset in datasets):
            return True
    run_path = usage.directory.path
    cards = (_read_card(run_path / name) for name in (START_CARD_FILE, TEACHER_CARD_FILE))
    hash_files = (run_path / name for name in (PRETRAINING_HASHES_FILE, TRAINING_HASHES_FILE))
    return any(card and person in card.labels for card in cards) or any(
        _has_hashes(file, search) for file in hash_files if is_present(file)
    )


def _has_hashes(file: Path, search: PersonSearch) -> bool:
    """Return whether a row of the labelled hash array in `file` has the label or a digest."""
    import numpy as np  # imported here, as it takes 0.1 s and most commands do not need it

    from engine.common.tensor_files import load_arrays
    from engine.data.duplicates import compute_label_id

    hashes = load_arrays(file.read_bytes(), file)[HASH_ARRAY_KEY]
    digests = np.frombuffer(bytes.fromhex("".join(search.digests)), np.uint64)
    label_id = compute_label_id(search.person)
    return bool((hashes[:, 0] == label_id).any() or np.isin(hashes[:, 1], digests).any())


def _validate_no_pending_runs(person: str, usages: list[RunUsage], holders: list[RunUsage]) -> None:
    """A queued run counts, since it could start unattended and prepare the photos again."""
    users = [
        usage
        for usage in usages
        if (usage.is_live or usage.is_queued) and (usage in holders or not usage.data)
    ]
    if not users:
        return
    names = ", ".join(usage.directory.name for usage in users)
    message = f"Pause or stop {names} first: the photos of {person} may be in use there."
    if not all(usage.is_live for usage in users):
        message += " `labtui queue cancel --all` pauses every waiting run."
    raise UserError(message)


def _find_exports(
    person: str, settings: Settings, usages: list[RunUsage], holders: list[RunUsage]
) -> list[Path]:
    """Return the exports of `person` that runs wrote or started from, or in the project."""
    fingerprints = {usage.data.fingerprint for usage in holders if usage.data}
    directories = set()
    for card_file in _list_card_files(settings, usages):
        card = _read_card(card_file)
        names = [*card.labels, *_list_gallery_names(card_file)] if card else []
        if card and (person in names or card.data_fingerprint in fingerprints):
            directories.add(card_file.parent.resolve())
    return sorted(directories)


def _list_card_files(settings: Settings, usages: list[RunUsage]) -> Iterator[Path]:
    for directory in {Path.cwd(), settings.runs.parent}:
        yield from directory.glob(f"*/{CARD_FILE}")
        yield from directory.glob(f"*/*/{CARD_FILE}")
    for usage in usages:
        yield from (path / CARD_FILE for path in usage.directory.list_export_paths())
    for model in (settings.model, *(usage.settings.model for usage in usages)):
        for path in (model.pretrained, model.teacher):
            if isinstance(path, Path):
                yield resolve_weights_file(path).with_name(CARD_FILE)


def _read_card(file: Path) -> ExportCard | None:
    with contextlib.suppress(UserError, OSError):
        return ExportCard.from_file(file)
    return None


def _list_gallery_names(card_file: Path) -> list[str]:
    with contextlib.suppress(ExportError, OSError):
        gallery = read_checksummed_json(card_file.with_name(GALLERY_FILE))
        return [entry["name"] for entry in gallery["people"]]
    return []


def _record_server_copies(usage: RunUsage, store: DatasetStore) -> None:
    """Make `store` record the run's servers, which it does not if it has been lost or rebuilt."""
    create_private_directory(store.path)
    if not store.source_file.exists():
        write_atomically(store.source_file, os.fsencode(get_source_settings(usage).path))
    recorded_servers = store.list_server_copies()
    for server in usage.servers:
        if server not in recorded_servers:
            store.record_server_copy(server)


def _create_unknown_person_error(person: str, labels: set[str]) -> UserError:
    labels_by_key = {label.casefold(): label for label in labels}
    similar = difflib.get_close_matches(person.casefold(), labels_by_key, n=1)
    hint = f" Did you mean {labels_by_key[similar[0]]!r}?" if similar else ""
    return UserError(
        f"No run, prepared data or photo of this project has a person called {person!r}.{hint} "
        "`labtui clean` completes an erasure that could not reach a server."
    )

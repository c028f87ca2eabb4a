"""Create a sweep and its runs. Every combination is validated before anything is written."""

import contextlib
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from engine.common.errors import UserError
from engine.common.files import write_atomically
from engine.runs.operations.creation import (
    RunValidator,
    ValidatedRun,
    stage_directory,
    validate_run_name,
    write_run_directory,
)
from engine.runs.operations.deletion import delete_run
from engine.runs.operations.sweep_planning import Combination, list_combinations, plan_sharing
from engine.runs.storage.events import RunDequeued
from engine.runs.storage.registry import register_run, unregister_run
from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.sweep_directory import (
    SWEEP_ID_FILE,
    SweepDirectory,
    SweepMember,
    SweepRecord,
)
from engine.settings.schema import Settings

SettingsLoader = Callable[[dict[str, Any]], Settings]
"""Returns the settings with the given values, by dotted key, overriding all others."""


class _PlannedRun(NamedTuple):
    member: SweepMember
    run: ValidatedRun


def create_sweep(
    name: str, variations: dict[str, list[Any]], load_settings: SettingsLoader
) -> SweepDirectory:
    """Write a paused run for each combination of `variations`. `resume_sweep` then queues them.

    Raise `UserError` that names the first invalid combination, and write nothing.
    """
    combinations = list_combinations(name, variations)
    all_settings = _load_combinations(combinations, load_settings)
    runs_path = all_settings[0].runs
    for run_name in (name, *(combination.run_name for combination in combinations)):
        validate_run_name(run_name, runs_path)
    validator = RunValidator()
    planned_runs = []
    for combination, settings in zip(combinations, all_settings, strict=True):
        with _report_combination(combination):
            planned_runs.append(_plan_run(combination.run_name, settings, validator))
    sweep = SweepDirectory(runs_path / name)
    _write_sweep(sweep, planned_runs)
    return sweep


def _load_combinations(
    combinations: Sequence[Combination], load_settings: SettingsLoader
) -> list[Settings]:
    combinations_by_settings: dict[Settings, Combination] = {}
    for combination in combinations:
        with _report_combination(combination):
            settings = load_settings(combination.values)
        first = combinations_by_settings.setdefault(settings, combination)
        if first is not combination:
            raise UserError(f"--vary gives the same settings twice: {first}. Remove the repeat.")
    return list(combinations_by_settings)


@contextlib.contextmanager
def _report_combination(combination: Combination) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"With {combination}: {error}") from None


def _plan_run(name: str, settings: Settings, validator: RunValidator) -> _PlannedRun:
    run = validator.validate_run(settings)
    run_settings, shared_slots = plan_sharing(
        run.settings,
        validator.probe_servers(settings.effective_servers),
        has_base_threads=bool(settings.train.base_threads),
    )
    member = SweepMember(name=name, shared_slots=shared_slots)
    return _PlannedRun(member, run._replace(settings=run_settings))


def _write_sweep(sweep: SweepDirectory, planned_runs: Sequence[_PlannedRun]) -> None:
    """Write everything or nothing. If this process is killed, no run that it wrote will start."""
    record = SweepRecord(id=uuid.uuid4().hex, members=tuple(item.member for item in planned_runs))
    with stage_directory(sweep.path) as staging_path:
        write_atomically(SweepDirectory(staging_path).record_file, record.to_bytes(indent=2))
    with contextlib.ExitStack() as rollback:
        rollback.callback(shutil.rmtree, sweep.path)
        register_run(sweep)
        rollback.callback(unregister_run, sweep)
        for member, run in planned_runs:
            directory = RunDirectory(sweep.path.with_name(member.name))
            files = run.files | {SWEEP_ID_FILE: record.id.encode()}
            write_run_directory(directory, run.settings, files, [RunDequeued(state="paused")])
            rollback.callback(delete_run, directory)
        rollback.pop_all()

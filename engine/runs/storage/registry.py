"""Find runs and sweeps by name. Symlinks in the user's state directory list all of them."""

import contextlib
import difflib
from collections.abc import Iterable
from pathlib import Path

import platformdirs

from engine.common.digests import compute_short_digest
from engine.common.errors import UserError
from engine.common.files import create_private_directory
from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.sweep_directory import SweepDirectory


def register_run(directory: RunDirectory | SweepDirectory) -> None:
    """Add the run's symlink. Raise `UserError` if the user's state directory is not writable."""
    try:
        create_private_directory(_get_registry_path())
        with contextlib.suppress(FileExistsError):
            _get_symlink_path(directory).symlink_to(directory.path)
    except OSError as error:
        raise UserError(
            f"Cannot record the run in {_get_registry_path()}: {error.strerror}. "
            "Make that directory writable, or set XDG_STATE_HOME to one that is."
        ) from None


def unregister_run(directory: RunDirectory | SweepDirectory) -> None:
    _get_symlink_path(directory).unlink(missing_ok=True)


def list_registered_runs() -> list[RunDirectory]:
    return _select_runs(_get_registry_path().glob("*"))


def list_runs(runs_path: Path) -> list[RunDirectory]:
    """Return the runs in `runs_path` and all registered runs, the most recently active first."""
    directories = _select_runs([*runs_path.glob("[!.]*"), *_get_registry_path().glob("*")])
    return sorted(directories, key=lambda run: run.journal_file.stat().st_mtime, reverse=True)


def find_run(name: str, runs_path: Path) -> RunDirectory:
    """Return the result of `find_run_or_sweep`. Raise `UserError` if that is a sweep."""
    directory = find_run_or_sweep(name, runs_path)
    if isinstance(directory, SweepDirectory):
        raise UserError(f"{name} is a sweep. Name one of its runs: see `labtui status {name}`.")
    return directory


def find_run_or_sweep(name: str, runs_path: Path) -> RunDirectory | SweepDirectory:
    """Return what is called `name` in `runs_path`, or else the only registered one of that name."""
    local_path = (runs_path / name).resolve()
    for local_directory in (RunDirectory(local_path), SweepDirectory(local_path)):
        if "/" not in name and local_directory.exists():
            return local_directory
    directories: list[RunDirectory | SweepDirectory] = [*list_runs(runs_path)]
    sweeps = (SweepDirectory(link.resolve()) for link in _get_registry_path().glob("*"))
    directories += [sweep for sweep in sweeps if sweep.exists()]
    matches = [directory for directory in directories if directory.name == name]
    if len(matches) == 1:
        return matches[0]
    if matches:
        parents = " and ".join(str(directory.path.parent) for directory in matches)
        raise UserError(
            f"There are runs called {name!r} in {parents}. Choose with --set runs=DIRECTORY."
        )
    similar = difflib.get_close_matches(name, [directory.name for directory in directories], n=1)
    hint = f"Did you mean {similar[0]!r}?" if similar else "`labtui status` lists the runs."
    for link in _get_registry_path().glob("*"):
        if link.is_symlink() and (former_path := link.readlink()).name == name:
            hint = f"It was {former_path}. If its project has moved, run labtui in that project."
    raise UserError(f"There is no run called {name!r}. {hint}")


def get_state_path() -> Path:
    return platformdirs.user_state_path("labtui")


def _select_runs(paths: Iterable[Path]) -> list[RunDirectory]:
    return list(filter(RunDirectory.exists, map(RunDirectory, {path.resolve() for path in paths})))


def _get_registry_path() -> Path:
    return get_state_path() / "runs"


def _get_symlink_path(directory: RunDirectory | SweepDirectory) -> Path:
    return _get_registry_path() / compute_short_digest(str(directory.path))

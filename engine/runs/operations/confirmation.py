"""Create the run that confirms a search, with that search's data, starting weights and settings."""

from engine.common.errors import UserError
from engine.common.file_types import is_present
from engine.runs.operations.creation import write_run_directory
from engine.runs.storage.events import DataReady
from engine.runs.storage.run_directory import INPUT_FILES, get_confirmation_directory
from engine.runs.storage.run_reader import RunReader, find_confirmation, read_current_settings
from engine.settings.loading import validate_settings
from engine.settings.resolved import ResolvedSettings
from engine.settings.schema import MIN_SEED_COUNT


def validate_seed_count(confirmation: RunReader, seed_count: int | None) -> None:
    """Raise `UserError` if `seed_count` is specified and the existing confirmation has another."""
    confirms = confirmation.directory.read_settings().confirms
    if confirms and seed_count not in (None, confirms.seeds):
        raise UserError(
            f"{confirmation.directory.name} has {confirms.seeds} seeds, not {seed_count}. "
            "Delete that run first."
        )


def create_confirmation(search: RunReader, seed_count: int | None) -> RunReader:
    """Write the confirmation's directory. `resume_run` then starts it."""
    name = search.directory.name
    tree = search.state.tree
    directory = get_confirmation_directory(search.directory)
    if search.phase != "finished":
        raise UserError(f"{name} is {search.phase}. Let it finish, or stop it, to confirm it.")
    if find_confirmation(search.directory):
        raise UserError(
            f"{directory.name} tests the architecture that {name} selected before it was extended. "
            "`labtui delete` it first."
        )
    if directory.path.exists():
        raise UserError(f"{directory.name} is of an earlier {name}. `labtui delete` it first.")
    model = tree.selected_candidate
    if not (search.state.data and model):
        raise UserError(
            f"{name} has no model that differs from its base, so there is nothing to confirm."
        )
    epoch_count = sum(ancestor.epoch_count for ancestor in tree.get_lineage(model))
    overrides = {
        "confirms": {
            "run": search.directory.uuid,
            "replicas": model.spec.replicas,
            "changes": model.spec.changes,
            "resolution": model.spec.resolution,
            "seeds": seed_count or MIN_SEED_COUNT,
        },
        # The search's actual base model, which a budget may have reduced.
        "model": {"changes": tree.base.spec.changes},
        # Both sides train as long as the model's lineage did, so neither may stop early.
        "train": {"epochs": epoch_count, "patience": 0},
        "search": {"strategy": "single"},
    }
    settings = validate_settings(read_current_settings(search).model_dump(), overrides)
    input_paths = (search.directory.path / file for file in INPUT_FILES)
    files = {path.name: path.read_bytes() for path in input_paths if is_present(path)}
    resolved_settings = ResolvedSettings.model_validate(settings.model_dump())
    write_run_directory(directory, resolved_settings, files, [DataReady(data=search.state.data)])
    return RunReader.from_directory(directory)

import errno
import re
import shutil
from pathlib import Path

import pytest

from engine.common.errors import UserError
from engine.common.files import write_atomically
from engine.export.output_directory import validate_output_directory, write_export
from engine.inference.model_card import ModelCard
from engine.runs.storage.run_directory import RunDirectory
from engine.settings.loading import validate_settings

FIXTURE_DIRECTORY = Path(__file__).parents[2] / "fixtures/format-1"
FILES = {"model.safetensors": b"weights", "report.md": b"report"}
NEW_FILES = {"model.safetensors": b"new weights", "report.md": b"new report"}


@pytest.fixture
def run_directory(tmp_path):
    source = FIXTURE_DIRECTORY / "runs/finished"
    run_directory = RunDirectory(shutil.copytree(source, tmp_path / "finished"))
    settings = validate_settings(
        run_directory.read_settings().model_dump(), {"data": {"path": tmp_path / "images"}}
    )
    run_directory.settings_file.write_text(settings.model_dump_json())
    return run_directory


@pytest.fixture
def card():
    return ModelCard.from_export(FIXTURE_DIRECTORY / "export")


@pytest.fixture
def export_directory(tmp_path, card, run_directory):
    """A directory that holds an export of `run_directory`."""
    write_export(card, FILES, tmp_path / "export", run_directory)
    return tmp_path / "export"


def read_files(directory):
    return {file.name: file.read_bytes() for file in directory.iterdir()}


@pytest.mark.parametrize(
    ("relative_path", "expected_text"),
    [("images/out", "photo directory"), ("finished/out", "run's directory"), ("file", "is a file")],
)
def test_unsuitable_location_is_rejected(tmp_path, run_directory, relative_path, expected_text):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match=expected_text):
        validate_output_directory(tmp_path / relative_path, run_directory)


def test_export_of_same_run_is_replaced(export_directory, card, run_directory):
    new_card = write_export(card, NEW_FILES, export_directory, run_directory)
    assert read_files(export_directory) == NEW_FILES | {"model.json": new_card.to_bytes(indent=2)}


def test_edited_file_is_not_overwritten(export_directory, card, run_directory):
    (export_directory / "report.md").write_text("edited")
    with pytest.raises(UserError, match=r"report\.md has changed"):
        write_export(card, NEW_FILES, export_directory, run_directory)
    assert (export_directory / "report.md").read_text() == "edited"


@pytest.mark.parametrize("name", ["report_charts/a.pdf", "report_tables/a.tex", "curves.csv"])
def test_paper_file_is_removed_unless_it_is_edited(tmp_path, card, run_directory, name):
    directory = tmp_path / "model"
    write_export(card, {name: b"old"}, directory, run_directory)
    (directory / name).write_bytes(b"edited")
    with pytest.raises(UserError, match="has changed since"):
        write_export(card, {}, directory, run_directory)
    (directory / name).write_bytes(b"old")
    write_export(card, {}, directory, run_directory)
    assert [path.name for path in directory.iterdir()] == ["model.json"]


def test_file_without_model_card_is_not_overwritten(export_directory, run_directory):
    (export_directory / "model.json").unlink()
    with pytest.raises(UserError, match=r"model\.safetensors"):
        validate_output_directory(export_directory, run_directory)


def test_export_of_another_run_is_not_overwritten(export_directory):
    other_run = RunDirectory(FIXTURE_DIRECTORY / "runs/paused")
    with pytest.raises(UserError, match=f"{re.escape(str(export_directory))}.*finished"):
        validate_output_directory(export_directory, other_run)


def test_write_error_leaves_previous_export(export_directory, card, run_directory, monkeypatch):
    def fail_on_last_file(path, content):
        if path.name == "report.md":
            raise OSError(errno.ENOSPC, "No space left on device")
        write_atomically(path, content)

    expected = read_files(export_directory)
    monkeypatch.setattr("engine.export.output_directory.write_atomically", fail_on_last_file)
    with pytest.raises(OSError, match="No space"):
        write_export(card, NEW_FILES, export_directory, run_directory)
    assert read_files(export_directory) == expected


def test_hashes_of_previous_export_are_removed(tmp_path, card, run_directory):
    export_directory = shutil.copytree(FIXTURE_DIRECTORY / "export", tmp_path / "export")
    (export_directory / "notes.txt").touch()
    write_export(card, NEW_FILES, export_directory, run_directory)
    assert read_files(export_directory).keys() == {*NEW_FILES, "model.json", "notes.txt"}


def test_hashes_copied_from_run_are_removed(tmp_path, card, run_directory):
    card = card.model_copy(update={"training_hashes_digest": card.files["trained-on.safetensors"]})
    export_directory = tmp_path / "export"
    write_export(card, FILES, export_directory, run_directory)
    shutil.copy(run_directory.path / "trained-on.safetensors", export_directory)
    write_export(card, NEW_FILES, export_directory, run_directory)
    assert read_files(export_directory).keys() == {*NEW_FILES, "model.json"}


def test_package_is_replaced_whole_unless_it_has_other_files(tmp_path, card, run_directory):
    directory = tmp_path / "export"
    write_export(card, {"labtui_pipeline/depth/old.py": b"old"}, directory, run_directory)
    (directory / "labtui_pipeline/__pycache__").mkdir()
    (directory / "labtui_pipeline/__pycache__/old.pyc").write_bytes(b"bytecode")
    write_export(card, {"labtui_pipeline/new.py": b"new"}, directory, run_directory)
    assert read_files(directory / "labtui_pipeline") == {"new.py": b"new"}
    assert (directory / "labtui_pipeline").stat().st_mode & 0o077 == 0
    (directory / "labtui_pipeline/mine.py").write_text("mine")
    with pytest.raises(UserError, match=r"mine\.py"):
        write_export(card, FILES, directory, run_directory)

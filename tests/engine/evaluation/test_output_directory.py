import pytest

from engine.common.errors import UserError
from engine.evaluation.output_directory import OutputDirectory


@pytest.fixture
def output(tmp_path):
    return OutputDirectory(tmp_path / "output", ".manifest", ("a.csv", "b.png"))


def read_files(directory):
    return {file.name: file.read_bytes() for file in directory.iterdir()}


def test_results_are_private(output):
    output.write_files({"a.csv": b"a"})
    assert all(not path.stat().st_mode & 0o077 for path in (output.path, *output.path.iterdir()))


def test_earlier_results_are_replaced_and_other_files_stay(output):
    output.write_files({"a.csv": b"old", "b.png": b"old"})
    (output.path / "notes.txt").write_text("notes")
    output.write_files({"a.csv": b"new"})
    files = read_files(output.path)
    assert files == {"a.csv": b"new", "notes.txt": b"notes", ".manifest": files[".manifest"]}


@pytest.mark.parametrize("has_earlier_results", [False, True])
def test_foreign_or_edited_file_is_never_replaced(output, tmp_path, has_earlier_results):
    output.path.mkdir()
    if has_earlier_results:
        output.write_files({"a.csv": b"old", "b.png": b"old"})
    (output.path / "b.png").write_text("edited")
    expected = read_files(output.path)
    with pytest.raises(UserError, match=r"b\.png"):
        output.validate_location(tmp_path / "photos")
    with pytest.raises(UserError, match=r"b\.png"):
        output.write_files({"a.csv": b"new"})
    assert read_files(output.path) == expected


def test_results_that_remain_after_killed_write_are_replaceable(output):
    output.write_files({"a.csv": b"old"})
    output.write_files({"a.csv": b"new"})
    (output.path / "a.csv").write_bytes(b"old")  # as if only the manifest had been moved
    output.write_files({"a.csv": b"newest"})
    assert (output.path / "a.csv").read_bytes() == b"newest"


def test_unusable_location_is_rejected(output, tmp_path):
    with pytest.raises(UserError, match="photo directory"):
        output.validate_location(tmp_path)
    output.path.touch()
    with pytest.raises(UserError, match="not a directory"):
        output.validate_location(tmp_path / "photos")

from unittest import mock

import pytest

from engine.data.model_cache import get_cached_model


@pytest.fixture
def convert_model(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return mock.Mock(return_value=b"model")


def test_model_is_converted_again_only_if_its_entry_is_corrupted(tmp_path, convert_model):
    assert get_cached_model("key", convert_model) == get_cached_model("key", convert_model)
    assert convert_model.call_count == 1
    (entry,) = (tmp_path / "labtui").iterdir()
    assert entry.stat().st_mode & 0o077 == 0
    entry.write_bytes(entry.read_bytes()[:-1])
    assert get_cached_model("key", convert_model) == b"model"
    assert convert_model.call_count == 2


def test_unusable_cache_directory_is_not_an_error(tmp_path, convert_model):
    (tmp_path / "labtui").touch()
    assert get_cached_model("key", convert_model) == b"model"

"""The worker that starts while the data is being checked."""

import asyncio

import pytest

from engine.cluster.worker_pool import IDLE_TIMEOUT_SECONDS
from engine.data.preparation_client import PreparationProgress
from engine.runs.controller import control_loop

TWO_SERVERS = [{"name": name, "devices": ["cpu"]} for name in ("a", "b")]


@pytest.fixture
def run_preparation(create_run, prepared_data, monkeypatch):
    """Return a finished run, and the devices of its workers at the end of the preparation."""

    async def skip_reference_faces(*_):
        pass

    def run_search(missing_count=0, seconds=1, **overrides):
        run = create_run(is_prepared=False, **overrides)
        device_names = []

        async def prepare_data(directory, settings, recorded_data, on_progress):
            await asyncio.sleep(1)
            on_progress(PreparationProgress(done=9 - missing_count, total=9))
            await asyncio.sleep(seconds)
            device_names.extend(worker.device_names for worker in run.running_workers)
            return prepared_data

        monkeypatch.setattr(control_loop, "prepare_run_data", prepare_data)
        monkeypatch.setattr(control_loop, "cache_reference_faces", skip_reference_faces)
        assert run.run_controller().phase == "finished"
        return run, device_names

    return run_search


@pytest.mark.parametrize(("mode", "expected"), [("concurrent", 1), ("ddp", 2)])
def test_base_model_gets_the_worker_that_started_during_the_check(run_preparation, mode, expected):
    run, device_names = run_preparation(servers=TWO_SERVERS, search={"mode": mode})
    assert len(device_names) == len(run.started_workers) == expected


def test_worker_is_stopped_once_preparation_has_images_to_process(run_preparation):
    run, device_names = run_preparation(missing_count=1)
    assert (device_names, len(run.started_workers)) == ([], 2)


def test_worker_does_not_outlast_the_idle_timeout_of_a_long_check(run_preparation):
    _, device_names = run_preparation(seconds=IDLE_TIMEOUT_SECONDS + 1)
    assert device_names == []

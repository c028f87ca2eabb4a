import pytest

from engine.cluster.network import NetworkInfo
from engine.provisioning.server_info import ServerInfo
from engine.runs.planning.settings_resolution import resolve_settings
from engine.settings.loading import validate_settings


def resolve_for_slots(slot_count, **tables):
    """Resolve the settings for that many CPU slots on one machine with 16 cores."""
    servers = [{"name": "a", "devices": ["cpu"] * slot_count}]
    network = NetworkInfo(machine_id="machine", interfaces=(), free_port=1)
    info = ServerInfo.model_construct(core_count=16, gpus=(), network=network)
    return resolve_settings(validate_settings({"servers": servers, **tables}), [info])


@pytest.mark.parametrize(
    ("train", "expected_counts"),
    [({}, (5, 15)), ({"threads": 2}, (2, 6)), ({"threads": 2, "base_threads": 3}, (2, 3))],
)
def test_base_model_defaults_to_the_threads_of_all_slots(train, expected_counts):
    train_settings = resolve_for_slots(3, train=train).train
    assert (train_settings.threads, train_settings.base_threads) == expected_counts

import pytest

from engine.cluster.telemetry import GpuTelemetry
from engine.common.errors import UserError
from engine.provisioning.server_info import ServerInfo
from engine.runs.operations.sweep_planning import list_combinations, parse_variations, plan_sharing
from tests.support.stored_runs import create_settings

CPU_SERVER = {"name": "a", "devices": ["cpu", "cpu"]}
GPU_SERVERS = [{"name": "b"}, {"name": "a", "devices": [1]}]
PARTITION = {"name": "a", "slurm": "gpu", "allocations": 3}


@pytest.mark.parametrize(
    ("texts", "expected_names"),
    [
        (
            ['model.input=["rgb","rgb+d"]', "train.seed = [0, 1]"],
            ["s-rgb-seed0", "s-rgb-seed1", "s-rgb+d-seed0", "s-rgb+d-seed1"],
        ),
        (["model.replicas=[[],[5,15]]"], ["s-replicas", "s-replicas5.15"]),
        (["model.pretrained=[false,'model']"], ["s-pretrained.false", "s-model"]),
        (["data.path=['../a','b']"], ["s-1", "s-2"]),
        (["notify=['a','a-b']", "data.path=['b-c','c']"], ["s-1", "s-2", "s-3", "s-4"]),
    ],
)
def test_runs_are_named_after_their_values_or_else_numbered(texts, expected_names):
    combinations = list_combinations("s", parse_variations(texts))
    assert [combination.run_name for combination in combinations] == expected_names


def test_huge_product_is_refused_before_it_is_expanded():
    with pytest.raises(UserError, match="up to 500"):
        list_combinations("s", {f"key{index}": [0, 1] for index in range(64)})


def plan_run(runs_path, servers, strategy, mode, has_base_threads=False):
    search = {"strategy": strategy, "mode": mode}
    settings = create_settings(runs_path, servers=servers, search=search, train={"base_threads": 2})
    gpus = [GpuTelemetry.model_construct(index=index, uuid=str(index)) for index in range(2)]
    infos = [ServerInfo.model_construct(core_count=2, gpus=gpus)] * len(servers)
    return plan_sharing(settings, infos, has_base_threads=has_base_threads)


@pytest.mark.parametrize(
    ("servers", "strategy", "mode", "expected_slots"),
    [
        ([CPU_SERVER], "single", "concurrent", "aa"),
        ([CPU_SERVER], "replication", "concurrent", ""),
        (GPU_SERVERS, "single", "concurrent", "abb"),
        (GPU_SERVERS, "replication", "concurrent", "abb"),
        (GPU_SERVERS, "single", "ddp", ""),
        (GPU_SERVERS, "replication", "hybrid", ""),
        ([PARTITION], "single", "concurrent", "aaa"),
        ([PARTITION], "replication", "concurrent", ""),
        ([PARTITION, {"name": "b"}], "single", "concurrent", ""),
    ],
)
def test_runs_share_devices_only_where_that_changes_no_result(
    tmp_path, servers, strategy, mode, expected_slots
):
    assert plan_run(tmp_path, servers, strategy, mode)[1] == tuple(expected_slots)


def test_sharing_run_takes_the_resources_of_one_slot(tmp_path):
    settings, _ = plan_run(tmp_path, [PARTITION], "single", "concurrent")
    assert (settings.servers[0].allocations, settings.train.base_threads) == (1, 1)
    settings, _ = plan_run(tmp_path, [CPU_SERVER], "single", "concurrent", has_base_threads=True)
    assert settings.train.base_threads == 2

"""A search on a real Slurm cluster."""

import asyncio
import os
import shlex
import subprocess
import sys

import pytest

from engine.cluster.agent_connection import AgentConnection
from engine.cluster.transports import create_transport
from engine.settings.schema import ServerSettings
from tests.support.servers import SlurmCluster, format_servers, link_kernel_cache
from tests.support.workspace import SHALLOW_OPTION, wait_until

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with SlurmCluster(tmp_path_factory.mktemp("slurm") / "etc") as cluster:
        yield cluster


@pytest.fixture
def partition(cluster, workspace, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", cluster.env["SLURM_CONF"])
    workdir = workspace.path / "shared work"
    link_kernel_cache(workdir)
    server = {"name": "grid", "slurm": "lab", "devices": ["cpu"]}
    return server | {"python": sys.executable, "workdir": str(workdir)}


def test_unknown_partition_is_refused(workspace, partition):
    workspace.write_settings(format_servers(partition | {"slurm": "absent"}))
    assert "`slurm`" in workspace.run_cli("run", "queued", exit_code=2).stderr


async def read_first_status(server, run_path):
    has_changed = asyncio.Event()
    connection = AgentConnection(create_transport(server), 0, has_changed.set)
    task = asyncio.create_task(connection.maintain_connection(run_path))
    try:
        while not connection.snapshot.status:
            await has_changed.wait()
            has_changed.clear()
            assert connection.snapshot.state != "lost", connection.snapshot.detail
        return connection.snapshot.status
    finally:
        task.cancel()
        await asyncio.wait([task])


@pytest.mark.parametrize(
    ("srun_options", "expected_device_ids", "expected_core_count"),
    [
        ([], ["grid:cpu0"], 1),
        (["--gres", "gpu:1"], ["grid:0"], 3),
        (["--gpus=2", "--cpus-per-t=1"], ["grid:0", "grid:1"], 1),
    ],
)
async def test_agent_uses_the_gpus_and_cores_that_slurm_grants(
    partition, fake_gpus, tmp_path, srun_options, expected_device_ids, expected_core_count
):
    fake_gpus({}, {})
    server = ServerSettings(**partition | {"devices": None, "srun_options": srun_options})
    status = await read_first_status(server, tmp_path)
    assert [str(device.id) for device in status.devices] == expected_device_ids
    assert status.telemetry.cores == min(expected_core_count, len(os.sched_getaffinity(0)))


@pytest.mark.parametrize(
    ("srun_options", "expected_core_count"),
    [(["--gres", "gpu:2"], 6), (["--gres", "gpu:2", "--cpus-per-gpu", "2"], 4)],
)
async def test_each_gpu_gets_three_cores_unless_the_options_name_cores(
    partition, srun_options, expected_core_count
):
    transport = create_transport(ServerSettings(**partition, srun_options=srun_options))
    await transport.negotiate_cores()
    command = transport.build_srun_command("printenv", "SLURM_CPUS_ON_NODE")
    assert await transport.run_script(shlex.join(command)) == [b"%d\n" % expected_core_count]


def test_pending_jobs_are_replaced_after_a_crash_and_cancelled_on_a_pause(
    workspace, cluster, partition, monkeypatch
):
    def find_pending_jobs(excluded=()):
        job_ids = set(cluster.list_jobs("PENDING"))
        return len(job_ids) == 2 and job_ids.isdisjoint(excluded) and job_ids

    workspace.write_settings(format_servers(partition | {"allocations": 2}))
    with subprocess.Popen(["srun", "--exclusive", "sleep", "300"]):
        (blocking_job_id,) = wait_until(lambda: cluster.list_jobs("RUNNING"))
        try:
            monkeypatch.setenv("SLURM_JOB_ID", blocking_job_id)  # as in a shell from salloc
            workspace.run_cli("run", "queued")
            workspace.wait_for_run(
                "queued", lambda reader: "grid-2 (queued" in (reader.live_status.waiting_for or "")
            )
            orphaned_job_ids = wait_until(find_pending_jobs)
            workspace.find_processes("engine.runs.controller")[0].kill()
            workspace.wait_for_end("queued")
            workspace.run_cli("resume", "queued")
            wait_until(lambda: find_pending_jobs(excluded=orphaned_job_ids))
            workspace.run_cli("pause", "queued")
            assert cluster.list_jobs() == [blocking_job_id]
        finally:
            cluster.run_command("scancel", blocking_job_id)


def test_search_through_a_submit_host_survives_scancel(
    workspace, cluster, partition, sshd, concurrent_baseline
):
    workspace.write_settings(format_servers(sshd.create_settings("grid") | partition))
    workspace.set_breakpoint(round_number=1)
    workspace.run_cli("run", "cancelled", SHALLOW_OPTION)
    workspace.wait_for_breakpoint("cancelled")
    cluster.run_command("scancel", *cluster.list_jobs("RUNNING"))
    wait_until(lambda: workspace.read_events("cancelled", "attempt_abandoned"))
    workspace.clear_breakpoint()

    assert workspace.wait_for_end("cancelled").phase == "finished"
    assert workspace.read_results("cancelled") == concurrent_baseline.read_results("baseline")
    wait_until(lambda: not cluster.list_jobs() and not workspace.find_processes())

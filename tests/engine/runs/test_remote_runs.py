"""Whole runs over a real sshd. Each server has a workdir of its own."""

import contextlib
import json
import re
import shutil
import socket
import subprocess

import psutil
import pytest

from benchmarks.chaos import FaultInjector
from tests.support.preparation import prepare_in_process
from tests.support.project import collect_traces, find_traces
from tests.support.servers import NetworkNamespace, SshServer, format_servers
from tests.support.workspace import SHALLOW_OPTION, TIED_DDP_OPTIONS, format_assignments, wait_until

pytestmark = pytest.mark.system
LOCAL_SERVER = {"name": "near", "devices": ["cpu"]}


@pytest.fixture
def namespace():
    with NetworkNamespace() as namespace:
        yield namespace


@pytest.fixture
def namespace_sshd(tmp_path, namespace):
    with SshServer(tmp_path / "sshd", namespace.address, namespace.command_prefix) as sshd:
        yield sshd


def find_agent_ssh_processes(workspace):
    processes = []
    for process in workspace.find_processes():
        with contextlib.suppress(psutil.Error):
            if process.name() == "ssh" and "cluster.agent" in " ".join(process.cmdline()):
                processes.append(process)
    return processes


def list_listening_addresses(workspace, module):
    return {
        connection.laddr
        for process in workspace.find_processes(module)
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }


def find_rendezvous_port(workspace):
    for process in workspace.find_processes("torch.distributed.run"):
        if match := re.search(r"master-port=(\d+)", " ".join(process.cmdline())):
            return int(match[1])
    return None


def assert_group_listens_only_on_loopback(workspace, store_ports):
    """Check the sockets of the ranks, and that torchrun has none but those of `store_ports`."""
    rank_addresses = list_listening_addresses(workspace, "engine.worker")
    assert {address.ip for address in rank_addresses} == {"127.0.0.1"}
    store_addresses = list_listening_addresses(workspace, "torch.distributed.run")
    assert store_addresses == {("127.0.0.1", port) for port in store_ports}


def read_abandonment_reasons(workspace, name):
    return "\n".join(event.reason for event in workspace.read_events(name, "attempt_abandoned"))


def test_lost_connections_and_kills_give_the_baseline_weights_and_leave_private_files(
    workspace, sshd, concurrent_baseline
):
    server = sshd.create_training_server("lossy")
    workdir = sshd.get_workdir(server)
    workspace.write_settings(format_servers(server))
    notification_file = workspace.path / "notification"
    notify_option = "--set=notify=echo $LABTUI_RUN $LABTUI_STATE > ./notification"
    workspace.set_breakpoint(round_number=1)
    injector = FaultInjector(workspace, "far", seed=0)
    injector.start_run(SHALLOW_OPTION, notify_option)
    workspace.wait_for_breakpoint("far")
    shard_times = {shard: shard.stat().st_ctime_ns for shard in workdir.glob("data/*/shards/*")}

    (connection,) = find_agent_ssh_processes(workspace)
    connection.kill()
    wait_until(lambda: set(find_agent_ssh_processes(workspace)) - {connection})
    sshd.stop()
    try:
        workspace.wait_for_run(
            "far", lambda reader: "Connection refused" in (reader.live_status.waiting_for or "")
        )
        wait_until(lambda: not workspace.find_processes("engine.worker"))
    finally:
        sshd.start()
    workspace.set_breakpoint(round_number=2)  # so that the search outlasts the faults
    injector.inject_faults(["agent", "worker"], max_interval_seconds=0.5)
    workspace.clear_breakpoint()

    injector.finish_and_verify()
    assert injector.fault_counts.total() == 2 and not injector.failure_counts
    assert len(workspace.read_events("far", "controller_started")) == 1
    assert workspace.read_results("far") == concurrent_baseline.read_results("baseline")
    assert notification_file.read_text() == "far finished\n"
    assert shard_times and shard_times == {shard: shard.stat().st_ctime_ns for shard in shard_times}
    assert not list(workdir.glob("runs/far-*/checkpoints/*"))
    files = (path for path in workdir.rglob("*") if not path.is_symlink())
    assert not [path for path in files if path.stat().st_mode & 0o077]
    logs_path = workspace.path / "runs/far/logs"
    assert "epoch 2: loss" in (logs_path / "base.log").read_text()
    assert "Lost the connection to lossy" in (logs_path / "controller.log").read_text()

    (workspace.path / "runs/far").rename(workspace.path / "runs/far-moved")
    workspace.run_cli("delete", "far-moved", "--yes")
    assert not [*workspace.path.glob("runs/far*"), *workdir.glob("runs/far*")]


def test_corrupted_checkpoint_and_dataset_copy_give_the_baseline_weights(
    workspace, sshd, concurrent_baseline
):
    server = sshd.create_training_server("corrupted")
    workspace.write_settings(format_servers(server))
    workspace.set_breakpoint()
    workspace.run_cli("train", "repaired", SHALLOW_OPTION)
    checkpoint_file = workspace.wait_for_breakpoint("repaired").file
    shard_files = sshd.get_workdir(server).glob("data/*/shards/*.u8")
    for path in (workspace.path / "runs/repaired" / checkpoint_file, *shard_files):
        with path.open("r+b") as file:
            file.seek(path.stat().st_size - 5000)
            file.write(b"\x55" * 5000)
    (worker,) = workspace.find_processes("engine.worker")
    worker.kill()
    workspace.clear_breakpoint()

    base = workspace.wait_for_end("repaired").state.tree.base
    reasons = read_abandonment_reasons(workspace, "repaired")
    assert f"{checkpoint_file} is damaged" in reasons and ".u8 is damaged" in reasons
    _, baseline_weights = concurrent_baseline.read_results("baseline")
    assert (workspace.path / "runs/repaired" / base.file).read_bytes() == baseline_weights["base"]


def test_ddp_moved_to_two_servers_survives_a_bound_port_and_gives_the_baseline_weights(
    workspace, sshd, ddp_baseline
):
    workspace.set_breakpoint()
    workspace.run_cli("run", "wide", *TIED_DDP_OPTIONS)
    workspace.wait_for_breakpoint("wide")
    assert_group_listens_only_on_loopback(workspace, store_ports=[])
    workspace.run_cli("pause", "wide")
    assert not workspace.find_processes("engine.worker")
    assert not workspace.find_processes("torch.distributed.run")

    workspace.clear_breakpoint()
    workspace.write_settings(
        format_servers(sshd.create_training_server("one"), sshd.create_training_server("two"))
    )
    with contextlib.ExitStack() as sockets:
        with workspace.block_torchrun():
            workspace.run_cli("resume", "wide", "--settings=settings.toml")
            port = wait_until(lambda: find_rendezvous_port(workspace))
            sockets.enter_context(socket.create_server(("127.0.0.1", port)))
        assert workspace.wait_for_end("wide").phase == "finished"

    assert read_abandonment_reasons(workspace, "wide").count("DDP rendezvous of one and two") == 1
    _, *later_attempts = workspace.read_events("wide", "attempt_started")
    assert {event.device_names for event in later_attempts} == {("one:cpu0", "two:cpu0")}
    assert workspace.read_results("wide") == ddp_baseline.read_results("baseline")


def test_group_of_unequal_servers_vacates_a_released_device(workspace, sshd):
    servers = (
        sshd.create_training_server("big", devices=["cpu", "cpu"]),
        sshd.create_training_server("small"),
    )
    workspace.write_settings(format_servers(*servers))
    workspace.set_breakpoint()
    workspace.run_cli("train", "unequal", "--mode=ddp", SHALLOW_OPTION)
    base = workspace.wait_for_breakpoint("unequal")
    assert base.device_names == ("big:cpu0", "big:cpu1", "small:cpu0")
    assert_group_listens_only_on_loopback(workspace, store_ports=[find_rendezvous_port(workspace)])

    workspace.run_cli("release", "unequal", "big")
    workers = workspace.find_processes("engine.worker")
    assert not [item for item in workers if "big's" in json.loads(item.cmdline()[4])["run_path"]]
    workspace.clear_breakpoint()
    state = workspace.wait_for_end("unequal").state
    assert (state.phase, state.tree.base.device_names) == ("finished", ("small:cpu0",))


def test_silent_partition_moves_the_job_and_the_server_is_used_again(
    workspace, namespace, namespace_sshd, concurrent_baseline
):
    workspace.write_settings(
        format_servers(LOCAL_SERVER, namespace_sshd.create_training_server("far"))
    )
    workspace.set_breakpoint(round_number=1)
    workspace.run_cli("run", "partitioned", SHALLOW_OPTION)
    candidate = workspace.wait_for_breakpoint("partitioned", "far:cpu0")
    namespace.set_partitioned(True)
    workspace.set_breakpoint(round_number=2)
    workspace.wait_for_breakpoint("partitioned", "near:cpu0")
    tree = workspace.read_run("partitioned").state.tree
    assert tree.candidates[candidate.id].device_names == ("near:cpu0",)

    # The remote agent gets no heartbeats either, and kills its worker.
    wait_until(lambda: len(workspace.find_processes("engine.worker")) == 1)
    namespace.set_partitioned(False)
    workspace.wait_for_breakpoint("partitioned", "far:cpu0")
    workspace.clear_breakpoint()
    assert workspace.wait_for_end("partitioned").phase == "finished"
    assert workspace.read_results("partitioned") == concurrent_baseline.read_results("baseline")
    wait_until(lambda: not workspace.find_processes())


def test_doctor_finds_an_interface_that_another_server_cannot_reach(
    workspace, namespace, namespace_sshd
):
    remote_server = namespace_sshd.create_settings("far")
    for interface, exit_code, expected in (
        (namespace.name, 0, "reaches"),
        ("lo", 1, "cannot reach"),
    ):
        servers = format_servers(LOCAL_SERVER | {"interface": interface}, remote_server)
        workspace.write_settings(servers)
        assert f"{expected} near" in workspace.run_cli("doctor", exit_code=exit_code).stdout


def test_operators_open_ssh_master_is_used_when_no_key_works(workspace, sshd, tmp_path_factory):
    control_option = f"-oControlPath={tmp_path_factory.mktemp('s')}/s"
    valid_server = sshd.create_settings("master")
    keyless_server = sshd.create_settings("master", key="wrong_key")
    keyless_server["ssh_options"] += [control_option, "-oLogLevel=INFO"]
    workspace.write_settings(format_servers(keyless_server))
    assert "Permission denied" in workspace.run_cli("servers").stdout
    login = *valid_server["ssh_options"], *valid_server["ssh"].split()
    with subprocess.Popen(["ssh", "-MN", control_option, *login]) as master:
        try:
            check = ["ssh", "-Ocheck", control_option, *login]
            wait_until(lambda: subprocess.run(check, capture_output=True).returncode == 0)
            assert '"state": "ready"' in workspace.run_cli("servers", "--json").stdout
        finally:
            master.terminate()


def test_lost_store_is_rebuilt_and_a_deleted_person_is_cleaned_from_a_former_server(
    workspace, sshd
):
    photos_path = workspace.path / "photos"
    shutil.copytree(workspace.face_directory, photos_path)
    assignments = f"data.path={photos_path}", f"data.cache={workspace.path}/cache"
    options = format_assignments(*assignments)
    data_settings = workspace.load_settings(*assignments).data
    server = sshd.create_training_server("former")
    workdir = sshd.get_workdir(server)
    workspace.write_settings(format_servers(server))
    traces = collect_traces(prepare_in_process(data_settings), "generated-03")
    workspace.set_breakpoint()
    workspace.run_cli("train", "rebuilt", *options)
    workspace.wait_for_run("rebuilt", lambda reader: reader.state.data)
    workspace.run_cli("pause", "rebuilt")
    shutil.rmtree(workspace.path / "cache")
    workspace.clear_breakpoint()
    workspace.run_cli("resume", "rebuilt", "--wait")

    shutil.rmtree(photos_path / "generated-03")
    prepare_in_process(data_settings)
    workspace.run_cli("train", "second", "--wait", "--set=train.epochs=1", *options)
    workspace.run_cli("delete", "rebuilt", "--yes")
    workspace.write_settings(servers="")
    assert find_traces(traces, workdir / "data")
    workspace.run_cli("clean", "--yes", *options)
    assert not find_traces(traces, workspace.path, workdir / "data", workdir / "runs")
    assert len(list(workdir.glob("data/*/datasets/*"))) == 1

    workspace.run_cli("delete", "second", "--yes")
    workspace.run_cli("clean", "--yes", *options)
    assert not list(workdir.glob("data/*"))

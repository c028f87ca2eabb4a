from engine.cluster.gpu_processes import GpuProcess
from engine.cluster.server_snapshot import ServerSnapshot
from labtui.rendering.processes import render_process_table


def list_row_words(servers, labels_by_uuid):
    rows = render_process_table(servers, labels_by_uuid).rows
    return [" ".join(row.plain.split()) for row in rows]


def test_only_own_workers_get_the_label_and_other_text_is_escaped(fake_run):
    processes = (
        GpuProcess(pid=1, user="me", command="labtui worker", age_seconds=119, is_own_worker=True),
        GpuProcess(
            pid=2, user="[b]\x1b", command="a\x1b[2J\n", age_seconds=7200, memory_used=2**30
        ),
        GpuProcess(pid=3, user=None),
    )
    server = fake_run.create_server_snapshot("server2", processes=processes)
    assert list_row_words([server], {"GPU-server2-0": "faces [5]"})[:4] == [
        "server2:0 me 1 ? 119 s ▶ faces [5]",
        r"server2:0 [b]\x1b 2 1,024 MiB 2 h a\x1b[2J\n",
        "server2:0 ? 3 ? ? not visible: in another container, or exiting",
        "server2:1 me 1 ? 119 s labtui worker",
    ]


def test_unknown_processes_are_not_shown_as_none(fake_run):
    servers = [
        fake_run.create_server_snapshot("server2", processes=()),
        fake_run.create_server_snapshot("server2", processes=None),
        ServerSnapshot(name="server3", state="lost", detail="no route."),
    ]
    assert list_row_words(servers, {})[::2] == [
        "server2:0 no processes",
        "server2:0 the driver does not list its processes",
        "server3 lost: no route.",
    ]

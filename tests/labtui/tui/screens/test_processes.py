import os
import sys

import pytest

from tests.support.dashboard_driver import LARGE_TERMINAL, open_dashboard

pytestmark = pytest.mark.integration


async def test_own_workers_are_listed_with_run_and_candidate(fake_run, workspace):
    async with open_dashboard(workspace.load_settings()) as driver:
        await driver.press("u")
        await driver.wait_for_text("▶ faces-03 [5,8,13]", "alice", "88213  30,720 MiB     3 d")


async def test_command_line_reaches_only_the_dialog(workspace, fake_gpus):
    fake_gpus({"pids": [os.getpid()], "process_memory": 2**30})
    workspace.write_settings(servers="")
    async with open_dashboard(workspace.load_settings(), LARGE_TERMINAL) as driver:
        await driver.press("escape")
        await driver.wait_for_text("in use by")
        await driver.press("u")
        await driver.wait_for_text(f"{os.getpid()}  1,024 MiB", sys.orig_argv[0])
        (server,) = driver.app._dashboard_state.servers
    assert sys.orig_argv[0] not in server.model_dump_json()

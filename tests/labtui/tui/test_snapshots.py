"""Plain-text snapshots of the screens, which also show that no information depends on colour."""

import re
from pathlib import Path

import pytest

from engine.cluster.server_snapshot import ServerSnapshot
from tests.support.dashboard_driver import LARGE_TERMINAL, SMALL_TERMINAL, open_dashboard

pytestmark = pytest.mark.usefixtures("fresh_live_status")
parametrize_size = pytest.mark.parametrize(
    "size", [SMALL_TERMINAL, LARGE_TERMINAL], ids=["80x24", "160x48"]
)


async def capture_screen(driver, *expected_texts):
    """Wait for `expected_texts` and an idle app. Return the screen without time-dependent text."""
    await driver.wait_for_text(*expected_texts)
    await driver.wait_until_idle()
    text = re.sub(r"(?<=\.)[▁-▅]+", lambda sparkline: "." * len(sparkline[0]), driver.text)
    text = re.sub(r"search-\d{4}-\d{4}", "search-MMDD-HHMM", text)
    return re.sub(r" +$", "", text, flags=re.MULTILINE)


@parametrize_size
async def test_dashboard_matches_snapshot(fake_run, workspace, size, snapshot):
    async with open_dashboard(workspace.load_settings(), size) as driver:
        screen_text = await capture_screen(driver, "★ base", "▶ control")
    assert screen_text.count("V100") == 6
    assert screen_text == snapshot


async def test_detail_pages_match_snapshots(fake_run, workspace, snapshot):
    async with open_dashboard(workspace.load_settings()) as driver:
        for key, page_name in (("enter", "curves"), ("right", "architecture"), ("right", "log")):
            await driver.press(key)
            assert await capture_screen(driver, f"‹{page_name}›") == snapshot(name=page_name)


@parametrize_size
@pytest.mark.parametrize(
    ("key", "title"),
    [("?", "Help"), ("g", "Devices"), ("e", "Export"), ("s", "Stop"), ("v", "Evaluate")],
    ids=["help", "devices", "export", "stop", "evaluate"],
)
async def test_dialog_matches_snapshot(fake_run, workspace, key, title, size, snapshot):
    async with open_dashboard(workspace.load_settings(), size) as driver:
        await driver.press(key)
        assert await capture_screen(driver, f"─ {title}") == snapshot


@pytest.mark.integration
@parametrize_size
async def test_new_search_form_matches_snapshot(workspace, size, snapshot):
    (workspace.path / "photos").symlink_to(workspace.face_directory)
    settings = workspace.load_settings()
    data_settings = settings.data.model_copy(update={"path": Path("photos")})
    async with open_dashboard(settings.model_copy(update={"data": data_settings}), size) as driver:
        await driver.press("n")
        assert (
            await capture_screen(driver, "7 people", "Estimate", "here:cpu1     CPU slot")
            == snapshot
        )


@parametrize_size
async def test_failures_match_snapshot_with_escaped_text(fake_run, workspace, size, snapshot):
    fake_run.fail_candidate(fake_run.tree.candidates["r3-3"], "[red]x\x1b[2J")
    stale_server = fake_run.create_server_snapshot("server1", temperature=None, name="[b]\x1b")
    copying_server = fake_run.create_server_snapshot("server2")
    fake_run.servers = [
        stale_server.add_age(12),
        copying_server.model_copy(update={"state": "copying", "copied_fraction": 0.4}),
        ServerSnapshot(name="server3", state="lost", detail="[/]Connection refused."),
    ]
    fake_run.publish_live_status()
    async with open_dashboard(workspace.load_settings(), size) as driver:
        await driver.wait_for_text("server3 lost")
        driver.app.clear_notifications()
        await driver.wait_for_text_removal("server3 lost")
        screen_text = await capture_screen(driver, r"failed: [red]x\x1b[2J")
    assert "\x1b" not in screen_text
    assert screen_text == snapshot

import os

import pytest

from engine.runs.storage.registry import register_run
from labtui.tui.app import DashboardApp
from tests.support.dashboard_driver import DashboardDriver, open_dashboard

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("fast_polling")]

# A run with these settings cannot end before its test does.
ENDLESS_TRAINING = ("train.epochs=5000", "train.patience=0")


async def test_form_starts_run_with_completed_path_and_selected_options(workspace):
    settings = workspace.load_settings(*ENDLESS_TRAINING, "data.path=/missing")
    async with open_dashboard(settings) as driver:
        await driver.wait_for_text("Welcome")
        await driver.press("enter")
        await driver.wait_for_text("✗ Cannot read")
        assert "data.path" not in driver.text
        await driver.replace_input_text("first")
        await driver.press("tab")
        await driver.replace_input_text(str(workspace.face_directory)[:-2])
        await driver.wait_for_text("tab completes: faces")
        await driver.press("tab")
        await driver.wait_for_text("7 people and 140 files", "2 of 3 at a time")
        await driver.press("tab", "space")
        await driver.wait_for_text("[ ] here:cpu0", "1 of 3 at a time")
        await driver.press("tab", "tab", "left", "enter")
        await driver.wait_for_text("first · running")
    run_settings = workspace.read_run("first").directory.read_settings()
    assert run_settings.data.path == workspace.face_directory
    assert run_settings.model.input == "rgb"
    assert run_settings.servers[0].devices == ("cpu",)
    assert workspace.read_run("first").is_live


async def test_each_validation_error_is_escaped_and_shown_under_its_field(workspace):
    settings = workspace.load_settings("data.path=/[red]x\x1b[2J", "data.depth=none")
    async with open_dashboard(settings) as driver:
        await driver.press("n")
        await driver.replace_input_text("a b")
        await driver.press("tab", "tab", "a")
        await driver.wait_for_text("✗ 'a b'", r"/[red]x\x1b[2J", "at least one", "needs depth")
        screen_text = driver.text
    expected_sequence = ["Name", "✗ 'a b'", "Photos", "Cannot read", "Devices", "at least", "Mode"]
    assert sorted(expected_sequence, key=screen_text.index) == expected_sequence
    assert "\x1b" not in screen_text
    assert not (workspace.path / "runs").exists()


async def test_advanced_fields_set_strategy_backbone_and_budget(workspace):
    async with open_dashboard(workspace.load_settings()) as driver:
        await driver.press("n")
        await driver.replace_input_text("nas")
        await driver.press(*["tab"] * 11)
        await driver.wait_for_text("› ● replication")
        await driver.press("tab", "left", *["tab"] * 3)
        await driver.replace_input_text("0,1")
        await driver.press("enter")
        await driver.wait_for_text("Type a number of millions")
        await driver.replace_input_text("0.7")
        await driver.press("enter")
        await driver.wait_for_text("search.max_madds")
        await driver.press(*["shift+tab"] * 4, "right", "enter")
        await driver.wait_for_text("nas · ")
    run_settings = workspace.read_run("nas").directory.read_settings()
    assert run_settings.search.strategy == "layernas"
    assert run_settings.model.backbone == "mobilenet_v1"
    assert run_settings.search.max_madds == 700_000


async def test_latency_budget_of_the_settings_is_valid_only_with_compact(workspace):
    settings = workspace.load_settings("search.strategy=compact", "search.max_latency_ms=2.5")
    async with open_dashboard(settings) as driver:
        await driver.press("n", *["tab"] * 11)
        await driver.wait_for_text("● compact")
        await driver.press("left")
        await driver.wait_for_text("● expansion", "✗ ", "max_latency_ms")


async def test_busy_gpu_is_shown_in_server_panel_form_and_waiting_reason(workspace, fake_gpus):
    memory_bytes = [11 << 30, 32 << 30]
    fake_gpus(
        {"name": "Tesla V100", "utilisation": 97, "memory": memory_bytes, "pids": [os.getpid()]}
    )
    workspace.write_settings(servers="")
    async with open_dashboard(workspace.load_settings()) as driver:
        await driver.press("escape")
        # The fake NVML reports neither temperature nor power.
        await driver.wait_for_text("97% ━━", "11/32 GiB   ?°C   ? W", "in use by")
        await driver.press("n")
        await driver.wait_for_text("[x] local:0       V100      in use by")
        await driver.press("enter")
        await driver.wait_for_text("for local:0 (in use by", "Waiting for local:0")


async def test_form_queues_run_with_size_epochs_and_rounds(fake_run, workspace):
    register_run(fake_run.run_directory)  # the queue waits for this live run
    async with open_dashboard(workspace.load_settings()) as driver:
        await driver.press("n")
        await driver.replace_input_text("later")
        await driver.wait_for_text("Estimate: about 1 min, at an assumed speed.")
        await driver.press(*["tab"] * 6, "8", "enter")
        await driver.wait_for_text("✗ Setting data.size")
        await driver.press("0", "tab", *"900", "tab", "3", "tab", "4", "tab", "right")
        await driver.wait_for_text_removal("about 1 min")
        await driver.press("enter")
        await driver.wait_for_text("later · queued", "▶  faces-03 · running", "#1  later")
        await driver.press("p")
        await driver.wait_for_text("later · paused")
    settings = workspace.read_run("later").directory.read_settings()
    assert (settings.data.size, settings.train.epochs) == (80, 900)
    assert (settings.search.epochs, settings.search.max_rounds) == (3, 4)


async def test_form_reads_the_edited_settings_file(workspace):
    settings_file = workspace.path / "settings.toml"
    original_text = settings_file.read_text()
    app = DashboardApp(workspace.load_settings(), should_reload_settings=True)
    async with app.run_test(notifications=True) as pilot:
        driver = DashboardDriver(pilot)
        await driver.wait_for_text("Welcome")
        settings_file.write_text(original_text.replace("size = 32", "sise = 48"))
        await driver.press("n")
        await driver.wait_for_text("data.sise")
        settings_file.write_text(original_text.replace("size = 32", "size = 48"))
        await driver.press("n")
        await driver.wait_for_text("Size 48")

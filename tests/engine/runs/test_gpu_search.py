"""A search through the command line on this machine's GPUs, which must otherwise be idle."""

import pytest
import torch

from tests.support.gpu import NEEDS_GPU
from tests.support.workspace import format_assignments

pytestmark = NEEDS_GPU
MODES = ["concurrent", "ddp"] if torch.cuda.device_count() > 1 else ["concurrent"]


@pytest.mark.parametrize("mode", MODES)
def test_paused_search_finishes_with_fused_kernels(workspace, mode):
    workspace.write_settings(servers="")
    options = format_assignments("train.epochs=100", "train.patience=0", "idle_minutes=0")
    workspace.set_breakpoint(step=24)  # after the graph's capture
    workspace.run_cli("run", "gpu", "--mode", mode, *options)
    workspace.wait_for_breakpoint("gpu")
    workspace.run_cli("pause", "gpu")
    workspace.clear_breakpoint()
    workspace.run_cli("resume", "gpu", "--wait")
    status = workspace.get_status("gpu")
    best = status["best"]
    assert status["kernels"] == ["fused"] and best["cuda_graph"], workspace.read_logs()
    assert best["test_accuracy"] > 50 and "cpu" not in best["devices"][0]  # chance is 14
    if mode == "concurrent" and torch.cuda.device_count() == 1:
        (event,) = workspace.read_events("gpu", "slot_count_changed")
        assert event.reason.startswith("measured")

"""Whole runs on this machine, through the command line, with real controllers and workers."""

import contextlib
import fcntl
import json
import re
import resource
import shutil
import signal
import time

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from engine.cluster.protocol import HEARTBEAT_TIMEOUT_SECONDS
from engine.data.reader import SplitReader
from engine.data.store import DatasetStore
from engine.inference.model_card import ModelCard
from engine.models.factory import load_network
from engine.reporting.curves import build_curves
from engine.training.checkpoint import TrainingCheckpoint
from tests.support.tensorboard_events import read_scalars
from tests.support.workspace import (
    BREAKPOINT_STEP,
    ONE_SLOT,
    SHALLOW_OPTION,
    format_assignments,
    wait_until,
)

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def baseline_status(concurrent_baseline):
    return concurrent_baseline.get_status("baseline")


def list_candidates(status):
    return [candidate for item in status["rounds"] for candidate in item["candidates"]]


class TestFinishedSearch:
    def test_status_has_the_end_state_and_split_sizes(self, baseline_status):
        assert (baseline_status["state"], baseline_status["pid"]) == ("finished", None)
        assert baseline_status["end_reason"]
        sizes = {"images": 140, "skipped": 0, "classes": 7, "train": 98, "val": 21, "test": 21}
        assert sizes.items() <= baseline_status["data"].items()

    def test_one_candidate_of_each_round_is_pruned_at_the_rung(self, baseline_status):
        assert [len(item["candidates"]) for item in baseline_status["rounds"]] == [1, 3, 3]
        ends = sorted((item["state"], item["step"]) for item in list_candidates(baseline_status))
        assert ends == 5 * [("done", 14)] + 2 * [("pruned", 4)]

    def test_candidates_train_on_both_slots(self, baseline_status):
        candidates = list_candidates(baseline_status)
        assert {tuple(item["devices"]) for item in candidates} == {("here:cpu0",), ("here:cpu1",)}
        assert all(item["images_per_s"] > 0 for item in candidates)

    def test_best_model_has_the_highest_validation_accuracy(self, baseline_status):
        done = (item for item in list_candidates(baseline_status) if item["state"] == "done")
        assert baseline_status["best"]["val_accuracy"] == max(item["val_accuracy"] for item in done)

    def test_only_base_best_last_winner_and_controls_are_tested(self, baseline_status):
        candidates = list_candidates(baseline_status)
        tested_ids = {item["id"] for item in candidates if item["test_accuracy"] is not None}
        best_id = baseline_status["best"]["id"]
        best_control_id = re.sub("-.*", "-control", best_id)
        last_winner_id = baseline_status["rounds"][2]["winner"]
        assert tested_ids == {"base", best_id, best_control_id, last_winner_id, "r2-control"}

    def test_run_directory_is_private_and_has_only_final_weights(self, concurrent_baseline):
        path = concurrent_baseline.path / "runs/baseline"
        assert [file.name for file in path.glob("checkpoints/*/*")] == ["final.safetensors"] * 5
        assert path.stat().st_mode & 0o077 == 0


class TestTiedDdpExport:
    @pytest.fixture(scope="class")
    @classmethod
    def model(cls, ddp_baseline):
        return ddp_baseline.read_run("baseline").state.tree.rounds[1].winner

    @pytest.fixture(scope="class")
    @classmethod
    def export_path(cls, ddp_baseline, model):
        ddp_baseline.run_cli("export", "baseline", "out", "--model", model.id)
        return ddp_baseline.path / "out"

    @pytest.fixture(scope="class")
    @classmethod
    def network(cls, export_path):
        weights = (export_path / "model.safetensors").read_bytes()
        return load_network(ModelCard.from_export(export_path).spec, weights, "").eval()

    def test_every_candidate_trains_on_two_ranks(self, ddp_baseline):
        candidates = ddp_baseline.read_run("baseline").state.tree.candidates.values()
        assert {len(candidate.device_names) for candidate in candidates} == {2}

    def test_every_candidate_has_a_measured_all_reduce(self, ddp_baseline):
        state = ddp_baseline.read_run("baseline").state
        assert state.throughputs.keys() == state.tree.candidates.keys()
        assert all(item.all_reduce_seconds > 0 for item in state.throughputs.values())

    def test_replica_trains_its_batch_norm_and_has_no_convolution_weights(self, network):
        assert network.blocks["8r1"].norms[2].weight.any()
        assert not [key for key in network.state_dict() if "8r1.convs" in key]

    def test_onnx_model_has_no_batch_norm_and_no_local_path(self, export_path):
        nodes = onnx.load(export_path / "model.onnx").graph.node
        assert "BatchNormalization" not in {node.op_type for node in nodes}
        assert b"site-packages" not in (export_path / "model.onnx").read_bytes()

    def test_onnx_model_matches_the_network(self, export_path, network, prepared_data):
        store = DatasetStore(prepared_data.store)
        reader = SplitReader(store, store.read_dataset(prepared_data.dataset), "test")
        images = reader.read_images(torch.arange(len(reader))).float()
        session = onnxruntime.InferenceSession(export_path / "model.onnx")
        (logits,) = session.run(None, {"images": images.contiguous().numpy()})
        np.testing.assert_allclose(logits, network(images).detach(), atol=1e-3)


def test_exported_model_reproduces_its_test_score_through_predict(workspace, prepared_data):
    workspace.write_settings(ONE_SLOT)
    assignments = "model.backbone=small_cnn", "model.width=1", "train.epochs=12", "train.patience=0"
    workspace.run_cli("train", "one", "--wait", *format_assignments(*assignments))
    workspace.run_cli("export", "one", "out")
    samples = DatasetStore(prepared_data.store).read_dataset(prepared_data.dataset).splits["test"]
    files = [workspace.face_directory / path for path in samples.path]
    result = workspace.run_cli("predict", "out", *files, "settings.toml", "--json")
    *predictions, invalid_file_prediction = json.loads(result.stdout)

    labels = [prepared_data.labels.index(prediction["nearest"]) for prediction in predictions]
    errors = {index: label for index, label in enumerate(labels) if label != samples.label[index]}
    assert len(set(labels)) > 2
    assert errors == workspace.read_run("one").state.tree.best.test_result.misclassifications
    report = json.loads((workspace.path / "out/report.json").read_text())
    assert report["best"]["test_accuracy"] == 100 * (21 - len(errors)) / 21
    assert invalid_file_prediction["nearest"] is invalid_file_prediction["label"] is None


@contextlib.contextmanager
def stall_journal(journal_file):
    """Block each write to `journal_file`. Yield a function that tells whether one is waiting."""
    # A read lease makes the kernel block each open() for writing, for up to 45 s by default.
    with journal_file.open("rb") as journal:
        fcntl.fcntl(journal, fcntl.F_SETSIG, signal.SIGURG)  # a signal that is ignored
        fcntl.fcntl(journal, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        yield lambda: fcntl.fcntl(journal, fcntl.F_GETLEASE) == fcntl.F_UNLCK


def test_shared_slot_journal_stall_kills_and_pause_give_the_baseline_weights(
    workspace, concurrent_baseline
):
    workspace.write_settings(ONE_SLOT)
    workspace.set_breakpoint(round_number=0)
    workspace.run_cli("run", "faulted", SHALLOW_OPTION, "--set=search.jobs_per_gpu=3")
    workspace.wait_for_breakpoint("faulted")
    (worker,) = workspace.find_processes("engine.worker")
    with stall_journal(workspace.read_run("faulted").directory.journal_file) as is_write_blocked:
        workspace.set_breakpoint(round_number=0, step=10)
        wait_until(is_write_blocked)
        time.sleep(HEARTBEAT_TIMEOUT_SECONDS + 3)
        assert workspace.read_run("faulted").state.tree.base.step == BREAKPOINT_STEP
    workspace.wait_for_breakpoint("faulted")
    assert workspace.find_processes("engine.worker") == [worker]
    assert not workspace.read_events("faulted", "attempt_abandoned")

    (controller,) = workspace.find_processes("engine.runs.controller")
    controller.kill()
    wait_until(lambda: not workspace.find_processes())
    # A killed process holds its lock until the last of its threads has exited.
    wait_until(lambda: workspace.read_run("faulted").phase == "interrupted", timeout_seconds=10)

    workspace.set_breakpoint(round_number=1)
    workspace.run_cli("resume", "faulted")
    assert "already running" in workspace.run_cli("resume", "faulted", exit_code=2).stderr
    workspace.wait_for_breakpoint("faulted")
    assert len(workspace.read_run("faulted").state.attempts) == 3
    (worker,) = workspace.find_processes("engine.worker")
    worker.kill()
    wait_until(lambda: len(workspace.read_events("faulted", "attempt_abandoned")) == 3)
    workspace.wait_for_breakpoint("faulted")
    workspace.run_cli("pause", "faulted")
    assert not workspace.find_processes("engine.worker")
    assert workspace.read_run("faulted").phase == "paused"

    workspace.clear_breakpoint()
    workspace.run_cli(
        "resume", "faulted", "--wait", '--set=servers=[{name="new", devices=["cpu"]}]'
    )
    assert workspace.read_results("faulted") == concurrent_baseline.read_results("baseline")
    assert sum(event.is_final for event in workspace.read_events("faulted", "checkpointed")) == 5

    scalars = read_scalars(workspace.read_run("faulted").directory)
    assert scalars == read_scalars(concurrent_baseline.read_run("baseline").directory)
    tree = workspace.read_run("faulted").state.tree
    assert scalars.keys() == tree.candidates.keys()
    for candidate_id, curve in build_curves(tree).items():
        expected = [(point["epoch"], pytest.approx(point["val_loss"])) for point in curve]
        assert scalars[candidate_id].get("loss/validation", []) == expected
    assert [step for step, _ in scalars["r2-control"]["accuracy/validation"]] == [5, 6]


def test_stopped_search_with_the_paper_preset_scores_its_best_model_and_can_be_extended(workspace):
    workspace.write_settings(ONE_SLOT)
    workspace.set_breakpoint(round_number=2)
    assignments = format_assignments("search.epochs=1", "search.min_rounds=2")
    workspace.run_cli("run", "paper", "--preset=paper", *assignments)
    workspace.wait_for_breakpoint("paper")
    workspace.run_cli("stop", "paper")
    status = workspace.get_status("paper")
    assert (status["state"], status["end_reason"]) == ("finished", "stopped by the operator")
    assert status["best"]["test_accuracy"] is not None
    (base,), first_round, second_round = (item["candidates"] for item in status["rounds"])
    assert base["epochs"] == 0
    assert [item["config"] for item in first_round] == ["[3]", "[5]", "[8]", "[13]", "[15]"]
    assert {item["state"] for item in second_round} == {"pruned"}
    assert "has finished" in workspace.run_cli("resume", "paper", exit_code=2).stderr

    workspace.clear_breakpoint()
    output = workspace.run_cli("extend", "paper", "--rounds=1", "--wait").stdout
    assert "paper finished: round 2 was the last of its extension" in output
    state = workspace.read_run("paper").state
    assert {candidate.state for candidate in state.tree.candidates.values()} == {"done"}
    assert state.tree.rounds[2].winner.id in state.test_scorings[1].candidate_ids
    for candidate in state.tree.candidates.values():
        assert sum(candidate.val_loss_parts) == pytest.approx(candidate.best_epoch.val_loss)


def test_diverging_candidate_fails_alone_after_one_retry(workspace):
    workspace.write_settings(ONE_SLOT)
    workspace.set_breakpoint(round_number=1)
    assignments = "search.survivors=0", "search.max_rounds=1", "search.control=false"
    options = format_assignments(*assignments, "search.epochs=1")
    workspace.run_cli("run", "nan", SHALLOW_OPTION, *options)
    candidate = workspace.wait_for_breakpoint("nan")
    # The next attempt reads the corrupted weights, while the worker has the sound ones.
    file = workspace.path / "runs/nan" / candidate.file
    checkpoint = TrainingCheckpoint.from_bytes(file.read_bytes(), file.name)
    checkpoint.weights["classifier.weight"].fill_(torch.nan)
    file.write_bytes(checkpoint.to_bytes())
    (worker,) = workspace.find_processes("engine.worker")
    worker.kill()
    workspace.clear_breakpoint()

    state = workspace.wait_for_end("nan").state
    failed = state.tree.candidates[candidate.id]
    assert (state.phase, failed.state) == ("finished", "failed")
    assert "search.lr" in failed.error
    recoveries = [event.recovery for event in workspace.read_events("nan", "attempt_abandoned")]
    assert recoveries == ["carry_on", "retry", "give_up"]


def test_real_out_of_memory_error_splits_the_batch(workspace):
    workspace.write_settings(ONE_SLOT)
    workspace.set_breakpoint(step=0)
    assignments = "data.size=96", "train.batch_size=98", "train.epochs=1"
    workspace.run_cli("train", "tight", *format_assignments(*assignments))
    workspace.wait_for_breakpoint("tight")
    (worker,) = workspace.find_processes("engine.worker")
    max_data_bytes = worker.memory_info().data + 150 * 2**20  # too little for the whole batch
    for process in (worker, worker.parent()):  # later workers inherit the agent's limit
        process.rlimit(resource.RLIMIT_DATA, (max_data_bytes, max_data_bytes))
    workspace.clear_breakpoint()

    best = workspace.wait_for_end("tight").state.tree.best
    assert best.micro_batch_count > 1 and best.step == 1
    events = workspace.read_events("tight", "attempt_abandoned")
    assert {event.recovery for event in events} == {"split_batch"}


def test_pause_and_stop_interrupt_the_preparation(workspace, prepared_data):
    store_path = workspace.path / "cache" / prepared_data.store.name
    store_path.mkdir(parents=True)
    with DatasetStore(store_path).lock_file.open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)  # blocks the preparation
        workspace.run_cli("run", "early", "--set=data.cache=cache")
        workspace.run_cli("release", "early", "here:cpu1")
        workspace.run_cli("pause", "early")
        assert workspace.read_run("early").phase == "paused"
        wait_until(lambda: not workspace.find_processes())
        workspace.run_cli("stop", "early")
    state = workspace.read_run("early").state
    assert (state.phase, state.data, state.tree.best) == ("finished", None, None)


@pytest.mark.system
def test_full_disk_fails_the_run_until_space_is_freed(workspace, small_disk):
    workspace.write_settings(ONE_SLOT)
    disk = small_disk(megabytes=20)
    (workspace.path / "runs").symlink_to(disk)
    workspace.set_breakpoint()
    workspace.run_cli("train", "tight")
    checkpoint_file = workspace.wait_for_breakpoint("tight").file
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - 2**15))
    workspace.clear_breakpoint()

    state = workspace.wait_for_end("tight").state
    assert state.phase == "failed" and "No space left" in state.end_reason
    assert (disk / "tight" / checkpoint_file).exists()
    (disk / "filler").unlink()
    workspace.run_cli("resume", "tight", "--wait")
    assert workspace.read_run("tight").phase == "finished"

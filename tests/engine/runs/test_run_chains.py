"""Runs that start from the exports of earlier runs, through the command line."""

import json

import pytest

import labtui
from engine.export.exporter import export_model
from tests.support.workspace import ONE_SLOT, SHALLOW_OPTION, format_assignments

pytestmark = pytest.mark.integration
SMALL_CNN = "model.backbone=small_cnn", "model.width=1"


def export_report(workspace, name, **options):
    export_model(workspace.read_run(name), workspace.path / name, **options)
    return json.loads((workspace.path / name / "report.json").read_text())


def test_pretraining_starts_a_layernas_search_whose_export_teaches_an_expansion(workspace):
    workspace.write_settings(ONE_SLOT)
    options = format_assignments(*SMALL_CNN, "model.view=fixations")
    workspace.run_cli("pretrain", "encoder", "--wait", *options)
    export_report(workspace, "encoder")
    image_file = next(workspace.face_directory.glob("*/000.png"))
    prediction = labtui.load(workspace.path / "encoder").predict(image_file, embedding=True)
    assert prediction.nearest is None and len(prediction.embedding) == 20

    options = format_assignments(
        "search.strategy=layernas",
        "search.max_params=8000",
        "search.trials=5",
        "model.pretrained=encoder",
        "model.width=1",
    )
    workspace.run_cli("run", "nas", "--wait", "--mode=hybrid", *options)
    tree = workspace.read_run("nas").state.tree
    assert {model.spec.backbone for model in tree.candidates.values()} == {"small_cnn"}
    assert tree.base.spec.changes, "the base model must be reduced to the budget"
    assert max(model.params for model in tree.candidates.values()) <= 8000
    report = export_report(workspace, "nas", model_id=tree.pareto_front[0].id)
    assert report["exported"] == report["front"][0] and report["data"]["test"] == 21

    options = format_assignments(
        *SMALL_CNN,
        "model.teacher=nas",
        "search.strategy=expansion",
        "search.growth_ratio=1",
        "search.epochs=4",
        "train.epochs=12",
    )
    workspace.set_breakpoint()
    workspace.run_cli("run", "expanded", *options)
    workspace.run_cli("pause", "expanded")
    (workspace.path / "nas").rename(workspace.path / "moved")  # the run has its own copy
    workspace.clear_breakpoint()
    workspace.run_cli("resume", "expanded", "--wait")
    rounds = workspace.get_status("expanded")["rounds"]
    assert [len(item["candidates"]) for item in rounds] == [1, 2, 2]
    first, second, last = (item["candidates"][0] for item in rounds)
    assert second["config"] in first["score_ratios"] and last["params"] > second["params"]


def test_saccades_are_trained_for_an_exported_transformer(workspace):
    workspace.write_settings(ONE_SLOT)
    options = "--wait", *format_assignments(*SMALL_CNN, "model.fixations=2", "train.epochs=1")
    workspace.run_cli("train", "transformer", *options, "--set=model.head=transformer")
    transformer_report = export_report(workspace, "transformer")
    assignments = format_assignments("model.head=saccades", "model.pretrained=transformer")
    workspace.run_cli("train", "saccades", *options, *assignments)
    report = export_report(workspace, "saccades")
    assert report["without_saccades"] == transformer_report["best"]["test_accuracy"]
    assert {tuple(path[0]) for path in report["fixations"]} == {(0.5, 0.5)}


def test_compact_search_measures_latencies_and_exports_its_fastest_accurate_model(workspace):
    workspace.write_settings(ONE_SLOT)
    options = format_assignments(
        "search.strategy=compact",
        "search.max_rounds=1",
        "search.epochs=1",
        "search.max_latency_ms=1000",
    )
    workspace.run_cli("run", "small", "--wait", SHALLOW_OPTION, *options)
    tree = workspace.read_run("small").state.tree
    winner = tree.rounds[1].winner
    assert winner.latency_ms < tree.base.latency_ms and winner.madds < tree.base.madds
    report = export_report(workspace, "small", model_id="fastest")
    assert report["exported"] == report["cheapest"]["id"] == tree.cheapest_within_noise.id
    assert report["cheapest"]["test_accuracy"] is not None
    assert "The budget was 1000 ms." in " ".join(report["answer"])

"""An int8 export with a fixed batch, used in an environment that has only its requirements."""

import importlib.util
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from engine.common.errors import UserError
from engine.export import precision_check
from engine.export.exporter import export_model
from engine.export.options import OnnxOptions
from engine.inference.model_card import ModelCard
from engine.pipeline.command_line import run_command_line
from engine.pipeline.networks import load_onnx_network
from labtui.cli.commands.recognition import predict_labels

pytestmark = [pytest.mark.integration, pytest.mark.xdist_group("standalone")]


@pytest.fixture(scope="module")
def export_directory(tmp_path_factory, concurrent_baseline):
    directory = tmp_path_factory.mktemp("standalone") / "export"
    options = OnnxOptions(precision="int8", batch_size=2)
    with pytest.MonkeyPatch.context() as monkeypatch:
        # One of the 21 test photos is almost 5 points.
        monkeypatch.setattr(precision_check, "MAX_LOSS_POINTS", 15)
        reader = concurrent_baseline.read_run("baseline")
        export_model(reader, directory, options=options, include_verifier=False)
    return directory


@pytest.fixture(scope="module")
def run_python(tmp_path_factory):
    """A function that runs Python with no package but numpy, Pillow and onnxruntime."""
    directory = tmp_path_factory.mktemp("packages")
    for name in ("numpy", "PIL", "onnxruntime"):
        (directory / name).symlink_to(Path(importlib.util.find_spec(name).origin).parent)

    def run(*arguments, package_directory=directory):
        return subprocess.run(
            [sys.executable, "-S", *arguments],
            cwd=directory,
            env={"PYTHONPATH": str(package_directory)},
            capture_output=True,
            text=True,
        )

    return run


@pytest.fixture
def export_copy(export_directory, tmp_path):
    return shutil.copytree(export_directory, tmp_path / "export")


def test_script_prints_json_of_labtui_predict(export_directory, face_directory, run_python, capsys):
    photos = [face_directory / "generated-01", export_directory / "README.md"]
    result = run_python(export_directory / "predict.py", "--json", *photos)
    predict_labels(export_directory, photos, as_json=True)
    assert (result.stdout, result.stderr) == (capsys.readouterr().out, "")
    assert [bool(item["nearest"]) for item in json.loads(result.stdout)] == [True] * 20 + [False]


def test_imported_script_gives_outputs_of_reference_sample(export_directory, run_python):
    sample_directory = export_directory / "reference_sample"
    code = (
        "import runpy, sys; model = runpy.run_path(sys.argv[1])['load']();"
        "print(model.predict(sys.argv[2]).score)"
    )
    result = run_python("-c", code, export_directory / "predict.py", sample_directory / "photo.png")
    expected_logits = json.loads((sample_directory / "expected.json").read_text())["logits"]
    assert float(result.stdout) == pytest.approx(max(expected_logits), abs=1e-5)
    crop = np.dstack([Image.open(file) for file in sorted(sample_directory.glob("crop*.png"))])
    network = load_onnx_network((export_directory / "model.onnx").read_bytes())
    ((logits,),) = network(crop.transpose(2, 0, 1)[None])
    np.testing.assert_allclose(logits, expected_logits, atol=1e-5)


def test_report_and_card_describe_exported_file(export_directory, concurrent_baseline):
    report = json.loads((export_directory / "report.json").read_text())
    deployment = report["deployment"]
    assert deployment["model_bytes"] == (export_directory / "model.onnx").stat().st_size
    assert deployment["latency_ms"] == report["exported_model"]["latency_ms"]
    assert deployment["score"]["fp32_accuracy"] == pytest.approx(report["best"]["test_accuracy"])
    card = ModelCard.from_export(export_directory)
    assert (card.precision, card.batch_size) == ("int8", 2)
    run_threshold = concurrent_baseline.read_run("baseline").state.tree.best.best_epoch.threshold
    assert card.threshold != run_threshold
    nodes = onnx.load(export_directory / "model.onnx").graph.node
    assert "QuantizeLinear" in {node.op_type for node in nodes}


def test_file_that_loses_accuracy_is_refused(concurrent_baseline, tmp_path, monkeypatch):
    def introduce_nan_logits(content):
        model = onnx.load_from_string(content)
        next(node for node in model.graph.node if "logits" in node.output).op_type = "Sqrt"
        return model.SerializeToString()

    monkeypatch.setattr(precision_check, "convert_to_float16", introduce_nan_logits)
    reader = concurrent_baseline.read_run("baseline")
    expected_text = (
        rf"0.00 % on 21 test photos, against {reader.state.tree.best.test_result.accuracy:.2f} %"
    )
    with pytest.raises(UserError, match=expected_text):
        export_model(reader, tmp_path / "refused", options=OnnxOptions(precision="fp16"))
    assert not (tmp_path / "refused").exists()


@pytest.mark.parametrize("name", ["model.onnx", "model.json", "gallery.json"])
def test_damaged_or_missing_file_is_named(export_copy, capsys, name):
    file = export_copy / name
    for damage_file in (lambda: file.write_bytes(file.read_bytes()[:-9]), file.unlink):
        damage_file()
        assert run_command_line(export_copy, [str(export_copy / "reference_sample")]) == 2
        assert name in capsys.readouterr().err


def test_missing_module_or_requirement_is_named(export_copy, run_python, tmp_path):
    result = run_python(export_copy / "predict.py", "photo.png", package_directory=tmp_path)
    assert result.returncode == 2
    assert "numpy" in result.stderr and "requirements.txt" in result.stderr
    (export_copy / "labtui_pipeline/card.py").unlink()
    assert "card.py is missing" in run_python(export_copy / "predict.py", "photo.png").stderr


def test_export_imports_no_torch_and_command_line_no_numpy():
    code = (
        "import sys, labtui.cli.app; labtui.cli.app.create_app();"
        "assert 'numpy' not in sys.modules;"
        "import engine.export.export_files, engine.inference.predictor, engine.data.contact_sheet;"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from engine.data.onnx_interpreter import TorchNetwork
from engine.data.verifier_files import fetch_verifier
from engine.pipeline.networks import load_onnx_network
from engine.training.jobs import VERIFIER_FILE
from engine.training.objectives.blends import blend_images
from tests.engine.training.jobs import (
    SHALLOW_MOBILENET,
    create_job,
    train_weights_alone,
    train_with_halts,
)


@given(image_count=st.integers(2, 5), blend_count=st.integers(1, 3))
def test_each_blend_lies_between_its_two_images(image_count, blend_count):
    torch.manual_seed(image_count)
    images = 255 * torch.rand(image_count, 4, 8, 8)
    originals, *groups = blend_images(images, blend_count).split(image_count)
    assert torch.equal(originals, images)
    assert len(groups) == blend_count
    for shift, blends in enumerate(groups, 1):
        others = images.roll(shift, 0)
        assert ((blends - images) * (blends - others) <= 1e-2).all()
    assert not torch.allclose(groups[0], images)


@pytest.mark.integration
def test_verifier_gives_same_templates_in_torch_and_onnxruntime(portrait):
    content = fetch_verifier(True)
    chips = np.asarray(portrait.resize((150, 150)), np.float32).transpose(2, 0, 1)[None].copy()
    (templates,) = TorchNetwork(content, torch.device("cpu")).run_batch(torch.from_numpy(chips))
    np.testing.assert_allclose(templates, load_onnx_network(content)(chips)[0], atol=1e-5)


@pytest.mark.integration
def test_halted_training_with_blends_ends_with_same_weights(workspace, job_context):
    assignments = "model.head=cosface", "train.blends=1", "train.epochs=1", SHALLOW_MOBILENET
    job = create_job(workspace, *assignments)
    assert VERIFIER_FILE in job.input_files
    (job_context.run_path / VERIFIER_FILE).write_bytes(fetch_verifier(True))
    result = train_with_halts(job, job_context, batches_per_attempt=3)
    assert job_context.read_file(result.file) == train_weights_alone(job, job_context)

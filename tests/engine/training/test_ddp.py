import subprocess
import sys
from pathlib import Path

import pytest
import torch

from engine.models.weight_files import load_tensors
from tests.engine.training import ddp_ranks

REPOSITORY_ROOT = Path(__file__).parents[3]
WORLD_SIZES = 2, 4


@pytest.mark.integration
def test_uneven_ranks_with_micro_batches_equal_one_process(job_context, tmp_path):
    dataset_file = tmp_path / "dataset.json"
    dataset_file.write_bytes(job_context.dataset.to_bytes())
    arguments = job_context.store.path, dataset_file, tmp_path, *WORLD_SIZES
    command = [sys.executable, "-m", ddp_ranks.__name__, *map(str, arguments)]
    subprocess.run(command, cwd=REPOSITORY_ROOT, check=True)

    expected = ddp_ranks.compute_results(job_context, micro_batch_count=1)
    files = list(tmp_path.glob("*-of-*"))
    assert len(files) == sum(WORLD_SIZES)
    for file in files:
        actual = load_tensors(file.read_bytes(), file.name)
        for key in ("classification loss", "evaluation", "cosface statistics"):
            torch.testing.assert_close(actual[key], expected[key], rtol=1e-4, atol=1e-5)
        for key in (
            "classification gradient",
            "contrastive loss",
            "contrastive gradient",
            "cosface gradient",
        ):
            error = (actual[key] - expected[key]).norm()
            assert error < 1e-3 * expected[key].norm(), f"{key} on rank {file.name}"

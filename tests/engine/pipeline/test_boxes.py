import numpy as np
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.pipeline.boxes import suppress_overlaps


@settings(max_examples=15)
@given(st.integers(0, 400), st.integers(0, 1000))
def test_suppression_equals_that_of_torchvision(box_count, seed):
    generator = np.random.default_rng(seed)
    corners, sizes = generator.uniform(1, 40, (2, box_count, 2))
    boxes = np.hstack([corners, corners + sizes])
    scores = generator.random(box_count)
    expected = torchvision.ops.nms(torch.from_numpy(boxes), torch.from_numpy(scores), 0.5)
    assert suppress_overlaps(boxes, scores, 0.5).tolist() == expected.tolist()

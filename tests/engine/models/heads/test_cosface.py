import pytest
import torch
from torch.nn import functional

from engine.models.factory import create_network
from engine.models.heads.cosface import MARGIN
from engine.models.heads.costs import COSFACE_SCALE as SCALE
from engine.models.spec import ModelSpec
from engine.settings.loading import load_settings


def test_logits_are_scaled_cosines_and_the_loss_has_a_margin():
    spec = ModelSpec(input="rgb", width=0.25, size=32, classes=3, head="cosface")
    network = create_network(spec)
    logits, embeddings = network.compute_logits_and_embeddings(255 * torch.rand(4, 3, 32, 32))
    cosines = functional.cosine_similarity(embeddings[:, None], network.classifier.weight, dim=2)
    torch.testing.assert_close(logits, SCALE * cosines)
    labels = torch.tensor([0, 1, 2, 0])
    margins = MARGIN * functional.one_hot(labels)
    expected = functional.cross_entropy(SCALE * (cosines - margins), labels, reduction="sum")
    torch.testing.assert_close(network.compute_loss(logits, labels, 0.1), expected)


@pytest.mark.parametrize(
    ("assignments", "preset", "expected"),
    [
        ([], None, "cosface"),
        ([], "paper", "classifier"),
        (["model.head=cosface"], "paper", "cosface"),
        (["data.detect=none"], None, "cosface"),
        (["data.detect=none", "data.depth=none"], None, "classifier"),
        (["data.detect=none", "data.depth=none", "data.faces=true"], None, "cosface"),
    ],
)
def test_default_head_depends_on_the_images(tmp_path, assignments, preset, expected):
    (tmp_path / "settings.toml").touch()
    settings = load_settings(tmp_path / "settings.toml", assignments, preset)
    assert ModelSpec.from_settings(settings, 2).head == expected

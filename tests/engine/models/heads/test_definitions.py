import typing
from pathlib import Path

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from engine.common.errors import UserError
from engine.models.factory import NETWORK_CLASSES, create_network
from engine.models.heads.costs import CROP_FRACTIONS, GLIMPSE_SIZE
from engine.models.heads.definitions import HEADS, get_unlabelled_path
from engine.settings.schema import DataSettings, HeadName, ModelSettings, Settings
from engine.training.objectives.factory import OBJECTIVE_FACTORIES
from tests.engine.models.builders import create_fixation_spec, create_images, shrink_transformer

HEAD_NAMES = typing.get_args(HeadName)


@pytest.fixture
def network(request, monkeypatch):
    """A small network with the head `request.param`, which reads fixations if it can."""
    shrink_transformer(monkeypatch)
    monkeypatch.setattr("engine.models.heads.costs.TRANSFORMER_LAYER_COUNT", 2)
    view = HEADS[request.param].required_view or "fixations"
    fields = {"backbone": "mobilenet_v2", "input": "rgb+d", "width": 0.1, "fixations": 3}
    changes = "4n1", "7n1", "11n1", "14n1"
    return create_network(create_fixation_spec(request.param, view=view, changes=changes, **fields))


def count_resize_mult_adds(spec):
    """Return the cost of resizing the crops, which a spec does not count."""
    if spec.view == "whole":
        return 0
    crop_sizes = [round(fraction * spec.size) for fraction in CROP_FRACTIONS]
    channel_cost = sum(GLIMPSE_SIZE * size * (size + GLIMPSE_SIZE) for size in crop_sizes)
    return spec.fixation_count * spec.channel_count * channel_cost


@pytest.mark.parametrize(
    "registry",
    [HEADS, NETWORK_CLASSES, OBJECTIVE_FACTORIES],
    ids=["definitions", "networks", "objectives"],
)
def test_registry_has_every_head(registry):
    assert registry.keys() == set(HEAD_NAMES)


@pytest.mark.parametrize("network", HEAD_NAMES, indirect=True)
def test_computed_costs_equal_measured_network_costs(network):
    spec = network.spec
    # Without gradients, attention would take a fused path that the counter cannot see.
    network.requires_grad_().eval()
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        network(create_images(spec, 1))
    assert counter.get_total_flops() == 2 * (spec.mult_add_count + count_resize_mult_adds(spec))
    assert sum(parameter.numel() for parameter in network.parameters()) == spec.parameter_count


@pytest.mark.parametrize("network", HEAD_NAMES, indirect=True)
def test_freezes_backbone_matches_network(network):
    is_trainable = not network.spec.head_definition.freezes_backbone
    assert {parameter.requires_grad for parameter in network.blocks.parameters()} == {is_trainable}
    assert network.train().blocks.training == is_trainable


@pytest.mark.parametrize("network", HEAD_NAMES, indirect=True)
def test_evaluation_fixations_start_at_image_centre(network):
    coordinates = network.eval().select_fixations(create_images(network.spec, 2))
    assert coordinates.shape == (2, network.spec.fixation_count, 2)
    assert torch.all(coordinates[:, 0] == 0.5)


@pytest.mark.parametrize("head_name", HEAD_NAMES)
@pytest.mark.parametrize(("is_search", "teacher"), [(True, None), (False, Path("teacher"))])
def test_only_plain_classifiers_accept_search_or_teacher(head_name, is_search, teacher):
    head = HEADS[head_name]
    head.validate_settings(ModelSettings(), is_search=False)
    model_settings = ModelSettings(teacher=teacher)
    if head_name in ("classifier", "cosface"):
        assert head.validate_settings(model_settings, is_search=is_search) is None
    else:
        with pytest.raises(UserError, match=f'model.head = "{head_name}"'):
            head.validate_settings(model_settings, is_search=is_search)


def test_only_head_that_extends_pretrained_head_requires_its_labels():
    HEADS["transformer"].validate_pretrained_labels(["a", "b"], ["a", "c"])
    HEADS["saccades"].validate_pretrained_labels(["a", "b"], ["a", "b"])
    with pytest.raises(UserError, match=r"model\.pretrained"):
        HEADS["saccades"].validate_pretrained_labels(["a", "b"], ["a", "c"])


@pytest.mark.parametrize(
    ("head", "unlabelled", "expected_path"),
    [
        ("classifier", "more", None),
        ("contrastive", "more", Path("more")),
        ("contrastive", None, Path("labelled")),
    ],
)
def test_unlabelled_path_defaults_to_data_path_for_contrastive_head(
    head, unlabelled, expected_path
):
    data = DataSettings(path="labelled", unlabelled=unlabelled)
    assert get_unlabelled_path(Settings(data=data, model=ModelSettings(head=head))) == expected_path


@pytest.mark.parametrize(
    ("head_name", "include_embeddings", "expected"),
    [
        ("classifier", False, ["logits"]),
        ("classifier", True, ["logits", "embeddings"]),
        ("contrastive", False, ["embeddings"]),
        ("contrastive", True, ["embeddings"]),
    ],
)
def test_output_names_depend_on_head_and_option(head_name, include_embeddings, expected):
    assert HEADS[head_name].select_output_names(include_embeddings) == expected


def test_summary_names_view():
    assert HEADS["classifier"].format_summary("whole", 5) is None
    assert "whole photo" in HEADS["linear"].format_summary("whole", 5)
    assert "5 fixations" in HEADS["linear"].format_summary("fixations", 5)

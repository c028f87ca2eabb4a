import pytest
import safetensors.torch
import torch

from engine.common.errors import UserError
from engine.models.export_reader import (
    TRAINING_HASHES_FILE_NAME,
    WEIGHTS_FILE,
    ExportCard,
)
from engine.models.factory import create_network
from engine.models.heads.definitions import HEADS
from engine.models.network import Network
from engine.models.pretrained import load_pretrained_weights, validate_pretrained_head
from engine.models.weight_files import dump_tensors, load_tensors
from engine.pipeline.card import CARD_FILE
from tests.engine.models.builders import (
    create_fixation_spec,
    create_spec,
    load_pretrained_network,
    shrink_transformer,
)


@pytest.fixture(scope="module")
def weights_file(tmp_path_factory):
    """A plain safetensors file of a network with a replica of block 5."""
    file = tmp_path_factory.mktemp("weights") / WEIGHTS_FILE
    safetensors.torch.save_file(Network(create_spec(replicas=(5,))).state_dict(), file)
    return file


@pytest.fixture
def write_export(tmp_path, monkeypatch):
    shrink_transformer(monkeypatch)

    def write_files(spec):
        card = ExportCard(
            spec=spec, labels=[], preprocessing={}, test_accuracy=None, data_fingerprint=""
        )
        (tmp_path / CARD_FILE).write_bytes(card.to_bytes())
        (tmp_path / WEIGHTS_FILE).write_bytes(dump_tensors(create_network(spec).state_dict()))
        (tmp_path / TRAINING_HASHES_FILE_NAME).write_bytes(dump_tensors({}))
        return tmp_path

    return write_files


def load_keys(pretrained, spec):
    return load_tensors(load_pretrained_weights(pretrained, spec).weights, "").keys()


def list_block_keys(spec):
    with torch.device("meta"):
        return {key for key in Network(spec).state_dict() if key.startswith("blocks.")}


def test_weights_file_gives_blocks_for_any_class_count(weights_file):
    spec = create_spec(replicas=(5,), classes=9)
    assert load_keys(weights_file.parent, spec) == list_block_keys(spec)


@pytest.mark.parametrize(
    ("overrides", "expected_text"),
    [
        ({"width": 0.5}, "width 0.5"),
        ({"backbone": "mobilenet_v1"}, "mobilenet_v1"),
        ({}, "add 5 to model.replicas"),
        ({"replicas": (5,), "replica": "tied"}, "search.replica"),
    ],
)
def test_architecture_mismatch_raises_user_error(weights_file, overrides, expected_text):
    with pytest.raises(UserError, match=expected_text):
        load_pretrained_weights(weights_file, create_spec(**overrides))


def test_unparsable_block_name_raises_user_error(tmp_path):
    file = tmp_path / "other.safetensors"
    safetensors.torch.save_file({"blocks.attention.weight": torch.zeros(1)}, file)
    with pytest.raises(UserError, match=file.name):
        load_pretrained_weights(file, create_spec())


def test_pickle_file_raises_user_error(tmp_path):
    file = tmp_path / WEIGHTS_FILE
    torch.save({}, file)
    with pytest.raises(UserError, match="as safetensors"):
        load_pretrained_weights(file, create_spec())


@pytest.mark.usefixtures("real_data_directory")
@pytest.mark.parametrize(
    "backbone", ["mobilenet_v2", "mobilenet_v3_small", "mobilenet_v3_large", "resnet18"]
)
def test_imagenet_weights_cover_every_block(backbone):
    spec = create_spec(backbone=backbone, input="rgb", width=1)
    assert load_keys(True, spec) == list_block_keys(spec)


def test_whole_image_stem_weights_are_assigned_to_widest_crop(tmp_path):
    fields = {"backbone": "resnet18", "input": "rgb+d", "width": 0.125}
    whole_image_network = Network(create_spec(size=30, **fields)).eval()
    file = tmp_path / "whole.safetensors"
    safetensors.torch.save_file(whole_image_network.state_dict(), file)
    probe = load_pretrained_network(file, create_fixation_spec("linear", **fields)).eval()
    glimpses = 255 * torch.rand(2, 16, 30, 30)
    expected = whole_image_network.apply_backbone(glimpses[:, ::4])
    torch.testing.assert_close(probe.apply_backbone(glimpses), expected)


@pytest.mark.parametrize("head", ["transformer", "saccades"])
def test_only_saccade_head_keeps_exported_classifier(write_export, head):
    keys = load_keys(write_export(create_fixation_spec("saccades")), create_fixation_spec(head))
    assert ("classifier.weight" in keys) == (head == "saccades")
    assert not any(key.startswith("policy.") for key in keys)


@pytest.mark.parametrize("exported_head", ["transformer", "saccades"])
def test_saccade_head_accepts_transformer_export(write_export, exported_head):
    directory = write_export(create_fixation_spec(exported_head))
    assert validate_pretrained_head(directory, HEADS["saccades"]) is None


def test_saccade_head_rejects_other_pretrained_weights(write_export):
    directory = write_export(create_fixation_spec("linear"))
    for pretrained in (False, True, directory):
        with pytest.raises(UserError, match='"transformer"'):
            validate_pretrained_head(pretrained, HEADS["saccades"])


def test_saccade_head_names_file_missing_from_export(weights_file):
    with pytest.raises(UserError, match=CARD_FILE):
        validate_pretrained_head(weights_file.parent, HEADS["saccades"])

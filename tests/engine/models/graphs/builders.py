"""Creates small networks with random weights, for the tests of ONNX graphs."""

import torch

from engine.models.factory import create_network
from engine.models.heads.definitions import HEADS
from engine.models.spec import ModelSpec


def create_spec(head="classifier", **fields):
    defaults = {"backbone": "small_cnn", "input": "rgb+d", "width": 0.25, "size": 64, "classes": 4}
    view = HEADS[head].required_view or "fixations"
    return ModelSpec(**defaults | {"head": head, "view": view, "fixations": 3} | fields)


def create_images(spec, image_count):
    """Return smooth images, which differ from each other even after pooling."""
    generator = torch.Generator().manual_seed(0)
    thumbnails = 255 * torch.rand(image_count, spec.channel_count, 4, 4, generator=generator)
    return torch.nn.functional.interpolate(thumbnails, spec.size, mode="bilinear")


@torch.no_grad()
def create_random_network(spec):
    """Return a network in which no bias, scale or running statistic has its initial value."""
    torch.manual_seed(0)
    network = create_network(spec).eval()
    for parameter in network.parameters():
        if parameter.ndim == 1:
            parameter += 0.2 * torch.randn_like(parameter)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
            module.momentum = 0.9
            module.train()
    network(create_images(spec, 8))
    return network.eval()


def get_weights(network):
    return {key: tensor.numpy() for key, tensor in network.state_dict().items()}

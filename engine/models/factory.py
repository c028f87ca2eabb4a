"""Creates the network for a spec, from the registry of each head's network class."""

from engine.common.errors import UserError
from engine.models.heads import networks
from engine.models.heads.cosface import CosFaceNetwork
from engine.models.network import Network
from engine.models.spec import ModelSpec
from engine.models.weight_files import load_tensors
from engine.settings.schema import HeadName

NETWORK_CLASSES: dict[HeadName, type[Network]] = {
    "classifier": Network,
    "cosface": CosFaceNetwork,
    "contrastive": networks.ProjectionNetwork,
    "linear": networks.LinearProbe,
    "transformer": networks.FixationTransformer,
    "saccades": networks.SaccadeNetwork,
}


def create_network(spec: ModelSpec) -> Network:
    """Return a randomly initialised network, with the parameters frozen that its head freezes."""
    network = NETWORK_CLASSES[spec.head](spec)
    for name, parameter in network.named_parameters():
        parameter.requires_grad_(network.get_lr_multiplier(name) > 0)
    return network


def load_network(spec: ModelSpec, content: bytes, file_name: str) -> Network:
    """Return a network with the weights in `content`. Raise `UserError` if they do not match."""
    network = create_network(spec)
    try:
        network.load_state_dict(load_tensors(content, file_name))
    except RuntimeError:
        raise UserError(
            f"The weights in {file_name} do not match the architecture {spec.config}."
        ) from None
    return network

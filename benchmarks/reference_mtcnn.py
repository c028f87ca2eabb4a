"""facenet-pytorch's own MTCNN, which is the baseline and the reference for labtui's cascade."""

import torch
from facenet_pytorch import MTCNN, ONet, PNet, RNet

from engine.data.mtcnn_onnx import read_weights


class ReferenceMtcnn(MTCNN):
    """Provides `detect` with MTCNN's defaults. The base constructor fails on torch 2.16."""

    def __init__(self, min_face_size: int = 20) -> None:
        torch.nn.Module.__init__(self)
        self.min_face_size = min_face_size
        self.thresholds = [0.6, 0.7, 0.7]
        self.factor = 0.709
        self.select_largest = False
        self.device = torch.device("cpu")
        for name, network_class in (("pnet", PNet), ("rnet", RNet), ("onet", ONet)):
            network = network_class(pretrained=False)
            weights = read_weights(name)
            network.load_state_dict({key: torch.tensor(weights[key]) for key in weights})
            self.add_module(name, network)

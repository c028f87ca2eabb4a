"""The names of the ONNX files of the detector and the depth models."""

PNET_FILE = "mtcnn_pnet.onnx"
RNET_FILE = "mtcnn_rnet.onnx"
ONET_FILE = "mtcnn_onet.onnx"
FACEMESH_FILE = "facemesh.onnx"
PRNET_FILE = "prnet.onnx"

DETECTOR_FILES = (PNET_FILE, RNET_FILE, ONET_FILE)
DEPTH_FILES = {"facemesh": FACEMESH_FILE, "prnet": PRNET_FILE}
PIPELINE_FILES = (*DETECTOR_FILES, *DEPTH_FILES.values())

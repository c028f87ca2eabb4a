"""Writes a trained network as an ONNX graph, from its spec and weights, without torch.

Importing torch and running its exporters would take several times as long as a whole export.
"""

"""Fetches the depth models, and converts them to ONNX."""

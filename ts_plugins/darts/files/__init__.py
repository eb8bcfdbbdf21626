"""Saved models, their formats, and ONNX."""

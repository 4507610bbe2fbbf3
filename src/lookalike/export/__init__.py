"""Putting an encoder to work: its embeddings, its ONNX file, and running that without torch."""

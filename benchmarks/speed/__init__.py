"""Time and memory, beside PyTorch and ONNX Runtime."""

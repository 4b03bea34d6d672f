"""A classifier as one ONNX file, and the engine that runs it without JAX."""

import os

# ONNX Runtime would report its use to Microsoft. It reads this once, when it starts.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

"""The one training loop, with its checkpoints and metrics. It knows no method."""

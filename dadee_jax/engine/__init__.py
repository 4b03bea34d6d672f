"""Runs the models in JAX: devices, the early-exit loop, full passes and saved weights."""

"""Files or TFDS to examples, splits and token batches. Nothing here imports JAX."""

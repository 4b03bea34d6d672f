"""One pass of the encoder for a loss, with each text's token states if the loss reads them."""

import jax.numpy as jnp
from jax import Array

from dadee_jax.data.packing import Packed
from dadee_jax.models.classifier import Classifier, Params
from dadee_jax.models.pooling import by_text, first_tokens, mean_tokens


def encode(
    classifier: Classifier, encoder: Params, texts: Packed, key: Array, reads_tokens: bool
) -> tuple[Array, dict[str, Array]]:
    """Features [layers, texts, size], and the fields of `Outputs` that hold token states.

    `texts` are source texts, then as many target texts.
    """
    if not reads_tokens:
        return classifier.features(encoder, texts, key), {}
    by_layer = classifier.states(encoder, texts, key)
    pool = first_tokens if classifier.pooling == "first" else mean_tokens
    features = jnp.stack([by_text(pool(hidden, texts), texts) for hidden in by_layer])
    states, mask = unpacked(jnp.stack(by_layer), texts)
    source_states, target_states = jnp.split(states, 2, axis=1)
    source_mask, target_mask = jnp.split(mask, 2)
    return features, {
        "source_states": source_states,
        "target_states": target_states,
        "source_mask": source_mask,
        "target_mask": target_mask,
    }


def unpacked(states: Array, batch: Packed) -> tuple[Array, Array]:
    """Takes [layers, rows, width, size] to a row a text, with its mask [texts, width]."""
    width = batch.ids.shape[1]
    rows, slots = jnp.divmod(batch.slots[:, None], batch.starts.shape[1])  # [texts, 1]
    columns = batch.starts[rows, slots] + jnp.arange(width)  # [texts, width]
    in_row = columns.clip(max=width - 1)
    mask = (columns < width) & (batch.owners[rows, in_row] == slots)
    return jnp.where(mask[..., None], states[:, rows, in_row], 0).astype(jnp.float32), mask

"""Works out what each token adds to a teacher's logits.

A linear head on mean-pooled states is the mean of one logit for each token. Those logits tell the
word network which words carry the answer, so a text gives as many examples as it has tokens.
"""

import dataclasses
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array
from more_itertools import constrained_batches

from dadee_jax.engine.devices import precise_jit
from dadee_jax.training.regression import Views, dense_ridge
from dadee_jax.training.texts import Texts

_TOKENS_A_CALL, _TOKENS_AT_ONCE = 4096, 262_144


@dataclasses.dataclass(frozen=True)
class TokenHeadRecipe:
    penalty: float = 1e-4  # Of the linear copy of the teacher, for each text.
    texts_for_scale: int = 100


def token_logits(
    texts: Texts, logits: np.ndarray, views: Views, most_directions: int, recipe: TokenHeadRecipe
) -> list[np.ndarray]:
    """[tokens, directions] for each text, along the directions in which the classes vary most.

    They come from the tokens' signs, and so are relative to their own text's mean.
    """
    signs = texts.signs()
    head = _token_head(texts, logits, views, recipe)
    sample = np.vstack(signs[:: max(1, len(texts) // recipe.texts_for_scale)])
    of_sample = np.unpackbits(sample, 1, len(head)) @ head
    _, directions = np.linalg.eigh(np.cov(of_sample.T))  # The strongest is the last.
    head = head @ directions[:, -most_directions:] / max(of_sample.std(0).mean(), 1e-12)
    on_device = jnp.asarray(head, jnp.float32)

    def by_text() -> Iterator[np.ndarray]:
        for group in constrained_batches(signs, _TOKENS_AT_ONCE, strict=False):
            rows, ends = np.concatenate(group), np.cumsum([len(x) for x in group])
            rows = np.pad(rows, ((0, -len(rows) % _TOKENS_A_CALL), (0, 0)))
            blocks = rows.reshape(-1, _TOKENS_A_CALL, rows.shape[1])
            found = np.concatenate([_applied(on_device, block) for block in blocks])
            yield from np.split(found, ends)[:-1]

    return [*by_text()]


def _token_head(
    texts: Texts, logits: np.ndarray, views: Views, recipe: TokenHeadRecipe
) -> np.ndarray:
    """[2 * size, classes]: a linear copy of any teacher, for a token's signs."""
    penalty = recipe.penalty * len(texts)
    kernel = dense_ridge(views(texts), logits, np.ones(len(texts), np.float32), penalty).head.kernel
    view_scales = np.repeat(views.layer_weights.sum(1), len(kernel) // 2)
    return np.asarray(kernel * view_scales[:, None])


@precise_jit
def _applied(head: Array, signs: Array) -> Array:
    return jnp.unpackbits(signs, 1, len(head)).astype(jnp.float32) @ head

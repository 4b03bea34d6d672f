"""A classifier whose weights run in JAX."""

import dataclasses
import functools

from dadee_jax.data.tokens import Tokens
from dadee_jax.engine.compile_cache import enable_compile_cache
from dadee_jax.engine.devices import Devices
from dadee_jax.engine.frozen import FrozenEncoder
from dadee_jax.engine.full_pass import frozen_pass, full_pass
from dadee_jax.engine.jax_engine import JaxEngine
from dadee_jax.engine.pure_model import PureModel
from dadee_jax.exits.model import Model
from dadee_jax.exits.outputs import ExitOutputs
from dadee_jax.models.classifier import Classifier, Params
from dadee_jax.models.encoder import Additions
from dadee_jax.models.precision import compute_dtype, rounds_in_training
from dadee_jax.paper.baselines.iatn import InteractiveReadout
from dadee_jax.paper.baselines.udapter import Adapters
from dadee_jax.run_folder.configs import ModelConfig


def build_classifier(
    config: ModelConfig, remat: bool = False, in_training: bool = False
) -> Classifier:
    adapter_width = config.architecture.adapter_width
    return Classifier(
        architecture=config.architecture,
        num_classes=len(config.label_names),
        pooling=config.pooling,
        dtype=compute_dtype(config.dtype),
        remat=remat,
        early_exits=config.early_exits,
        first_exit=config.first_exit,
        label_space=config.label_space,
        additions=Additions(
            after_layer=Adapters(adapter_width) if adapter_width else None,
            readout=InteractiveReadout if config.pooling == "interactive" else None,
        ),
        rounds_products=in_training and rounds_in_training(config.dtype, config.architecture),
    )


@dataclasses.dataclass(frozen=True)
class JaxModel(Model):
    params: Params
    devices: Devices = dataclasses.field(default_factory=Devices.local)
    in_training: bool = False  # If so, a frozen model's `outputs` use the features of training.

    @property
    def dtype(self) -> str:
        return compute_dtype(self.model_config.dtype)

    def engine(self) -> JaxEngine:
        enable_compile_cache()
        config = self.model_config
        return JaxEngine(
            build_classifier(config), self.params, config.max_length, config.has_chunks
        )

    @functools.cached_property
    def inspector(self) -> PureModel:
        enable_compile_cache()
        classifier = build_classifier(self.model_config)
        return PureModel(classifier, self.params, self.text_tokenizer.chunking)

    def outputs(self, tokens: Tokens, max_features: int = 0) -> ExitOutputs:
        enable_compile_cache()
        if self.model_config.frozen:
            return frozen_pass(self.encoder, self.params, tokens, max_features)
        params = self.devices.put_state(self.params)
        classifier = build_classifier(self.model_config)
        return full_pass(classifier, params, tokens, self.devices, max_features)

    @functools.cached_property
    def encoder(self) -> FrozenEncoder:
        classifier = build_classifier(self.model_config, in_training=self.in_training)
        return FrozenEncoder(classifier, self.params["encoder"], self.devices)

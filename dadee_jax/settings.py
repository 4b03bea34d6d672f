"""Every config key with its type, limits and default. docs/reference.md explains them."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

from dadee_jax.base.errors import InputError
from dadee_jax.base.schema import (
    Count,
    NonNegative,
    Positive,
    Probability,
    Rate,
    Seed,
    Share,
    Speedup,
    Whole,
    build,
)

DEFAULT_DATA_DIR = "~/.cache/dadee_jax/data"

Format = Literal["csv", "tsv", "jsonl", "json", "parquet", "xlsx", "text", "review", "fasttext"]
RateShape = Literal["constant", "decay", "warmup_decay"]


class _Pinned:
    name: str
    revision: str | None

    @property
    def reference(self) -> str:
        """The name, with any revision after an @."""
        return f"{self.name}@{self.revision}" if self.revision else self.name


@dataclasses.dataclass(frozen=True)
class ModelSettings(_Pinned):
    name: str = "google-bert/bert-base-uncased"
    max_length: Count = 128
    pooling: Literal["first", "mean", "auto"] = "first"
    truncation: Literal["head", "head_tail", "chunks", "auto"] = "head"
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    remat: bool = False
    prefix: str | None = ""  # None is the backbone's own.
    revision: str | None = None
    tree: Any = None  # The domains, as nested lists and groups. None finds their tree.
    dropout: Rate | None = None  # None is the backbone's own.
    tuning_steps: Whole = 0  # On the source's labels, before `probe` freezes the encoder.


@dataclasses.dataclass(frozen=True)
class Reading:
    """How to read a file. None means: work it out."""

    text_column: str | None = None
    text_pair_column: str | None = None
    label_column: str | None = None
    format: Format | None = None
    encoding: str | None = None
    sheet: str | None = None
    delimiter: str | None = None
    domain_column: str | None = None
    label_separator: str | None = None  # If set, a text can have several labels.


@dataclasses.dataclass(frozen=True)
class SourceSettings(Reading):
    path: str = ""
    run: str | None = None
    validation_share: Share = 0.2
    max_examples: Count | None = None
    max_validation_examples: Count = 10_000


@dataclasses.dataclass(frozen=True)
class TargetSettings(Reading):
    path: str = ""
    test_path: str | None = None
    test_share: Share = 0.2
    max_examples: Count | None = None
    max_test_examples: Count = 10_000
    test_seed: Seed | None = None  # None is the run's seed.
    labelled_path: str | None = None
    class_shares: Any = None  # "spam=0.3,ham=0.7", or a mapping.
    none_label: str | None = None  # The answer for a text of no class.


@dataclasses.dataclass(frozen=True)
class TeacherSettings:
    descriptions: Any = None  # A file, or a mapping from each class to a sentence.
    weak_labels: tuple[str, ...] | None = None
    voter_columns: tuple[str, ...] | None = None  # The weak labels' columns to learn from.
    abstain: tuple[str, ...] | None = None  # The values that mean no answer. None asks if in doubt.
    model: str = "auto"  # The NLI model that reads the descriptions.
    max_examples: Count = 800

    @property
    def has_advice(self) -> bool:
        return self.descriptions is not None or bool(self.weak_labels)


@dataclasses.dataclass(frozen=True)
class StepSettings:
    epochs: Whole = 3
    max_steps: Whole | None = None
    batch_size: Count = 16
    learning_rate: Positive = 1e-5
    micro_batches: Count = 1

    def steps_per_epoch(self, examples: int) -> int:
        return -(-examples // self.batch_size)

    def total_steps(self, examples: int) -> int:
        steps = self.epochs * self.steps_per_epoch(examples)
        return steps if self.max_steps is None else min(steps, self.max_steps)


@dataclasses.dataclass(frozen=True)
class TrainSettings(StepSettings):
    epochs: Count = 3
    max_steps: Count | None = None
    exit_learning_rate: Positive | None = None
    patience: Count = 2
    select_by: Literal["accuracy", "macro_f1"] = "accuracy"
    class_weights: Literal["none", "balanced"] = "none"
    # The keys from here on hold in every stage, adaptation too.
    schedule: RateShape = "constant"
    warmup_share: Rate | None = None  # None is a tenth under "warmup_decay", and else 0.
    weight_decay: NonNegative = 0.0
    gradient_clip: Positive | None = None


@dataclasses.dataclass(frozen=True)
class AdaptSettings(StepSettings):
    epochs: Whole = 5
    feature_cache_mb: Whole = 2048
    guard: bool | None = None

    @property
    def is_on(self) -> bool:
        return self.epochs > 0 and self.max_steps != 0


@dataclasses.dataclass(frozen=True)
class ExitSettings:
    thresholds: tuple[Probability, ...] = (0.8, 0.85, 0.9, 0.95, 1.0)
    tolerance: Share | None = None
    speedup: Speedup | None = None
    saving_kept: Probability | None = None
    calibration_share: Share = 0.2
    max_calibration_examples: Count = 4000
    per_layer: bool = False
    rule: str | None = None  # The name of the score that meets the threshold. None is confidence.

    @property
    def calibrates(self) -> bool:
        return self.tolerance is not None or self.speedup is not None


@dataclasses.dataclass(frozen=True)
class CheckpointSettings:
    every_seconds: NonNegative = 300.0
    keep_optimizer_state: bool = False


@dataclasses.dataclass(frozen=True)
class LogSettings:
    every_steps: Count = 10
    tensorboard: bool = False
    profile_steps: Whole = 0


@dataclasses.dataclass(frozen=True)
class ShardingSettings:
    parameters: bool = False


@dataclasses.dataclass(frozen=True)
class Settings:
    seed: Seed = 0
    method: str = "dadee"
    data_dir: str = DEFAULT_DATA_DIR
    model: ModelSettings = ModelSettings()
    source: SourceSettings = SourceSettings()
    target: TargetSettings = TargetSettings()
    teacher: TeacherSettings = TeacherSettings()
    train: TrainSettings = TrainSettings()
    adapt: AdaptSettings = AdaptSettings()
    exit: ExitSettings = ExitSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    log: LogSettings = LogSettings()
    sharding: ShardingSettings = ShardingSettings()
    method_options: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def domain_column(self) -> str | None:
        """Set if the run serves many domains. The target's is likelier in the files to come."""
        return self.target.domain_column or self.source.domain_column or None

    @property
    def label_separator(self) -> str | None:
        """That of the target's files, which is the source's unless they have their own."""
        return self.target.label_separator or self.source.label_separator or None


@dataclasses.dataclass(frozen=True)
class DecoderSettings(_Pinned):
    name: str = "openai-community/gpt2"
    max_length: Count = 800
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    remat: bool = False
    revision: str | None = None
    dropout: Rate | None = None  # None is the backbone's own.


@dataclasses.dataclass(frozen=True)
class CorpusSettings:
    path: str = ""
    group_by: Literal["file", "site"] | None = None
    domains: tuple[str, ...] | None = None
    unseen: tuple[str, ...] | None = None
    max_sites: Count = 30
    text_column: str | None = None
    format: Format | None = None
    encoding: str | None = None
    held_out_share: Share = 0.1
    max_validation_blocks: Count = 100
    max_test_blocks: Count = 1000


@dataclasses.dataclass(frozen=True)
class TreeSettings:
    tree: Any = None
    adapter_width: Count = 64
    clustering_blocks: Count = 1000
    pca_dimensions: Count = 100
    baselines: bool = True
    search_blocks: Whole = 16
    max_paired_leaves: Whole = 8


@dataclasses.dataclass(frozen=True)
class AdapterSettings(StepSettings):
    epochs: Count = 20
    max_steps: Count | None = None
    learning_rate: Positive = 1e-3
    schedule: RateShape = "decay"
    warmup_share: Rate | None = None  # None is a tenth under "warmup_decay", and else 0.
    weight_decay: NonNegative = 0.0
    gradient_clip: Positive | None = None


@dataclasses.dataclass(frozen=True)
class HierarchySettings:
    seed: Seed = 0
    data_dir: str = DEFAULT_DATA_DIR
    model: DecoderSettings = DecoderSettings()
    corpus: CorpusSettings = CorpusSettings()
    hierarchy: TreeSettings = TreeSettings()
    train: AdapterSettings = AdapterSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    log: LogSettings = LogSettings()
    sharding: ShardingSettings = ShardingSettings()


def is_hierarchy(config: Any) -> bool:
    return "corpus" in config and "source" not in config


def validate_hierarchy(config: Any) -> HierarchySettings:
    settings = build(HierarchySettings, as_mapping(config))
    if not settings.corpus.path:
        raise InputError("corpus.path is not set: give a folder with a file for each domain.")
    _check_micro_batches("train", settings.train)
    return settings


def as_mapping(config: Any) -> Mapping[str, Any]:
    values = config.to_dict() if hasattr(config, "to_dict") else config
    if not isinstance(values, Mapping):
        raise InputError(f"The config must be a group of keys, not {values!r}.")
    return values


def validate(config: Any) -> Settings:
    """A ConfigDict or a nested dict, checked and frozen."""
    settings = build(Settings, as_mapping(config))
    if not settings.source.path and not settings.teacher.has_advice:
        raise InputError(
            "source.path is not set: give the labelled texts to learn from, or else "
            "teacher.descriptions or teacher.weak_labels."
        )
    if settings.exit.tolerance is not None and settings.exit.speedup is not None:
        raise InputError("Set exit.tolerance or exit.speedup, not both.")
    _check_micro_batches("train", settings.train)
    _check_micro_batches("adapt", settings.adapt)
    return settings


def _check_micro_batches(name: str, steps: StepSettings) -> None:
    if steps.batch_size % steps.micro_batches:
        raise InputError(
            f"{name}.micro_batches ({steps.micro_batches}) must divide "
            f"{name}.batch_size ({steps.batch_size})."
        )

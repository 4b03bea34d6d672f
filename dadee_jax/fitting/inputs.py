"""Checks that a method can follow its settings, and reads its texts."""

import logging
from collections.abc import Sequence

from dadee_jax.base.errors import InputError
from dadee_jax.data.corpus import Corpus, RunData
from dadee_jax.data.dataset import Dataset
from dadee_jax.data.preparation import read_run_data
from dadee_jax.exits.calibration import texts_to_calibrate
from dadee_jax.fitting.pairings import Pairing
from dadee_jax.fitting.registry import find_method, method_options, model_spec, with_method_defaults
from dadee_jax.settings import Settings

_log = logging.getLogger(__name__)


def read_data(settings: Settings, in_memory: Sequence[Dataset] = ()) -> RunData:
    """The texts, split as the method needs."""
    _check_supported(settings := with_method_defaults(settings))
    needed, takes_steps = texts_to_calibrate(settings.exit), not model_spec(settings).frozen
    corpus, test = read_run_data(settings, needed, takes_steps, in_memory)
    if corpus.multi_label and not isinstance(find_method(settings.method), Pairing):
        raise InputError(
            f"{settings.method} gives a text one class, and {corpus.source_train.inventory.name} "
            "has several labels for one. Use the method probe, which dadee train runs by default, "
            "or dadee_plus."
        )
    if settings.exit.calibrates:
        _warn_of_calibration(settings, corpus, needed)
    return RunData(corpus, test)


def _check_supported(settings: Settings) -> None:
    """Refuses a setting that the method would ignore."""
    name, target, is_frozen = settings.method, settings.target, model_spec(settings).frozen
    is_pairing = isinstance(find_method(name), Pairing)
    has_linear_teacher = is_pairing and method_options(settings).teacher == "probe"
    learns_from_target = has_linear_teacher and settings.adapt.is_on
    others = "probe and dadee_plus can, with method_options.teacher=probe"
    if settings.model.tree is not None and not settings.domain_column:
        raise InputError("model.tree arranges domains, so it needs a domain column.")
    if settings.domain_column and not is_pairing:
        raise InputError(f"Only probe and dadee_plus can use a domain column, and {name} cannot.")
    if settings.domain_column and settings.source.run:
        raise InputError("A domain column cannot go with source.run.")
    if target.class_shares is not None and not has_linear_teacher:
        raise InputError(f"{name} cannot use target.class_shares. {others}.")
    if target.none_label is not None and not has_linear_teacher:
        raise InputError(f"{name} cannot answer target.none_label (--none-label). {others}.")
    if target.labelled_path and not learns_from_target:
        raise InputError(
            f"{name} cannot learn from target.labelled_path (--labels) here. {others}, when they "
            "adapt. For another method, add those texts to the source."
        )
    if settings.teacher.has_advice and not learns_from_target:
        raise InputError(
            f"{name} cannot learn from descriptions or weak labels here. {others}, when they adapt."
        )
    if not settings.source.path and settings.source.run:
        raise InputError("source.run needs a labelled source.")
    if not settings.source.path and not settings.exit.calibrates:
        raise InputError(
            "Without a source, only exit.tolerance or exit.speedup can set a threshold."
        )
    is_known = target.class_shares is not None or settings.teacher.has_advice
    if not target.path and (not is_frozen or is_known):
        raise InputError("target.path is not set: give the unlabelled texts to adapt to.")
    if settings.exit.per_layer and not settings.exit.calibrates:
        raise InputError("exit.per_layer needs exit.tolerance or exit.speedup to aim at.")
    if settings.model.tuning_steps and not is_frozen:
        raise InputError(f"model.tuning_steps (--tune) is for probe. {name} trains its own way.")
    if settings.model.tuning_steps and not settings.source.path:
        raise InputError("model.tuning_steps (--tune) needs a labelled source.")
    if settings.adapt.guard and is_frozen:
        raise InputError(f"{name} has no checkpoints for adapt.guard to choose among.")


def _warn_of_calibration(settings: Settings, corpus: Corpus, needed: int) -> None:
    held_out = corpus.target_calibration
    if settings.exit.thresholds != Settings.exit.thresholds:
        _log.warning(
            "exit.thresholds will not choose the threshold, since the run calibrates one. "
            "probe always does, and dadee_plus unless method_options.calibrates is false."
        )
    is_few = held_out is None and len(corpus.target_train.rows) < needed
    if is_few and settings.target.path and corpus.has_source and not corpus.domain_names:
        _log.warning(
            "There are too few target texts to calibrate on. The threshold will come "
            "from source texts, and promises nothing on the target."
        )
    if held_out and len(held_out.rows) < needed:
        _log.warning(
            "exit.tolerance=%g needs %d calibration texts and has %d, so no text will leave "
            "early. Add target texts, or raise exit.calibration_share.",
            *(settings.exit.tolerance, needed, len(held_out.rows)),
        )

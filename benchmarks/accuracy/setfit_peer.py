"""SetFit (Tunstall et al., 2022) on the whole source, with as many steps as a CPU can afford."""

import tempfile
from collections.abc import Sequence
from typing import Any

STEPS, TESTED = 50, 1000  # A step is 16 pairs of texts.
_PAIRED = 512  # Its pairs are drawn from so many texts, and its head learns from all.


def setfit_answers(config: Any, texts: Sequence[str], labels: Any, test: Sequence[str]) -> Any:
    """With our model's backbone, prompt and length. `labels` are indices, or rows of 0 and 1."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    strategy = "one-vs-rest" if labels.ndim == 2 else None
    head = {"class_weight": "balanced", "max_iter": 300}
    model = SetFitModel.from_pretrained(
        config.backbone, multi_target_strategy=strategy, head_params=head
    )
    model.model_body.max_seq_length = config.max_length
    known, asked = ([config.prefix + x for x in some] for some in (texts, test))
    with tempfile.TemporaryDirectory() as folder:
        options = {"max_steps": STEPS, "seed": 0, "save_strategy": "no", "report_to": "none"}
        data = Dataset.from_dict({"text": known, "label": labels.tolist()})
        trainer = Trainer(model, TrainingArguments(folder, **options), train_dataset=data)
        trainer.train_embeddings(known[:_PAIRED], labels[:_PAIRED].tolist())
        trainer.train_classifier(known, labels.tolist())
    return model.predict(asked, as_numpy=True, use_labels=False)

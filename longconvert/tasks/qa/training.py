"""Training a QA model."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import datasets
from torch import Tensor
from transformers import PreTrainedModel, TrainingArguments

from ...conversion.defaults import head_of
from ...families.family import Kind
from ...families.table import family_of, is_converted
from ..answers.data import QAData
from ..answers.outcomes import outcome_of
from ..core.caching import cached_features
from ..core.recipe import Prepared, Recipe, load_to_train, require_head_class
from ..core.sampling import sample_indices
from ..core.task import Task
from .answering import decode, query_of, remember_separator
from .features import POSITION_COLUMNS, QACollator, qa_features
from .metrics import qa_metrics
from .predicting import QAPredictor

logger = logging.getLogger("longconvert")

# Rereading is tried on the held-out questions whose documents are long. Too few would decide by chance.
FEWEST_TO_COMPARE = 30
MOST_TO_COMPARE = 150


class QARecipe(Recipe):
    held_out: QAData | None = None

    def defaults(self, given: dict[str, Any]) -> dict[str, Any]:
        require_head_class(self.task)
        return {"label_names": list(POSITION_COLUMNS)}

    def prepare(self, training: QAData, held_out: QAData | None, arguments: TrainingArguments) -> Prepared:
        tokenizer = self.task.tokenizer
        keywords = {"train_dataset": self._features(training, training=True)}
        if held_out is not None:
            keywords["eval_dataset"] = self._features(held_out, training=False)

        model, new_tensors = load_to_train(self.task, id2label={0: "start", 1: "end"}, label2id={"start": 0, "end": 1})
        if is_converted(model.config.model_type):
            remember_separator(model, tokenizer)
            keywords["data_collator"] = QACollator(tokenizer)
            model.config.longconvert.pop("reread", None)  # Until `finish`, also in a resumed run that takes no step.
            if training.has_unanswerable:
                model.config.longconvert["knows_no_answer"] = True
        else:
            keywords["data_collator"] = FirstOccurrenceCollator(tokenizer)
        if held_out is not None:
            keywords["compute_metrics"] = qa_metrics(held_out, keywords["eval_dataset"], tokenizer, model=model)
        self.held_out = held_out
        return Prepared(model, new_tensors, keywords)

    def _features(self, data: QAData, training: bool) -> datasets.Dataset:
        options = self.task.options
        make = partial(
            qa_features,
            data,
            self.task.tokenizer,
            max_length=self.task.max_length,
            overlap=options.overlap,
            training=training,
            empty_windows=options.empty_windows,
            skim=options.skim,
        )
        features = cached_features(self.task, make, data.questions, data.documents, training)
        left_out = len(data) - len(set(features["question"]))
        if training and left_out:  # Said here too, since features from the cache bring no notes.
            logger.warning(
                "%d of %d questions are not trained on: they fit no window, or lack their answer.", left_out, len(data)
            )
        return features

    def finish(self, model: PreTrainedModel) -> None:
        """Reread from now on if that scores better on the held-out questions. If they cannot tell, do as before."""
        if not is_converted(model.config.model_type):
            return
        passages = self.task.checkpoint.config.longconvert.get("reread", 0)
        if self.held_out is not None and family_of(model.config.model_type).kind is Kind.ENCODER:
            tried = passages or head_of(model.config).reread
            # The model will be used at its full length, whatever it was trained at.
            task = Task(self.task.spec, self.task.checkpoint, replace(self.task.options, max_length=None))
            gains = _gains_from_rereading(QAPredictor(task, task.windowing), model, self.held_out, tried)
            if len(gains) >= FEWEST_TO_COMPARE and sum(gains) != 0:
                passages = tried if sum(gains) > 0 else 0
                change = f"{sum(gains) / len(gains):+.1f} on {len(gains)} held-out questions"
                logger.info("Rereading changes F1 by %s, so it is %s.", change, "on" if passages else "off")
        if passages:
            model.config.longconvert["reread"] = passages


def _gains_from_rereading(predictor: QAPredictor, model: PreTrainedModel, data: QAData, passages: int) -> list[float]:
    """For some questions about long documents, how much F1 each gains from rereading so many passages."""
    answerer = predictor.answerer(model.eval())
    answerer.finder.passages_to_reread = passages
    windower = answerer.windower
    shortest_long_input = answerer.finder.longest_short_input + 1
    if min(windower.max_length, answerer.skimmer.length or windower.max_length) < shortest_long_input:
        return []
    examples = [
        example
        for example in data
        if windower.fits(example["question"]) and len(windower.tokenize(example["context"])) >= shortest_long_input
    ]
    if len(examples) < FEWEST_TO_COMPARE:
        return []
    examples = [examples[index] for index in sample_indices(len(examples), MOST_TO_COMPARE)]

    gains = []
    for example, (query, tokens, logits) in zip(examples, answerer.first_pass(map(query_of, examples)), strict=True):
        one_pass = outcome_of(example, decode(answerer.decoder, query, tokens, logits))
        reread = outcome_of(example, answerer.decide(query, tokens, logits))
        gains.append(reread.total - one_pass.total)
    return gains


class FirstOccurrenceCollator(QACollator):
    """For an unconverted head, which takes one start and one end for each window."""

    def __call__(self, features: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
        batch = super().__call__(features)
        batch.pop("is_impossible", None)
        for name in POSITION_COLUMNS:
            batch[name] = batch[name][:, :1]
        return batch

"""Training a QA model."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import datasets
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase, TrainingArguments

from ...conversion.defaults import head_of
from ...data.records import Source
from ...families.family import Kind
from ...families.table import family_of, is_converted
from ...modeling.answering.finder import saved_facts
from ..answers.data import QAData
from ..answers.outcomes import RANKED_SPANS, outcome_of
from ..answers.reader import QAReader
from ..answers.thresholds import best_threshold, decoding_facts
from ..core.caching import cached_features
from ..core.recipe import Prepared, Recipe, load_to_train, require_head_class
from ..core.sampling import sample_indices
from ..passages.windows import fits
from .answering import decode, query_of, remember_separator
from .features import FLAG_COLUMNS, NO_ANSWER, POSITION_COLUMNS, QACollator, qa_features
from .metrics import qa_metrics
from .predicting import QAPredictor
from .trainer import QATrainer

logger = logging.getLogger("longconvert")

# Rereading is tried on the held-out questions whose documents are long. Too few would decide by chance.
FEWEST_TO_COMPARE = 30
MOST_TO_COMPARE = 150


class QARecipe(Recipe[QAData]):
    trainer_class = QATrainer
    held_out: QAData | None = None

    def defaults(self, given: dict[str, Any]) -> dict[str, Any]:
        require_head_class(self.task)
        return {"label_names": list(POSITION_COLUMNS)}

    def read(self, source: Source, splits: Sequence[str], like: QAData | None = None) -> QAData:
        return QAReader(self.task).read(source, splits, None if like is None else like.answers)

    def prepare(self, training: QAData, held_out: QAData | None, arguments: TrainingArguments) -> Prepared:
        tokenizer = self.task.tokenizer
        keywords = {"train_dataset": self._features(training, training=True)}
        if held_out is not None:
            keywords["eval_dataset"] = self._features(held_out, training=False)

        model, new_tensors = load_to_train(self.task, id2label={0: "start", 1: "end"}, label2id={"start": 0, "end": 1})
        _record_kinds_of_answer(model, training)
        if is_converted(model.config.model_type):
            remember_separator(model, tokenizer)
            keywords["data_collator"] = QACollator(tokenizer)
            model.config.longconvert.pop("reread", None)  # Until `finish`, also in a resumed run that takes no step.
        else:
            keywords["data_collator"] = UnconvertedCollator(tokenizer, training.all_required)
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
        if training:  # Said here, since features from the cache bring no notes.
            _log_counts(data, features)
        return features

    def finish(self, model: PreTrainedModel) -> None:
        """Choose how the model is decoded, on the held-out questions."""
        facts = saved_facts(model.config)
        if facts.get("answers") == "all":
            self._choose_threshold(model)
        elif is_converted(model.config.model_type) and not facts.get("knows_yes_no"):
            self._choose_rereading(model)

    def _predictor(self) -> QAPredictor:
        """The model will be used at its full length, whatever it was trained at."""
        task = self.task.at_full_length(self.task.checkpoint)
        return QAPredictor(task, task.windowing)

    def _choose_threshold(self, model: PreTrainedModel) -> None:
        if self.held_out is None:
            return
        answerer = self._predictor().answerer(model.eval(), RANKED_SPANS)
        examples = [example for example in self.held_out if fits(answerer.windower, example["question"])]
        if not examples:
            return
        outcomes = []
        for example, decoded in zip(examples, answerer.answer_all(map(query_of, examples)), strict=True):
            if decoded.found and not answerer.decoder.allow_no_answer:  # The best span stays at any threshold.
                decoded = replace(decoded, spans=[decoded.best._replace(score=1.0), *decoded.spans[1:]])
            outcomes.append(outcome_of(example, decoded, all_required=True))
        threshold = decoding_facts(model.config)["min_score"] = best_threshold(outcomes)
        logger.info("A threshold of %g gives the best F1 on %d held-out questions.", threshold, len(examples))

    def _choose_rereading(self, model: PreTrainedModel) -> None:
        """Reread from now on if that scores better. If the held-out questions cannot tell, do as before."""
        passages = self.task.checkpoint.config.longconvert.get("reread", 0)
        if self.held_out is not None and family_of(model.config.model_type).kind is Kind.ENCODER:
            tried = passages or head_of(model.config).reread
            gains = _gains_from_rereading(self._predictor(), model, self.held_out, tried)
            if len(gains) >= FEWEST_TO_COMPARE and sum(gains) != 0:
                passages = tried if sum(gains) > 0 else 0
                change = f"{sum(gains) / len(gains):+.1f} on {len(gains)} held-out questions"
                logger.info("Rereading changes F1 by %s, so it is %s.", change, "on" if passages else "off")
        if passages:
            model.config.longconvert["reread"] = passages


def _record_kinds_of_answer(model: PreTrainedModel, training: QAData) -> None:
    """Before the first step, so that every evaluation and every saved step is decoded as the finished model is."""
    is_new_kind = training.all_required or training.has_yes_no
    if not (is_new_kind or saved_facts(model.config)):
        return  # An unconverted model that gives one span is saved as Transformers would save it.
    facts = decoding_facts(model.config)
    facts.pop("min_score", None)
    facts.pop("answers", None)
    if training.all_required:
        facts["answers"] = "all"
    if training.has_yes_no:
        facts["knows_yes_no"] = True
    if training.has_unanswerable:
        facts["knows_no_answer"] = True


def _log_counts(data: QAData, features: datasets.Dataset) -> None:
    labels = zip(features["start_positions"], features["end_positions"], strict=True)
    empty = sum(starts == ends == [NO_ANSWER] for starts, ends in labels)
    logger.info("Training on %d windows that hold an answer, and %d that hold none.", len(features) - empty, empty)
    trained = set(features["question"])
    left_out = sum(number not in trained for number, answers in enumerate(data.questions["answers"]) if answers)
    if left_out:
        logger.warning(
            "%d of %d questions are not trained on: they fit no window, or lack their answer.", left_out, len(data)
        )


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
        if fits(windower, example["question"]) and len(windower.tokenize(example["context"])) >= shortest_long_input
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


class UnconvertedCollator(QACollator):
    """An unconverted head takes no flags, and one start and one end for each window. `QATrainer` takes them all."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, all_required: bool) -> None:
        super().__init__(tokenizer)
        self.all_required = all_required

    def __call__(self, features: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
        batch = {name: tensor for name, tensor in super().__call__(features).items() if name not in FLAG_COLUMNS}
        if self.all_required:
            return batch
        return batch | {name: batch[name][:, :1] for name in POSITION_COLUMNS}

"""Training a checklist model: on short pieces, which a converted model sees all along its positions."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, TrainingArguments

from ...data.records import Source, name_of
from ...families.table import is_converted
from ...modeling.attention.layout import make_layout
from ..answers.data import QAData
from ..answers.outcomes import average
from ..answers.thresholds import best_threshold, decoding_facts
from ..core.outcomes import Outcome
from ..core.recipe import Prepared, Recipe
from ..core.sampling import sample_indices
from ..core.task import Windowing
from ..labels.training import load_with_labels
from .features import PieceCollator, describe_questions, labelled_documents, piece_features
from .pieces import draw_pieces, even_pieces
from .predicting import ChecklistPredictor
from .questions import Question, labels_for, plain, saved_questions
from .reading import ChecklistReader, question_names, with_questions_of, with_repeated_questions
from .scoring import ChecklistScorer
from .spec import PIECE_LENGTH
from .trainer import ChecklistTrainer

logger = logging.getLogger("longconvert")

WINDOW = 128
# That of an encoder of this many layers times its hidden size. A larger one gets less, in proportion.
LEARNING_RATE = 2e-4
SMALL_ENCODER = 6 * 384
FIRST_BIASES = (-6.0, -3.0, -3.0)  # Few tokens are inside an answer, and few of those are its start or its end.
MOST_HELD_OUT_PIECES = 500


class ChecklistRecipe(Recipe[QAData]):
    trainer_class = ChecklistTrainer
    updates = "all weights but the embeddings"
    held_out: QAData | None = None

    def defaults(self, given: dict[str, Any]) -> dict[str, Any]:
        config = self.task.checkpoint.config
        return super().defaults(given) | {
            "learning_rate": LEARNING_RATE * min(1, SMALL_ENCODER / (config.num_hidden_layers * config.hidden_size)),
            "adam_beta2": 0.98,
            "per_device_train_batch_size": 8,
            "per_device_eval_batch_size": 8,
            "gradient_accumulation_steps": 1,
            "num_train_epochs": 1,
            "activation_checkpointing": False,
            "prediction_loss_only": True,
            "eval_strategy": "no",  # `finish` scores the held-out documents.
            "logging_steps": 50,
            "save_steps": 500,
        }

    def read(self, source: Source, splits: Sequence[str], like: QAData | None = None) -> QAData:
        data = ChecklistReader(self.task).read(source, splits)
        if like is None:
            return with_repeated_questions(data, name_of(source))
        return with_questions_of(like, data, name_of(source))

    def prepare(self, training: QAData, held_out: QAData | None, arguments: TrainingArguments) -> Prepared:
        names = question_names([training] if held_out is None else [training, held_out])
        learnt = self._learnt_questions(names)
        texts = [question.text for question in learnt] or list(names)
        windower = self.task.windower(Windowing(min(PIECE_LENGTH, self.task.max_length)))
        documents = labelled_documents(training, windower, texts)
        answered = {span.question for document in documents for span in document.spans}
        if not answered:
            raise ValueError("No training document holds an answer, so there is nothing to learn.")
        questions = learnt or describe_questions(names, documents)
        for number, question in enumerate(questions):
            if number not in answered:
                logger.warning("No training document answers %r, so this run cannot teach it.", question.title)

        model, new_tensors = self._load(questions, keep_head=bool(learnt))
        pieces = draw_pieces(documents, windower.room())
        logger.info(
            "Training on %d pieces of %d tokens, of %d documents.", len(pieces), windower.max_length, len(documents)
        )
        keywords = {
            "train_dataset": piece_features(documents, pieces, windower, self.task.max_length),
            "data_collator": PieceCollator(self.task.tokenizer, len(questions), self._position_ids(model)),
            "questions": questions,
            "score_held_out": lambda: average(self._held_out_outcomes(model)),
        }
        if held_out is not None:
            documents = labelled_documents(held_out, windower, texts)
            pieces = even_pieces(documents, windower.room())
            pieces = [pieces[index] for index in sample_indices(len(pieces), MOST_HELD_OUT_PIECES)]
            keywords["eval_dataset"] = piece_features(documents, pieces, windower, self.task.max_length)
        self.held_out = held_out
        return Prepared(model, new_tensors, keywords)

    def finish(self, model: PreTrainedModel) -> None:
        """Choose the threshold, on the held-out documents."""
        if self.held_out is not None:
            threshold = best_threshold(self._held_out_outcomes(model))
            decoding_facts(model.config)["min_score"] = threshold
            logger.info("A threshold of %g gives the best F1 on %d held-out questions.", threshold, len(self.held_out))

    def _learnt_questions(self, names: dict[str, str]) -> list[Question]:
        """The checkpoint's questions, with the data's names, if they include all the data's. It then keeps its head."""
        learnt = saved_questions(self.task.checkpoint.config)
        new_names = {plain(text): name for text, name in names.items()}
        if not new_names.keys() <= {plain(question.text) for question in learnt}:
            return []
        return [replace(question, name=new_names.get(plain(question.text)) or question.name) for question in learnt]

    def _load(self, questions: Sequence[Question], keep_head: bool) -> tuple[PreTrainedModel, set[str]]:
        """The model, with its questions, without dropout, and with its embeddings frozen."""
        attention = {"longconvert": self._attention()} if is_converted(self.task.checkpoint.config.model_type) else {}
        model, new_tensors = load_with_labels(self.task, labels_for(questions), keep_head, **attention)
        if not keep_head:
            model.classifier.bias.data = torch.tensor(FIRST_BIASES).repeat_interleave(len(questions))

        facts = decoding_facts(model.config)
        facts.pop("min_score", None)
        facts["questions"] = [asdict(question) for question in questions]
        has_new_tokens = len(self.task.tokenizer) > model.get_input_embeddings().num_embeddings
        for module in model.modules():
            if isinstance(module, nn.Dropout):
                module.p = 0.0
            elif isinstance(module, nn.Embedding) and not (has_new_tokens and module is model.get_input_embeddings()):
                module.requires_grad_(False)
        return model, new_tensors

    def _attention(self) -> dict[str, Any]:
        """Settings under which a token of a long input sees about as much as it did in a piece."""
        settings = self.task.checkpoint.config.current_settings()
        if settings.attention == "linear":
            return {}
        return {
            "attention": "longformer",
            "window": min(WINDOW, settings.widest_window),
            "dense_up_to": min(PIECE_LENGTH, settings.dense_up_to),
            "global_sharpness": 1.0,
        }

    def _position_ids(self, model: PreTrainedModel) -> Tensor | None:
        """Those that a converted model gives the tokens of a long input."""
        if not is_converted(model.config.model_type):
            return None
        layout = make_layout(torch.zeros(1, self.task.max_length, dtype=torch.long), model.current_settings())
        return model.base_model.default_position_ids(layout, None)[0]

    def _held_out_outcomes(self, model: PreTrainedModel) -> list[Outcome]:
        """The model will be used at its full length, whatever it was trained at."""
        assert self.held_out is not None
        task = self.task.at_full_length(self.task.checkpoint)
        return list(ChecklistScorer(task).score(ChecklistPredictor(task, task.windowing), model.eval(), self.held_out))

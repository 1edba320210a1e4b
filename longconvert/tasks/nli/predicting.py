"""Judging statements about each document, or choosing among labels that were put into statements."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from ...data.documents import Document
from ...modeling.windowing.tokens import Tokens, tokenize
from ...modeling.windowing.windows import Window
from ..core.predicting import Record, require_readable
from ..core.question_files import texts_from
from ..core.task import Task, Windowing
from ..labels.heads import HeadPredictor, labels_of, likeliest, window_logits
from ..passages.bm25 import Terms
from ..passages.evidence import sentence_span
from ..passages.skimming import Skimmer

DEFAULT_TEMPLATE = "This example is {}."  # That of Transformers' zero-shot pipeline.
CANDIDATE_SENTENCES = 8  # This many of the sentences that match a statement best are also read alone.
SHORT_PREMISE = 128  # NLI models learn on a sentence or two. Up to this many tokens, their verdict stands as it is.


class NLIPredictor(HeadPredictor):
    """The document is the premise, and comes first. The statement, or hypothesis, stands in every window."""

    def __init__(self, task: Task, windowing: Windowing) -> None:
        super().__init__(task, windowing)
        options = task.options
        self.head_labels = labels_of(task.checkpoint.config)
        self.entailment = self._output_named("entail")
        self.contradiction = self._output_named("contradict")
        self.verdicts = [output for output in (self.entailment, self.contradiction) if output is not None]
        if self.entailment is None:
            raise ValueError(
                f"{task.checkpoint.name} is no NLI model: its labels are {', '.join(self.head_labels)[:200]}, and "
                "statements need one named entailment."
            )
        self.labels = texts_from(options.labels, None, options.encoding, "label")
        self.statements = texts_from(options.statements, options.statements_file, options.encoding, "statement")
        if self.labels:
            self.columns = ("label", "score", "scores")
            self.statements = self._statements_for_labels()
        else:
            self.columns = ("statement", "label", "score", "scores", "sentence", "start", "end", "page")
            if not self.statements or options.hypothesis_template:
                raise ValueError("Give --statement or --statements; or give --label, with any --hypothesis-template.")
        require_readable(task, self.labels or self.statements, "label" if self.labels else "statement")
        self.windower = task.windower(windowing)
        self.skimmer = Skimmer(self.windower, options.skim)
        self.repeated = {text: self.windower.repeated(text, "second", "statement") for text in self.statements}

    def _output_named(self, stem: str) -> int | None:
        return next((output for output, name in enumerate(self.head_labels) if name.lower().startswith(stem)), None)

    def _statements_for_labels(self) -> list[str]:
        template = self.task.options.hypothesis_template or DEFAULT_TEMPLATE
        if self.statements:
            raise ValueError("Give either statements or labels; they make different records.")
        if len(self.labels) < 2:
            raise ValueError("Give at least two labels to choose between, or judge one as a --statement.")
        if "{}" not in template:
            raise ValueError(f"The hypothesis template needs {{}} where the label goes; got {template!r}.")
        return [template.replace("{}", label) for label in self.labels]

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"statements": self.statements, "statements_file": None, "labels": self.labels}

    def predict(self, model: PreTrainedModel, documents: Sequence[Document]) -> Iterator[list[Record]]:
        for document in documents:
            if self.labels:
                yield [self._classify(model, document)]
            else:
                yield [self.judge(model, document, statement) for statement in self.statements]

    def _classify(self, model: PreTrainedModel, document: Document) -> Record:
        """A softmax over the labels' entailment logits, in which windows count by their length."""
        entailed = []
        for label, statement in zip(self.labels, self.statements, strict=True):
            tokens = self.skimmer.tokens(document.text, label)
            windows = list(self.windower.windows(tokens, self.repeated[statement]))
            sizes = torch.tensor([float(window["size"]) for window in windows])
            entailed.append(sizes @ self._logits(model, windows)[:, self.entailment] / sizes.sum())
        return likeliest(self.labels, torch.stack(entailed).softmax(0))

    def judge(self, model: PreTrainedModel, document: Document, statement: str) -> Record:
        """The verdict on a statement and, unless it is neutral, the sentence that gives it the most probability."""
        sentences = self._matching_sentences(document.text, statement)
        windows = [self.windower.window(sentence, 0, self.repeated[statement]) for sentence in sentences]
        of_sentences = self._logits(model, windows).softmax(-1)
        probabilities = self._probabilities(model, document.text, statement, of_sentences)
        record = {"statement": statement, **likeliest(self.head_labels, probabilities)}
        output = int(probabilities.argmax())
        if output not in self.verdicts:
            return record | dict.fromkeys(("sentence", "start", "end", "page"))
        deciding = sentences[int(of_sentences[:, output].argmax())]
        start, end = sentence_span(document.text, *deciding.span_of(0, len(deciding) - 1))
        return record | {
            "sentence": document.text[start:end],
            "start": start,
            "end": end,
            "page": document.page_of(start),
        }

    def _matching_sentences(self, text: str, statement: str) -> list[Tokens]:
        """Those that skimming would choose first. The one whose own words match best leads."""
        index = self.skimmer.index(text)
        terms = Terms(tokenize(self.task.tokenizer, statement))
        chosen = np.argsort(-index.scores(terms), kind="stable")[:CANDIDATE_SENTENCES]
        chosen = chosen[np.argsort(-index.alone.scores(terms)[chosen], kind="stable")]
        return [index.tokens.select(np.arange(*index.sentences[number])) for number in chosen]

    def _probabilities(self, model: PreTrainedModel, text: str, statement: str, of_sentences: Tensor) -> Tensor:
        """Those of the reading that decides.

        In a long text these models overlook a sentence that entails a statement, and take unrelated ones for a
        contradiction. So one entailing sentence is enough, and a contradiction needs the best-matching sentence too.
        """
        is_long = len(self.windower.tokenize(text)) > SHORT_PREMISE
        entailing = of_sentences[of_sentences.argmax(1) == self.entailment]
        if is_long and len(entailing):
            return entailing[entailing[:, self.entailment].argmax()]
        windows = self.windower.windows(self.skimmer.tokens(text, statement), self.repeated[statement])
        of_windows = self._logits(model, windows).softmax(-1)
        surest = of_windows[of_windows[:, self.verdicts].amax(1).argmax()]
        if is_long and int(surest.argmax()) == self.contradiction != int(of_sentences[0].argmax()):
            return of_sentences[0]
        return surest

    def _logits(self, model: PreTrainedModel, windows: Iterable[Window]) -> Tensor:
        """(windows, labels)"""
        _, results = next(window_logits(model, self.task.tokenizer, [(None, windows)]))
        return torch.stack([logits for _, logits in results])

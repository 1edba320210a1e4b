"""The `question-answering` pipeline that a QA checkpoint carries, since Transformers no longer has one."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from transformers import Pipeline

from ..windowing.windows import Windower
from .decoding import Decoded
from .finder import AnswerFinder, saved_decoder

# The options of the pipeline that Transformers had, which mean the same here, and two of our own.
FORMER_OPTIONS = ("top_k", "handle_impossible_answer", "max_answer_len", "max_seq_len", "doc_stride")
PIPELINE_OPTIONS = (*FORMER_OPTIONS, "reread", "min_score")


class LongQuestionAnsweringPipeline(Pipeline):
    """Answers a question about a context of any length, in windows and with rereading.

    Call it with `question=` and `context=`, each a text or a list, or with dicts that have those keys. An answer has
    `answer`, its probability `score`, and its offsets `start` and `end`. If `found` is false, the answer is empty.
    `answers` lists every accepted span. With `top_k` above 1, each question gets a list: that, and the runners-up.
    """

    _load_tokenizer = True
    _load_processor = False
    _load_image_processor = False
    _load_video_processor = False
    _load_feature_extractor = False

    def __call__(self, question: Any = None, context: Any = None, **options: Any) -> Any:
        # The windows of a document are batched by their lengths, and so not by the base class.
        options |= {"batch_size": 1, "num_workers": 0}
        if context is None:
            if question is None or isinstance(question, str):
                raise ValueError("Give both `question` and `context`.")
            examples = question
        elif isinstance(question, str) and isinstance(context, str):
            examples = {"question": question, "context": context}
        else:
            examples = _paired(question, context)
        if isinstance(examples, Mapping):
            return super().__call__(examples, **options)
        return [Pipeline.__call__(self, example, **options) for example in examples]

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        unknown = options.keys() - set(PIPELINE_OPTIONS)
        if unknown:
            raise TypeError(f"This pipeline has no option {min(unknown)}; it has {', '.join(PIPELINE_OPTIONS)}.")
        given = {name: value for name, value in options.items() if value is not None}
        return {}, given, {"top_k": given["top_k"]} if "top_k" in given else {}

    def preprocess(self, example: Mapping[str, str]) -> dict[str, str]:
        if not all(isinstance(example.get(name), str) for name in ("question", "context")):
            raise ValueError("Each example needs a `question` and a `context`, both of them texts.")
        if not example["question"].strip():
            raise ValueError("The question is empty.")
        return {"question": example["question"].strip(), "context": example["context"]}

    def _forward(
        self,
        example: dict[str, str],
        top_k: int = 1,
        handle_impossible_answer: bool | None = None,
        max_answer_len: int | None = None,
        max_seq_len: int | None = None,
        doc_stride: int | None = None,
        reread: int | None = None,
        min_score: float | None = None,
    ) -> Decoded:
        config = self.model.config
        decoder = saved_decoder(
            config, max_answer_tokens=max_answer_len, allow_no_answer=handle_impossible_answer, min_score=min_score
        )
        windower = Windower(self.tokenizer, max_seq_len or config.longconvert["max_length"], doc_stride)
        tokens = windower.tokenize(example["context"])
        logits = AnswerFinder(self.model, windower, reread).read(windower.question(example["question"]), tokens)
        return replace(decoder, top_k=top_k)(tokens, logits)

    def postprocess(self, decoded: Decoded, top_k: int = 1) -> Any:
        spans = [decoded.best, *decoded.candidates]
        answers = [span._asdict() | {"found": decoded.found} for span in spans]
        answers[0]["answers"] = [span._asdict() for span in decoded.answers]
        return answers[0] if top_k == 1 else answers[:top_k]


def _paired(questions: Any, contexts: Any) -> Iterable[dict[str, str]]:
    """One example for each question and context. A single text on either side goes with each of the other's."""
    if isinstance(questions, str):
        questions = [questions] * len(contexts)
    if isinstance(contexts, str):
        contexts = [contexts] * len(questions)
    if questions is None or len(questions) != len(contexts):
        raise ValueError("Give as many questions as contexts, or a single one of either.")
    return [{"question": question, "context": context} for question, context in zip(questions, contexts, strict=True)]

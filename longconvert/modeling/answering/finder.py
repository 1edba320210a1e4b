"""Running a question-answering model over documents of any length: every window, and then the likeliest passages."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel

from ..windowing.batching import Item, run_windows
from ..windowing.tokens import Tokens
from ..windowing.windows import RepeatedText, Window, Windower
from .decoding import USUAL_MIN_SCORE, AnswerDecoder, WindowLogits
from .rereading import LONGEST_REREAD, REREAD_TOKENS, blend_logits, likeliest_passages


def saved_facts(config: PreTrainedConfig) -> dict[str, Any]:
    """What training has recorded. An unconverted model has a key of its own for that, or none."""
    return getattr(config, "longconvert", getattr(config, "longconvert_decoding", {}))


def knows_no_answer(config: PreTrainedConfig) -> bool:
    """Whether a model was trained on unanswerable questions."""
    return saved_facts(config).get("knows_no_answer", False)


def saved_decoder(config: PreTrainedConfig, **options: Any) -> AnswerDecoder:
    """The decoder that a model was trained for. Those of `AnswerDecoder`'s options that are not None overrule it."""
    facts = saved_facts(config)
    given = {name: value for name, value in options.items() if value is not None}
    saved = {"allow_no_answer": knows_no_answer(config), "yes_no": facts.get("knows_yes_no", False)}
    if facts.get("answers") == "all":
        saved |= {"all_spans": True, "min_score": facts.get("min_score", USUAL_MIN_SCORE)}
        saved["allow_no_answer"] |= "min_score" in given  # A user's threshold holds for the best span too.
    return AnswerDecoder(**saved | given)


class AnswerFinder:
    """Gives the start and end logits of questions about long documents.

    Args:
        model: A converted or an unconverted QA model, in evaluation mode.
        windower: Cuts documents into the model's inputs.
        reread: How many of the likeliest passages to read again, together. By default the checkpoint's number.
        mark_question: Pass a `global_attention_mask`, for a model that does not find the question by itself.
    """

    def __init__(
        self, model: PreTrainedModel, windower: Windower, reread: int | None = None, mark_question: bool = False
    ) -> None:
        if reread is not None and reread < 0:
            raise ValueError(f"reread must be at least 0; got {reread!r}.")
        facts = saved_facts(model.config)
        if reread and (facts.get("answers") == "all" or facts.get("knows_yes_no")):
            raise ValueError("Rereading chooses one span, and this model gives several, or yes and no; leave it out.")
        self.model = model
        self.windower = windower
        self.mark_question = mark_question
        self.passages_to_reread = facts.get("reread", 0) if reread is None else reread
        self.longest_short_input = max(facts.get("dense_up_to", 0), REREAD_TOKENS)

    def read(self, question: RepeatedText, tokens: Tokens) -> list[WindowLogits]:
        """The logits of one question, over all windows and after rereading."""
        _, windows = next(self.run_many([(None, self.windower.windows(tokens, question))]))
        return self.reread(question, tokens, windows)

    def run_many(self, items: Iterable[tuple[Item, Iterable[Window]]]) -> Iterator[tuple[Item, list[WindowLogits]]]:
        """The logits of each item's windows. The windows of several items share batches."""
        for item, results in run_windows(self._forward, self.windower.tokenizer, self.model.device, items):
            yield item, [WindowLogits(window, start, end) for window, (start, end) in results]

    def reread(self, question: RepeatedText, tokens: Tokens, windows: Sequence[WindowLogits]) -> list[WindowLogits]:
        """The windows' logits, blended with those of the likeliest passages. Short inputs are not read again."""
        question_length = self.windower.max_length - self.windower.room(question)  # With the special tokens.
        is_long = question_length + windows[0].window["size"] > self.longest_short_input
        if not (self.passages_to_reread and is_long and len(tokens)):
            return list(windows)
        room = min(self.longest_short_input, LONGEST_REREAD) - question_length
        chosen = likeliest_passages(tokens, windows, self.passages_to_reread, room)
        if len(chosen) == 0:
            return list(windows)
        _, (short,) = next(self.run_many([(None, [self.windower.window(tokens.select(chosen), 0, question)])]))
        return [blend_logits(window, short, chosen) for window in windows]

    def _forward(self, batch: dict[str, Tensor]) -> Iterable[tuple[Tensor, Tensor]]:
        if self.mark_question:
            separators_so_far = (batch["input_ids"] == self.windower.tokenizer.sep_token_id).cumsum(dim=1)
            batch["global_attention_mask"] = (separators_so_far == 0).long()
        output = self.model(**batch, return_dict=True)
        return zip(output.start_logits.float().cpu(), output.end_logits.float().cpu(), strict=True)

"""From start and end logits to answers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..windows import Tokens
from .locating import occurrences
from .spec import MAX_ANSWER_TOKENS

Scored = tuple[dict[str, Any], Tensor, Tensor]  # A window, and its start and end logits.


@dataclass(frozen=True)
class Decoder:
    """Finds the best spans that lie in the text, start no later than they end and are not too long.

    A span's logit is its start's plus its end's, in whichever window gives the most. "No answer" takes the first
    token's, in whichever window gives the least. A score is a probability among all valid spans of the document.
    """

    max_answer_tokens: int = MAX_ANSWER_TOKENS
    allow_no_answer: bool = False
    top_k: int = 1

    def __post_init__(self) -> None:
        if self.max_answer_tokens < 1 or self.top_k < 1:
            raise ValueError("max_answer_tokens and top_k must be at least 1.")

    def __call__(
        self, document: Tokens, windows: Iterable[Scored], candidates: Sequence[str] = ()
    ) -> list[dict[str, Any]]:
        """The best answers first, none overlapping another. No answer is an empty one, without offsets."""
        if candidates:
            return self._choose(document, list(windows), candidates)
        count = len(document.ids)
        best, total, lengths = torch.full((count,), -torch.inf), torch.full((count,), -torch.inf), torch.zeros(count)
        null = torch.inf
        for window, start_logits, end_logits in windows:
            null = min(null, float(start_logits[0]) + float(end_logits[0]))
            if window["size"]:
                tokens = slice(window["first"], window["first"] + window["size"])
                band = self._band(document, window, start_logits, end_logits)
                logits, length = band.max(1)
                better = logits > best[tokens]
                for kept, new in ((best, logits), (total, band.logsumexp(1)), (lengths, length.float())):
                    kept[tokens] = torch.where(better, new, kept[tokens])

        found: list[tuple[float, int, int]] = []
        for first in map(int, best.argsort(descending=True, stable=True).numpy()):
            if len(found) == self.top_k or best[first] == -torch.inf:
                break
            start, end = document.span_of(first, first + int(lengths[first]))
            if found and not any(map(str.isalnum, document.text[start:end])):
                continue  # What is left between better answers is often a comma.
            if all(end <= other_start or start >= other_end for _, other_start, other_end in found):
                found.append((float(best[first]), start, end))
        answers = [_answer(document.text[start:end], logit, start, end) for logit, start, end in found]
        if self.allow_no_answer or not answers:
            answers.append(_answer("", null, None, None))
            total = functional.pad(total, (0, 1), value=null)
        return self._ranked(answers, total.logsumexp(0))

    def _band(self, document: Tokens, window: dict[str, Any], start_logits: Tensor, end_logits: Tensor) -> Tensor:
        """The logit of each span in a window, by its first token and its length."""
        tokens = slice(window["first"], window["first"] + window["size"])
        blank = torch.from_numpy(document.ends[tokens] <= document.starts[tokens])
        starts, ends = (
            logits[window["column"] :][: window["size"]].float().masked_fill(blank, -torch.inf)
            for logits in (start_logits, end_logits)
        )
        width = min(self.max_answer_tokens, window["size"])
        return starts[:, None] + functional.pad(ends, (0, width - 1), value=-torch.inf).unfold(0, width, 1)

    def _choose(self, document: Tokens, windows: list[Scored], candidates: Sequence[str]) -> list[dict[str, Any]]:
        """Rank candidates by the summed probability of their occurrences."""
        answers = []
        for candidate in dict.fromkeys(candidates):
            logits: dict[tuple[int, int], float] = {}
            for span in occurrences(candidate, document.text, ignore_case=True):
                first, last = document.tokens_of(span) or (-1, -1)
                for window, start_logits, end_logits in windows:
                    if window["first"] <= first and last < window["first"] + window["size"]:
                        shift = window["column"] - window["first"]
                        logit = float(start_logits[first + shift]) + float(end_logits[last + shift])
                        logits[span] = max(logit, logits.get(span, -torch.inf))
            start, end = max(logits, key=logits.__getitem__) if logits else (None, None)
            answers.append(_answer(candidate, float(torch.tensor([*logits.values(), -1e30]).logsumexp(0)), start, end))
        return self._ranked(answers, torch.tensor([answer["score"] for answer in answers]).logsumexp(0))

    def _ranked(self, answers: list[dict[str, Any]], total: Tensor) -> list[dict[str, Any]]:
        answers = sorted(answers, key=lambda answer: -answer["score"])[: self.top_k]
        return [answer | {"score": float((answer["score"] - total).clamp(max=0).exp())} for answer in answers]


def _answer(text: str, logit: float, start: int | None, end: int | None) -> dict[str, Any]:
    return {"answer": text, "score": logit, "start": start, "end": end}

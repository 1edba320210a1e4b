"""A checklist's loss, its learning rates and its evaluation during training."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...modeling.windowing.batching import IGNORED
from ..core.trainer import LabelMeanTrainer
from .questions import INSIDE, Question

HEAD_RATE = 25  # The head's learning rate over the encoder's. Its outputs have to move far, in few steps.
ANSWER_WEIGHT = 2.0  # Of a token inside an answer, beside one outside.
BOUNDARY_WEIGHT = 2.0  # Of the start and the end outputs.
# An answer counts once in the scores, however long it is. So the tokens of a short one weigh more: by their sentence's
# length within these limits or, for phrases, by this power of the usual length.
USUAL_TOKENS = 60
SENTENCE_LIMITS = (20, 200)
PHRASE_POWER = 0.7
LOSS_INPUTS = ("labels", "sentences", "sentence_lengths")


class ChecklistTrainer(LabelMeanTrainer):
    def __init__(
        self, questions: Sequence[Question], score_held_out: Callable[[], dict[str, float]], **keywords: Any
    ) -> None:
        super().__init__(**keywords)
        self.questions = questions
        self.score_held_out = score_held_out

    def summed_loss(self, model: nn.Module, inputs: dict[str, Tensor]) -> tuple[Tensor, Any]:
        outputs = model(**{name: tensor for name, tensor in inputs.items() if name not in LOSS_INPUTS})
        logits = outputs["logits"].float()
        labels, sentences, sentence_lengths = (inputs[name].to(logits.device) for name in LOSS_INPUTS)
        loss = checklist_loss(logits, labels, sentences, sentence_lengths, self.questions)
        return loss * len(self.questions), outputs  # The mean over the labels is then a sum over the questions.

    def create_optimizer(self, *args: Any, **kwargs: Any) -> torch.optim.Optimizer:
        optimizer = super().create_optimizer(*args, **kwargs)
        head = {id(weight) for name, weight in self.model.named_parameters() if "classifier" in name.split(".")}
        for group in list(optimizer.param_groups):
            own = [weight for weight in group["params"] if id(weight) in head]
            if 0 < len(own) < len(group["params"]):
                group["params"] = [weight for weight in group["params"] if id(weight) not in head]
                optimizer.add_param_group(group | {"params": own, "lr": HEAD_RATE * group["lr"]})
        return optimizer

    def evaluation_loop(self, *args: Any, metric_key_prefix: str = "eval", **kwargs: Any) -> Any:
        """The loss is that of held-out pieces, and the other metrics are those of whole documents."""
        output = super().evaluation_loop(*args, metric_key_prefix=metric_key_prefix, **kwargs)
        output.metrics.update({f"{metric_key_prefix}_{name}": value for name, value in self.score_held_out().items()})
        return output


def checklist_loss(
    logits: Tensor, labels: Tensor, sentences: Tensor, sentence_lengths: Tensor, questions: Sequence[Question]
) -> Tensor:
    """Binary cross-entropy, summed. Where answers are sentences, a token's INSIDE logit is its sentence's mean."""
    logits = logits.view(labels.shape)  # (pieces, tokens, 3, questions)
    whole_sentences = torch.tensor([question.whole_sentences for question in questions], device=logits.device)
    answer_tokens = torch.tensor([question.answer_tokens for question in questions], device=logits.device)

    same_sentence = (sentences[:, :, None] == sentences[:, None, :]).float()
    means = same_sentence @ logits[:, :, INSIDE] / same_sentence.sum(2, keepdim=True)
    inside = torch.where(whole_sentences, means, logits[:, :, INSIDE])
    logits = torch.cat([inside[:, :, None], logits[:, :, INSIDE + 1 :]], dim=2)

    by_sentence = USUAL_TOKENS / sentence_lengths.clamp(*SENTENCE_LIMITS)[..., None]
    by_length = torch.where(whole_sentences, by_sentence, (USUAL_TOKENS / answer_tokens) ** PHRASE_POWER)
    weights = torch.full_like(logits, BOUNDARY_WEIGHT)
    weights[:, :, INSIDE] = by_length * torch.where(labels[:, :, INSIDE] == 1, ANSWER_WEIGHT, 1.0)
    weights[labels == IGNORED] = 0
    return functional.binary_cross_entropy_with_logits(logits, (labels == 1).float(), weights, reduction="sum")

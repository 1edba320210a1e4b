"""Classification and extractive QA on an encoder-decoder.

These heads read the decoder's states, and the decoder is given the input again. It cannot take a long one, so it reads
that in passages, each with the question and the special tokens, and attends to the encoder's states of the same tokens.
The encoder still reads the whole input at once.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers.loss.loss_utils import ForSequenceClassificationLoss
from transformers.modeling_outputs import Seq2SeqQuestionAnsweringModelOutput, Seq2SeqSequenceClassifierOutput
from transformers.utils import can_return_tuple

from ..arguments import long_forward
from ..attention.masks import default_globals
from ..base import LongPreTrainedModel
from ..heads import span_loss
from .seq2seq import recording

PADDING = -1
# These heads are fine-tuned on short inputs. In passages of 1,024, bart-large-mnli hardly tells one topic from another.
PASSAGE_TOKENS = 256
# With any of these, the caller decides what the decoder reads, and the stock head runs.
DECODER_INPUTS = ("decoder_input_ids", "decoder_inputs_embeds", "decoder_attention_mask", "encoder_outputs")


def passages(real: Tensor, repeated: Tensor, limit: int) -> list[Tensor]:
    """The columns of one sequence: whole if they are within `limit`, or in passages that each hold the `repeated`."""
    if real.sum() <= limit:
        return [real.nonzero()[:, 0]]
    columns = repeated.nonzero()[:, 0]
    size = min(limit, PASSAGE_TOKENS)
    if len(columns) > size // 2:  # The text needs room too. The special tokens are at either end.
        columns = torch.cat([columns[: size // 4], columns[len(columns) - size // 4 :]])
    text = real.index_fill(0, columns, False).nonzero()[:, 0]
    count = -(-len(text) // (size - len(columns)))
    return [torch.cat([columns, part]).sort().values for part in text.tensor_split(count)]


class PassageHead(LongPreTrainedModel):
    shift_right: Callable[[Tensor], Tensor]  # The family's: what the stock head gives its decoder for some tokens.

    def read(self, input_ids: Tensor, mask: Tensor, kwargs: dict[str, Any]) -> tuple[Tensor, dict[str, Tensor | None]]:
        """The decoder's state for each token, and what was recorded. A repeated token gets its mean over passages."""
        encoded = self.get_encoder()(input_ids, mask, return_dict=True, **recording(kwargs))
        index = self._passage_index(input_ids, mask[:, 0, 0] >= 0)
        states = encoded.last_hidden_state.flatten(0, 1)
        real = index != PADDING
        decoded = self.get_decoder()(
            input_ids=self.shift_right(input_ids.flatten()[index].masked_fill(~real, self.config.pad_token_id)),
            encoder_hidden_states=states[index.to(states.device)],
            encoder_attention_mask=real[:, None, None],
            use_cache=False,
            return_dict=True,
            **recording(kwargs),
        )
        found = decoded.last_hidden_state[real.to(decoded.last_hidden_state.device)]
        index = index[real].to(found.device)
        total = found.new_zeros(states.shape).index_add(0, index, found)
        mean = total / index.bincount(minlength=len(total)).clamp(min=1)[:, None]
        return mean.unflatten(0, input_ids.shape), {
            "encoder_hidden_states": encoded.hidden_states,
            "encoder_attentions": encoded.attentions,
            "decoder_hidden_states": decoded.hidden_states,
            "decoder_attentions": decoded.attentions,
            "cross_attentions": decoded.cross_attentions,
        }

    @torch.compiler.disable
    def _passage_index(self, input_ids: Tensor, real: Tensor) -> Tensor:
        """(passages, tokens) of indices into the flattened batch."""
        separators = real & (input_ids == self.config.eos_token_id)
        rank = separators.cumsum(1)
        repeated = separators & ((rank <= 2) | (rank == rank[:, -1:]))
        repeated |= default_globals(self.global_rules["auto"], real, input_ids, self.config.eos_token_id)
        found = []
        for sequence in range(len(real)):
            for columns in passages(real[sequence], repeated[sequence], self.config.decoder_length()):
                found.append(sequence * real.shape[1] + columns)
        return pad_sequence(found, batch_first=True, padding_value=PADDING)


class LongSeq2SeqClassificationHead(PassageHead):
    global_rules = {"auto": "pair", "stock": "none"}

    @long_forward
    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        global_attention_mask: Tensor | None = None,
        **kwargs: Any,
    ) -> Seq2SeqSequenceClassifierOutput:
        """Classifies the decoder's state at the last end-of-sequence token."""
        layout = self.layout_for(input_ids, kwargs.get("inputs_embeds"), attention_mask, global_attention_mask)
        mask = layout.signed_mask
        if input_ids is None or any(kwargs.get(name) is not None for name in DECODER_INPUTS):
            return super().forward(input_ids, mask, labels=labels, return_dict=True, **kwargs)
        states, recorded = self.read(input_ids, mask, kwargs)
        ends = ((input_ids == self.config.eos_token_id) & layout.real).to(states.device)
        if not ends.any(1).all():
            raise ValueError("Each example must contain an end-of-sequence token; tokenize it with special tokens.")
        logits = self.classification_head(states[torch.arange(len(states)), ends.cumsum(1).argmax(1)])
        loss = None if labels is None else ForSequenceClassificationLoss(labels, logits, self.config)
        return Seq2SeqSequenceClassifierOutput(loss=loss, logits=logits, **recorded)


class LongSeq2SeqQuestionHead(PassageHead):
    global_rules = {"auto": "question", "stock": "none"}

    @long_forward
    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        start_positions: Tensor | None = None,
        end_positions: Tensor | None = None,
        global_attention_mask: Tensor | None = None,
        is_impossible: Tensor | None = None,
        is_yes_no: Tensor | None = None,
        all_required: Tensor | None = None,
        **kwargs: Any,
    ) -> Seq2SeqQuestionAnsweringModelOutput:
        """Takes the labels that an encoder's QA head does."""
        layout = self.layout_for(input_ids, kwargs.get("inputs_embeds"), attention_mask, global_attention_mask)
        mask = layout.signed_mask
        if input_ids is None or any(kwargs.get(name) is not None for name in DECODER_INPUTS):
            positions = {"start_positions": start_positions, "end_positions": end_positions}
            return super().forward(input_ids, mask, **positions, return_dict=True, **kwargs)
        states, recorded = self.read(input_ids, mask, kwargs)
        start, end = (logits.contiguous() for logits in self.qa_outputs(states).unbind(-1))
        loss = None
        if start_positions is not None and end_positions is not None:
            start_loss = span_loss(start, start_positions, layout.real, all_required)
            loss = (start_loss + span_loss(end, end_positions, layout.real, all_required)) / 2
        return Seq2SeqQuestionAnsweringModelOutput(loss=loss, start_logits=start, end_logits=end, **recorded)

"""What every family's config, base model and layers share. A family lists these before its stock classes."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.utils import can_return_tuple

from .attention import SparseSelfAttention
from .dropout import Dropout
from .masks import check_length, global_rule, positions, signed_mask
from .plan import Plan, real_span
from .settings import FORMAT_VERSION, Settings

FEED_FORWARD_TOKENS = 1024

ENCODER_HEADS = ("MaskedLM", "QuestionAnswering", "SequenceClassification", "TokenClassification", "MultipleChoice")


class LongConfig:
    """Adds `longconvert` to a stock config: the settings, the format version and a few facts about the source."""

    heads: ClassVar[tuple[str, ...]] = ENCODER_HEADS
    renamed_heads: ClassVar[dict[str, str]] = {}
    # Saving a config with this set copies its file, which also holds the models, and all that the file imports.
    _auto_class = "AutoConfig"
    longconvert: dict[str, Any]

    def __post_init__(self, **kwargs: Any) -> None:
        saved = kwargs.pop("longconvert", None) or {}
        super().__post_init__(**kwargs)  # type: ignore[misc]
        saved = {"format_version": FORMAT_VERSION, "max_length": self.table_length(), **saved}
        self.longconvert = saved | Settings.from_saved(saved).to_dict()
        module = type(self).__module__.rpartition(".")[2]
        self.auto_map = {auto: f"{module}.{name}" for auto, name in self.class_names().items()}

    @classmethod
    def class_names(cls) -> dict[str, str]:
        """The name of this family's class for each Auto class."""
        stem = cls.__name__.removesuffix("Config")
        heads = {f"AutoModelFor{head}": stem + cls.renamed_heads.get(head, f"For{head}") for head in cls.heads}
        return {"AutoConfig": cls.__name__, "AutoModel": f"{stem}Model", **heads}

    @classmethod
    def reserved_rows(cls, config: PreTrainedConfig) -> int:
        """How many rows of the position table come before the first position's."""
        return 0

    def table_length(self: Any) -> int:
        return self.max_position_embeddings - self.reserved_rows(self)


class PaddingRowConfig(LongConfig):
    """RoBERTa and its kin keep a position row for padding, and count from the next."""

    @classmethod
    def reserved_rows(cls, config: PreTrainedConfig) -> int:
        return config.pad_token_id + 1


class LongPreTrainedModel(PreTrainedModel):
    task: ClassVar[str | None] = None
    # Trainer takes `**kwargs` in `forward` to mean that the loss is already scaled for gradient accumulation.
    accepts_loss_kwargs = False
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    _supports_flex_attn = True
    _supports_flash_attn = False
    _supports_attention_backend = False
    _can_compile_fullgraph = False

    @torch.compiler.disable
    def signed_mask(
        self,
        input_ids: Tensor | None,
        inputs_embeds: Tensor | None,
        attention_mask: Tensor | None,
        global_attention_mask: Tensor | None,
        past: int = 0,
    ) -> Tensor:
        """The (batch, 1, 1, tokens) mask for the layers, with this head's default global tokens."""
        tokens = input_ids if input_ids is not None else inputs_embeds
        if tokens is None or (input_ids is not None and inputs_embeds is not None):
            raise ValueError("You must specify exactly one of input_ids or inputs_embeds")
        shape = tokens.shape if input_ids is not None else tokens.shape[:-1]
        saved = self.config.longconvert
        mask = signed_mask(
            (*shape[:-1], past + shape[-1]),
            tokens.device,
            attention_mask,
            global_attention_mask,
            global_rule(saved["global_tokens"], self.task, saved["causal"]),
            input_ids,
            saved.get("separator_id"),
        )
        check_length(mask[:, 0, 0] >= 0, saved["max_length"])
        return mask


class LongEncoder(LongPreTrainedModel):
    """A base model. A family says how to `make_sparse` the stock model once that is built."""

    def __init__(self, config: PreTrainedConfig, *args: Any, **kwargs: Any) -> None:
        super().__init__(config, *args, **kwargs)
        Settings.from_saved(config.longconvert).check_shape(config.num_hidden_layers, config.num_attention_heads)
        self.make_sparse()
        self.post_init()

    def make_sparse(self) -> None:
        raise NotImplementedError

    def default_position_ids(self, real: Tensor, input_ids: Tensor | None) -> Tensor:
        reserved = self.config.reserved_rows(self.config)
        rows = positions(real)
        if reserved and input_ids is not None:
            # As in the stock models, a padding id takes the padding row wherever it stands, and is not counted.
            counted = ((input_ids != reserved - 1) & ((rows > 0) | real)).long()
            rows = counted.cumsum(1) * counted - 1
        saved = self.config.longconvert
        if saved["skip_late_rows"]:
            rows = torch.where(real.sum(1, keepdim=True) > saved["dense_up_to"], past_late_rows(rows, saved), rows)
        return rows + reserved

    def pool(self, hidden: Tensor) -> Tensor:
        return self.pooler(hidden)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        global_attention_mask: Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        """As the stock model's, but for the masks.

        Args:
            attention_mask: (batch, tokens) with 0 for padding, 1 for local and 2 for global tokens; or the signed
                mask, (batch, 1, 1, tokens). A row without a 2 gets the checkpoint's default global tokens.
            global_attention_mask: (batch, tokens) with 1 for global tokens. It is taken as it is, even if empty.
        """
        mask = self.signed_mask(input_ids, inputs_embeds, attention_mask, global_attention_mask)
        real = mask[:, 0, 0] >= 0
        if position_ids is None:
            position_ids = self.default_position_ids(real, input_ids)
        if token_type_ids is None and getattr(self.config, "type_vocab_size", 0) > 0:
            token_type_ids = torch.zeros_like(mask[:, 0, 0])
        if token_type_ids is not None:
            kwargs["token_type_ids"] = token_type_ids
        output = super().forward(
            input_ids=input_ids,
            attention_mask=with_plan(mask),
            position_ids=position_ids,
            inputs_embeds=inputs_embeds,
            return_dict=True,
            **with_attention_flag(self.config, kwargs),
        )
        if torch.compiler.is_compiling() or not real[:, 0].all():
            output.last_hidden_state = with_first_token_in_front(output.last_hidden_state, real)
            if "pooler_output" in output:
                output.pooler_output = self.pool(output.last_hidden_state)
        return output


class LongBertStyleLayer:
    """For the stock layers that are laid out as BERT's is."""

    attention: Any
    intermediate: Any
    output: Any
    training: bool
    index_argument = "layer_idx"

    def __init__(self, config: PreTrainedConfig, layer_idx: int) -> None:
        super().__init__(config, **{self.index_argument: layer_idx})  # type: ignore[call-arg]
        self.attention.self = SparseSelfAttention(config, layer_idx)
        self.chunk_size_feed_forward = 0
        for block in (self.attention.output, self.output):
            block.dropout = Dropout(block.dropout.p)

    def feed_forward_chunk(self, attention_output: Tensor) -> Tensor:
        if self.training and attention_output.shape[1] > FEED_FORWARD_TOKENS:
            return in_slices(self._lean_feed_forward, attention_output)
        return in_slices(super().feed_forward_chunk, attention_output)  # type: ignore[misc]

    def _lean_feed_forward(self, hidden: Tensor) -> Tensor:
        """The stock arithmetic, but the wide activations are computed again in the backward pass and not stored.

        The second product is not repeated: recomputation stops once its input is there.
        """
        activation, output = self.intermediate.intermediate_act_fn, self.output
        narrow = checkpoint(
            lambda wide: output.dense(activation(wide)), self.intermediate.dense(hidden), use_reentrant=False
        )
        return output.LayerNorm(output.dropout(narrow) + hidden)


def past_late_rows(rows: Tensor, saved: dict[str, Any]) -> Tensor:
    """Go from the end of `cycle_rows` straight to the new rows, and past the last of those to the cycle itself."""
    first, last = saved["cycle_rows"]
    steps = rows - last - 1
    new = saved["source_length"] + steps
    return torch.where(steps < 0, rows, torch.where(new < saved["max_length"], new, first + steps % (last + 1 - first)))


with_plan = torch.compiler.disable(Plan.attach)


def with_first_token_in_front(hidden: Tensor, real: Tensor) -> Tensor:
    """Poolers and classifiers read column 0, so where that is padding it gets the first real token's state."""
    start = real_span(real)[0].clamp(max=real.shape[1] - 1)
    first = hidden.gather(1, start[:, None, None].expand(-1, 1, hidden.shape[2]).to(hidden.device))
    return torch.where(torch.arange(hidden.shape[1], device=hidden.device)[:, None] == 0, first, hidden)


def with_attention_flag(config: PreTrainedConfig, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The layers compute attention maps only on request, so the config's wish has to reach them."""
    if kwargs.get("output_attentions") is None and config.output_attentions:
        return kwargs | {"output_attentions": True}
    return kwargs


def in_slices(function: Callable[[Tensor], Tensor], hidden: Tensor) -> Tensor:
    """Apply a function of single tokens to a long input slice by slice, so that its wide middle stays small."""
    if torch.compiler.is_compiling() or hidden.shape[1] <= FEED_FORWARD_TOKENS:
        return function(hidden)
    size = FEED_FORWARD_TOKENS if hidden.device.type == "cpu" else 16 * FEED_FORWARD_TOKENS
    return torch.cat([function(part) for part in hidden.chunk(-(-hidden.shape[1] // size), dim=1)], dim=1)

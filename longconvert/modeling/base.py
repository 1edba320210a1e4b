"""What every family's models share. A family lists these before its stock classes."""

from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor
from transformers import Cache, PreTrainedConfig, PreTrainedModel
from transformers.utils import can_return_tuple

from .arguments import long_forward, stock_argument_names
from .attention.layout import Layout, make_layout
from .attention.masks import check_masks, default_globals, positions, signed_mask, skipping_late_positions
from .peft_targets import register_with_peft
from .settings import Settings
from .training import TrainingRecord, refuse_float16


class LongPreTrainedModel(PreTrainedModel):
    # What the `global_tokens` settings `auto` and `stock` mean under this head. `stock` follows stock Longformer.
    global_rules: ClassVar[dict[str, str]] = {"auto": "ends", "stock": "none"}
    reads_pooler: ClassVar[bool] = False
    reads_packed_rows: ClassVar[bool] = False
    positional_names: ClassVar[list[str]] = []  # Of `forward`'s arguments, in the order of the source's class.
    # Trainer takes `**kwargs` in `forward` to mean that the loss is already scaled for gradient accumulation.
    accepts_loss_kwargs = False
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    _supports_flash_attn = False
    _supports_attention_backend = False
    _can_compile_fullgraph = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.positional_names = stock_argument_names(cls)

    def __init__(self, config: PreTrainedConfig, *args: Any, **kwargs: Any) -> None:
        super().__init__(config, *args, **kwargs)
        self.built_settings = config.current_settings()
        self.training_record = TrainingRecord()
        register_with_peft(config.model_type)

    @classmethod
    def global_rule(cls, settings: Settings) -> str:
        """The rule by which this head chooses global tokens when the caller marks none."""
        if settings.global_tokens not in cls.global_rules:
            return settings.global_tokens
        rule = "none" if settings.causal else cls.global_rules[settings.global_tokens]
        return "ends" if rule == "pair" and not settings.global_pairs else rule

    def get_correct_attn_implementation(self, requested_attention: str | None, *args: Any, **kwargs: Any) -> str:
        if requested_attention in ("cpu", "triton", "flex_attention"):
            raise ImportError(f"For {requested_attention} attention, `import longconvert` before you load the model.")
        return super().get_correct_attn_implementation(requested_attention, *args, **kwargs)

    def current_settings(self) -> Settings:
        settings = self.config.current_settings()
        self.built_settings.check_edit(settings)
        built_length = self.built_settings.max_length
        if self.config.is_encoder_decoder and settings.max_length != built_length:  # It sizes their table.
            raise ValueError(
                f"max_length was changed to {settings.max_length}, but the model has {built_length} positions. "
                "Convert it again to change its length."
            )
        return settings

    def train(self, mode: bool = True) -> "LongPreTrainedModel":
        self.training_record.write(self.config.longconvert)
        return super().train(mode)

    def save_pretrained(self, *args: Any, **kwargs: Any) -> Any:
        self.current_settings()  # An edit that the model cannot follow would be saved as if it could.
        for module in self.modules():
            if isinstance(module, LongPreTrainedModel):
                module.training_record.write(self.config.longconvert)
        if type(self).__name__ in self.config.class_names().values():  # It may have been loaded from a user's class.
            self.config.auto_map = self.config.standard_auto_map()
        return super().save_pretrained(*args, **kwargs)

    def push_to_hub(self, repo_id: str, *, private: bool | None = True, **kwargs: Any) -> Any:
        """As in Transformers, but a new repository is private by default."""
        return super().push_to_hub(repo_id, private=private, **kwargs)

    def choose_globals(self, real: Tensor, input_ids: Tensor | None, settings: Settings) -> Tensor:
        """Which of the (batch, tokens) are global when the caller marks none."""
        separator_id = self.config.longconvert.get("separator_id")
        return default_globals(self.global_rule(settings), real, input_ids, separator_id, settings.block_size)

    @torch.compiler.disable
    def layout_for(
        self,
        input_ids: Tensor | None,
        inputs_embeds: Tensor | None,
        attention_mask: Tensor | None,
        global_attention_mask: Tensor | None,
        made: Layout | None = None,
        past: int = 0,
    ) -> Layout:
        """Check a call's inputs, and work out its mask. A head has done that for its base model, and passes `made`."""
        if made is not None and made.signed_mask is attention_mask:
            return made
        tokens = input_ids if input_ids is not None else inputs_embeds
        if tokens is None or (input_ids is not None and inputs_embeds is not None):
            raise ValueError("You must specify exactly one of input_ids or inputs_embeds")
        if self.training and torch.is_grad_enabled():
            refuse_float16(self)
        ids = token_ids(input_ids)
        *batch, width = tokens.shape if ids is not None else tokens.shape[:-1]
        shape = (*batch, past + width)
        if not torch.compiler.is_exporting():
            check_masks(shape, attention_mask, global_attention_mask, ids)

        settings = self.current_settings()
        choose_globals = partial(self.choose_globals, input_ids=ids, settings=settings)
        mask = signed_mask(shape, tokens.device, attention_mask, global_attention_mask, choose_globals)
        layout = make_layout(mask, settings, past)
        longest = max((extent.length for extent in layout.extents), default=0)
        if longest > settings.max_length:
            raise ValueError(
                f"The input has {longest} tokens and this model takes {settings.max_length}. Truncate it, or convert "
                "the model again with a greater max_length."
            )
        return layout


class LongEncoder(LongPreTrainedModel):
    """A base model. A family says how to `make_sparse` the stock model once that is built."""

    reads_packed_rows = True

    def __init__(self, config: PreTrainedConfig, *args: Any, **kwargs: Any) -> None:
        if getattr(config, "is_decoder", False):
            raise ValueError("A converted encoder has no is_decoder; convert it again with the `causal` setting.")
        super().__init__(config, *args, **kwargs)
        self.make_sparse()
        self.post_init()

    def make_sparse(self) -> None:
        """Put a stack of sparse layers in the place of the stock layers."""
        raise NotImplementedError

    def default_position_ids(self, layout: Layout, input_ids: Tensor | None) -> Tensor:
        offset = self.config.position_offset(self.config)
        places = positions(layout.real)
        if offset and input_ids is not None:
            # As in the stock models, a padding id takes the padding position wherever it stands, and is not counted.
            counted = ((input_ids != offset - 1) & ((places > 0) | layout.real)).long()
            places = counted.cumsum(1) * counted - 1
        if layout.settings.skip_late_rows:
            skipping = skipping_late_positions(places, self.config.longconvert)
            places = torch.where(layout.is_long[:, None], skipping, places)
        return places + offset

    @long_forward
    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        global_attention_mask: Tensor | None = None,
        past_key_values: Cache | None = None,
        cache: Cache | None = None,
        **kwargs: Any,
    ) -> Any:
        """As the stock model's, but for the masks.

        Args:
            attention_mask: (batch, tokens) with 0 for padding, 1 for local and 2 for global tokens; or the signed
                mask, (batch, 1, 1, tokens). A sequence without a 2 gets the checkpoint's default global tokens.
            global_attention_mask: (batch, tokens) with 1 for global tokens. It is taken as it is, even if empty.
            past_key_values: Refused. It is named so that PEFT's prefix tuning gets an error with a remedy.
            cache: The same, under the name that later versions of Transformers use.
        """
        made = kwargs.pop("layout", None)
        layout = self.layout_for(input_ids, inputs_embeds, attention_mask, global_attention_mask, made)
        if position_ids is None:
            position_ids = self.default_position_ids(layout, token_ids(input_ids))
        if token_type_ids is None and getattr(self.config, "type_vocab_size", 0) > 0:
            token_type_ids = torch.zeros_like(layout.mask)
        if token_type_ids is not None:
            kwargs["token_type_ids"] = token_type_ids
        return super().forward(
            input_ids=input_ids,
            attention_mask=layout.signed_mask,
            layout=layout,
            position_ids=position_ids,
            inputs_embeds=inputs_embeds,
            return_dict=True,
            **with_attention_flag(self.config, kwargs),
        )


def token_ids(input_ids: Tensor | None) -> Tensor | None:
    """None where `input_ids` are really embeddings, as Captum passes them once it has wrapped the embedding layer."""
    return None if input_ids is None or input_ids.is_floating_point() else input_ids


def with_attention_flag(config: PreTrainedConfig, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The layers compute attention maps only on request, so the config's wish has to reach them."""
    if kwargs.get("output_attentions") is None and config.output_attentions:
        return kwargs | {"output_attentions": True}
    return kwargs

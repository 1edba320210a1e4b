"""What every family's models share. A family lists these before its stock classes."""

import sys
from importlib.util import find_spec
from typing import Any, ClassVar

import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.dynamic_module_utils import get_class_from_dynamic_module
from transformers.integrations import is_fsdp_managed_module
from transformers.utils import can_return_tuple

from .arguments import long_forward, stock_argument_names
from .attention.masks import check_length, positions, signed_mask, skipping_late_positions
from .attention.self_attention import BACKENDS
from .packed_rows import with_packed_rows
from .peft_targets import register_with_peft
from .pushing import complete_repository
from .settings import Settings

HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "token")


class LongPreTrainedModel(PreTrainedModel):
    # What the `global_tokens` settings `auto` and `stock` mean under this head. `stock` follows stock Longformer.
    global_rules: ClassVar[dict[str, str]] = {"auto": "ends", "stock": "none"}
    reads_pooler: ClassVar[bool] = False
    positional_names: ClassVar[list[str]] = []  # Of `forward`'s arguments, in the order of the source's class.
    # Trainer takes `**kwargs` in `forward` to mean that the loss is already scaled for gradient accumulation.
    accepts_loss_kwargs = False
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    _supports_flex_attn = True
    _supports_flash_attn = False
    _supports_attention_backend = False
    _can_compile_fullgraph = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.positional_names = stock_argument_names(cls)

    def __init__(self, config: PreTrainedConfig, *args: Any, **kwargs: Any) -> None:
        super().__init__(config, *args, **kwargs)
        self.built_settings = config.current_settings()
        register_with_peft(config.model_type)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """An Auto class prefers a registered class to a checkpoint's. Where that is a user's own, it is loaded."""
        name = pretrained_model_name_or_path
        from_auto_class = "adapter_kwargs" in kwargs  # An Auto class always passes it, and not always `_from_auto`.
        custom_class = cls._custom_class(kwargs.get("config")) if from_auto_class else None
        if custom_class is None:
            return super().from_pretrained(name, *args, **kwargs)
        auto_name, class_path = custom_class
        if not kwargs.get("trust_remote_code"):
            raise ValueError(
                f"{name} has a class of its own, {class_path}. Pass trust_remote_code=True to load it, or load just "
                f"the standard model with {cls.__name__}.from_pretrained."
            )
        hub_options = {option: kwargs[option] for option in HUB_OPTIONS if option in kwargs}
        model_class = get_class_from_dynamic_module(class_path, name, **hub_options)
        model_class.register_for_auto_class(auto_name)
        return model_class.from_pretrained(name, *args, **kwargs)

    @classmethod
    def _custom_class(cls, config: Any) -> tuple[str, str] | None:
        """The Auto class and the path of a user's class that a config names in the place of this one."""
        if config is not None:
            for auto_name, class_path in config.custom_auto_map().items():
                if config.class_names().get(auto_name) == cls.__name__:
                    return auto_name, class_path
        return None

    @classmethod
    def global_rule(cls, settings: Settings) -> str:
        """The rule by which this head chooses global tokens when the caller marks none."""
        if settings.global_tokens not in cls.global_rules:
            return settings.global_tokens
        rule = "none" if settings.causal else cls.global_rules[settings.global_tokens]
        return "ends" if rule == "pair" and not settings.global_pairs else rule

    def get_correct_attn_implementation(self, requested_attention: str | None, *args: Any, **kwargs: Any) -> str:
        if requested_attention != "triton":
            return super().get_correct_attn_implementation(requested_attention, *args, **kwargs)
        if "triton" not in BACKENDS or find_spec("triton") is None:
            raise ImportError(
                "attn_implementation='triton' needs longconvert with its `triton` extra, and `import longconvert` "
                "before the model is loaded."
            )
        return requested_attention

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

    def save_pretrained(self, *args: Any, **kwargs: Any) -> Any:
        self.current_settings()  # An edit that the model cannot follow would be saved as if it could.
        if type(self).__name__ in self.config.class_names().values():  # It may have been loaded from a user's class.
            self.config.auto_map = self.config.standard_auto_map()
        return super().save_pretrained(*args, **kwargs)

    def push_to_hub(self, *args: Any, **kwargs: Any) -> Any:
        """As in Transformers, but with the checkpoint's card, and a new repository is private by default."""
        kwargs.setdefault("private", True)
        commit = super().push_to_hub(*args, **kwargs)
        complete_repository(self.name_or_path, commit, kwargs)
        return commit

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
        if self.training and torch.is_grad_enabled():
            self._start_training()
        ids = token_ids(input_ids)
        settings = self.current_settings()
        shape = tokens.shape if ids is not None else tokens.shape[:-1]
        mask = signed_mask(
            (*shape[:-1], past + shape[-1]),
            tokens.device,
            attention_mask,
            global_attention_mask,
            self.global_rule(settings),
            ids,
            self.config.longconvert.get("separator_id"),
            settings.block_size,
        )
        check_length(mask[:, 0, 0] >= 0, settings.max_length)
        return mask

    def _start_training(self) -> None:
        """Called before each pass that trains: refuses float16 weights, and records that the model has been trained."""
        is_half = any(weight.dtype == torch.float16 and weight.requires_grad for weight in self.parameters())
        # DeepSpeed and FSDP run on float16 copies of weights that they update in float32.
        if is_half and "deepspeed" not in sys.modules and not any(map(is_fsdp_managed_module, self.modules())):
            raise ValueError(
                "The weights are float16, in which training ends in NaN. Load the model with dtype=torch.float32, or "
                "call model.float(). For mixed precision, give the Trainer fp16=True or bf16=True."
            )
        self.config.longconvert.pop("needs_training", None)


class LongEncoder(LongPreTrainedModel):
    """A base model. A family says how to `make_sparse` the stock model once that is built."""

    def __init__(self, config: PreTrainedConfig, *args: Any, **kwargs: Any) -> None:
        if getattr(config, "is_decoder", False):
            raise ValueError("A converted encoder has no is_decoder; convert it again with the `causal` setting.")
        super().__init__(config, *args, **kwargs)
        self.make_sparse()
        self.post_init()

    def make_sparse(self) -> None:
        """Put a `LongStack` in the place of the stock layers."""
        raise NotImplementedError

    def default_position_ids(self, real: Tensor, input_ids: Tensor | None) -> Tensor:
        offset = self.config.position_offset(self.config)
        places = positions(real)
        if offset and input_ids is not None:
            # As in the stock models, a padding id takes the padding position wherever it stands, and is not counted.
            counted = ((input_ids != offset - 1) & ((places > 0) | real)).long()
            places = counted.cumsum(1) * counted - 1
        saved = self.config.longconvert
        if saved["skip_late_rows"]:
            is_long = real.sum(1, keepdim=True) > saved["dense_up_to"]
            places = torch.where(is_long, skipping_late_positions(places, saved), places)
        return places + offset

    @long_forward
    @can_return_tuple
    @with_packed_rows
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        global_attention_mask: Tensor | None = None,
        past_key_values: Any = None,
        cache: Any = None,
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
        mask = self.signed_mask(input_ids, inputs_embeds, attention_mask, global_attention_mask)
        if position_ids is None:
            position_ids = self.default_position_ids(mask[:, 0, 0] >= 0, token_ids(input_ids))
        if token_type_ids is None and getattr(self.config, "type_vocab_size", 0) > 0:
            token_type_ids = torch.zeros_like(mask[:, 0, 0])
        if token_type_ids is not None:
            kwargs["token_type_ids"] = token_type_ids
        return super().forward(
            input_ids=input_ids,
            attention_mask=mask,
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

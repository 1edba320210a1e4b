"""GPT-2 with a causal window and first tokens that stay in view. By default it reads in overlapping spans."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import Cache, DynamicCache, GenerationConfig, GPT2Config
from transformers.generation import GenerationMode
from transformers.models.gpt2 import modeling_gpt2 as stock
from transformers.pytorch_utils import Conv1D
from transformers.utils import can_return_tuple

from ..arguments import CACHE_NAMES, long_forward
from ..attention.layout import Layout, make_layout
from ..attention.masks import positions
from ..attention.self_attention import SparseSelfAttention
from ..base import LongPreTrainedModel
from ..config import LongConfig
from ..heads import LongHead
from ..shared.caches import WindowCache, given_cache
from ..shared.spans import Spans

UNTRAINED_NORM = 0.2  # Of a position embedding, as a share of the others'. In distilgpt2 the last has 0.04.


class LongGPT2Config(LongConfig, GPT2Config):
    model_type = "long-gpt2"
    heads = ("CausalLM", "SequenceClassification")
    renamed_heads = {"CausalLM": "LMHeadModel"}
    required_settings = {"causal": True, "global_projections": False}
    takes_cache = True


class LongGPT2Attention(SparseSelfAttention):
    projection_names = ()
    dropout_field = "attn_pdrop"

    def __init__(self, config: LongGPT2Config, layer_idx: int) -> None:
        super().__init__(config, layer_idx)
        self.scaling = self.scaling if config.scale_attn_weights else 1.0
        if config.scale_attn_by_inverse_layer_idx:
            self.scaling /= layer_idx + 1
        self.c_attn = Conv1D(3 * config.n_embd, config.n_embd)
        self.c_proj = Conv1D(config.n_embd, config.n_embd)
        self.resid_dropout = nn.Dropout(config.resid_pdrop)

    def project(self, hidden: Tensor, cache: Cache | None = None) -> tuple[Tensor, ...]:
        query, key, value = self.c_attn(hidden).unflatten(-1, (3, self.num_heads, self.head_size)).unbind(2)
        if cache is not None:
            cached = cache.update(key.transpose(1, 2), value.transpose(1, 2), self.layer_idx)
            key, value = (states[:, :, : cache.get_seq_length(self.layer_idx)].transpose(1, 2) for states in cached)
        return tuple(self.by_head(states).contiguous() for states in (query, key, value))

    def forward(  # type: ignore[override]
        self, hidden_states: Tensor, *, layout: Layout, attention_maps: bool = False, **kwargs: Any
    ) -> tuple[Tensor, Tensor | None]:
        output, weights = self.attend(hidden_states, layout, attention_maps, cache=given_cache(kwargs))
        return self.resid_dropout(self.c_proj(output)), weights


class LongGPT2Model(LongPreTrainedModel, stock.GPT2Model):
    config_class = LongGPT2Config
    reads_packed_rows = True
    _can_record_outputs = {"hidden_states": stock.GPT2Block, "attentions": SparseSelfAttention}

    def __init__(self, config: LongGPT2Config) -> None:
        super().__init__(config)
        for index, block in enumerate(self.h):
            block.attn = LongGPT2Attention(config, index)
        self.post_init()

    @long_forward
    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        *,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        global_attention_mask: Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        """With a cache, the masks cover the cached tokens too."""
        cache = given_cache(kwargs)
        kwargs = {name: value for name, value in kwargs.items() if name not in CACHE_NAMES}
        past = 0 if cache is None else int(cache.get_seq_length())
        layout = self.layout_for(input_ids, inputs_embeds, attention_mask, global_attention_mask, past=past)
        embeddings = self.wte(input_ids) if inputs_embeds is None else inputs_embeds
        settings = layout.settings
        if settings.positions == "restart":
            return self._read_spans(embeddings, layout, position_ids, cache, **kwargs)

        if position_ids is None:
            position_ids = positions(layout.real)[:, past:]
        if isinstance(cache, WindowCache):
            mask = cache.shortened(layout.mask, settings)
            layout = make_layout(mask, settings, past=mask.shape[1] - embeddings.shape[1])
        output = self._run_layers(embeddings, layout, position_ids, cache, **kwargs)
        if isinstance(cache, WindowCache):
            cache.drop_unseen(layout.mask, settings)
        return output

    def _read_spans(
        self, embeddings: Tensor, layout: Layout, position_ids: Tensor | None, cache: Cache | None, **kwargs: Any
    ) -> Any:
        """For `positions=restart`."""
        spans = Spans(layout.mask, self.config.longconvert["source_length"], kwargs.pop("avoid_last_positions", False))
        if position_ids is not None and not layout.exporting:
            is_default = (position_ids == spans.places[:, layout.past :]) | ~layout.real[:, layout.past :]
            if not is_default.all():
                if position_ids.max() >= spans.size:
                    raise ValueError(f"Past {spans.size} tokens, this model counts positions itself; pass none.")
                return self._run_layers(embeddings, layout, position_ids, cache, **kwargs)

        token_type_ids = kwargs.pop("token_type_ids", None)
        if token_type_ids is not None:
            embeddings = embeddings + self.wte(token_type_ids)
        use_cache = kwargs.pop("use_cache", None)
        if use_cache is None:
            use_cache = self.config.use_cache and not self.training and not layout.exporting

        def run(embeddings: Tensor, mask: Tensor, position_ids: Tensor, cache: Cache | None) -> Any:
            span = make_layout(mask, layout.settings, past=mask.shape[1] - embeddings.shape[1])
            return self._run_layers(embeddings, span, position_ids, cache, use_cache=cache is not None, **kwargs)

        if cache is None and not use_cache:
            return spans.read(run, embeddings)
        return spans.read_with_cache(run, embeddings, DynamicCache() if cache is None else cache, len(self.h))

    def _run_layers(
        self, embeddings: Tensor, layout: Layout, position_ids: Tensor, cache: Cache | None, **kwargs: Any
    ) -> Any:
        """The stock model. The layout covers the cached tokens too."""
        maps = kwargs.get("output_attentions")
        return super().forward(
            None,
            cache,  # Its name differs between versions of Transformers.
            inputs_embeds=embeddings,
            attention_mask=layout.signed_mask,
            layout=layout,
            position_ids=position_ids,
            # The stock model keeps `output_attentions` from its layers.
            attention_maps=self.config.output_attentions if maps is None else maps,
            return_dict=True,
            **kwargs,
        )


class LongGPT2LMHeadModel(LongHead, stock.GPT2LMHeadModel):
    config_class = LongGPT2Config
    base_class = LongGPT2Model
    accepts_loss_kwargs = True  # The stock causal loss does divide by `num_items_in_batch`.

    @long_forward
    def forward(
        self,
        input_ids: Tensor | None = None,
        *,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        logits_to_keep: int | Tensor = 0,
        global_attention_mask: Tensor | None = None,
        avoid_last_positions: bool = False,
        **kwargs: Any,
    ) -> Any:
        """`avoid_last_positions` is for `generate`. See `Spans`."""
        if avoid_last_positions:
            kwargs["avoid_last_positions"] = True
        return super().forward(
            input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            inputs_embeds=inputs_embeds,
            labels=labels,
            logits_to_keep=logits_to_keep,
            global_attention_mask=global_attention_mask,
            **kwargs,
        )

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        """Marks global tokens with a 2, since only `attention_mask` grows with the text, and counts positions first."""
        mask = kwargs.get("attention_mask")
        marked = kwargs.pop("global_attention_mask", None)
        if marked is not None:
            mask = torch.ones_like(marked).long() if mask is None else mask
            kwargs["attention_mask"] = torch.where((mask != 0) & (marked != 0), 2, mask)
        if mask is not None and kwargs.get("position_ids") is None:
            kwargs["position_ids"] = positions(mask != 0)
        if self._has_untrained_last_position():  # Near it, the source would end the text.
            kwargs["avoid_last_positions"] = True
        return super().generate(*args, **kwargs)

    def _has_untrained_last_position(self) -> bool:
        saved = self.config.longconvert
        if saved["positions"] != "restart":
            return False
        norms = self.transformer.wpe.weight[: saved["source_length"]].float().norm(dim=1)
        return bool(norms[-1] < UNTRAINED_NORM * norms.median())

    def _prepare_cache_for_generation(
        self, config: GenerationConfig, model_kwargs: dict[str, Any], mode: GenerationMode, *args: Any, **kwargs: Any
    ) -> None:
        """Use a `WindowCache`, unless the caller chose a cache, or the run takes tokens back or wants whole maps."""
        chosen = given_cache(model_kwargs) is not None or config.cache_implementation
        super()._prepare_cache_for_generation(config, model_kwargs, mode, *args, **kwargs)
        needs_all = mode == GenerationMode.ASSISTED_GENERATION or config.is_assistant or config.output_attentions
        if not (chosen or needs_all) and WindowCache.suits(self.current_settings()):
            model_kwargs |= {name: WindowCache() for name, value in model_kwargs.items() if isinstance(value, Cache)}


class LongGPT2ForSequenceClassification(LongHead, stock.GPT2ForSequenceClassification):
    config_class = LongGPT2Config
    base_class = LongGPT2Model

    @long_forward
    def forward(
        self,
        input_ids: Tensor | None = None,
        *,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        global_attention_mask: Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        return super().forward(
            input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            inputs_embeds=inputs_embeds,
            labels=labels,
            global_attention_mask=global_attention_mask,
            **{"use_cache": False} | kwargs,
        )

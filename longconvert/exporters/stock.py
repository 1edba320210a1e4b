"""Export to Transformers' own `longformer`, `big_bird` and `led`, which need no code in the checkpoint."""

import inspect
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedConfig

from ..checkpoints import Checkpoint, quiet
from ..conversion.probes import difference, for_head, outputs_of, probe
from ..conversion.verify import Check, measured
from ..conversion.weights import for_saving, match_global_projections
from ..modeling.seq2seq import RESERVED_ROWS
from ..modeling.settings import Settings
from ..registry import family_of
from .layouts import HEADS, PREFIXES, renamed

DISTILBERT_FIELDS = {
    "hidden_size": "dim",
    "num_hidden_layers": "n_layers",
    "num_attention_heads": "n_heads",
    "intermediate_size": "hidden_dim",
    "hidden_act": "activation",
    "hidden_dropout_prob": "dropout",
    "attention_probs_dropout_prob": "attention_dropout",
}


def export_stock(source: Checkpoint, folder: Path) -> dict[str, Any]:
    config, family = source.config, family_of(source.config.model_type)
    settings, auto_name = Settings.from_saved(config.longconvert), family.auto_name(config.architectures)
    head = auto_name.removeprefix("AutoModel").removeprefix("For")
    stock_type = _stock_type(config, settings, head)
    stock_config = _stock_config(config, settings, stock_type)
    with torch.device("meta"), quiet():
        model = getattr(transformers, auto_name).from_config(stock_config)
    stock_config.architectures, stock_config.dtype = [type(model).__name__], config.dtype

    prefix = family.model_class(auto_name).base_model_prefix
    tensors = renamed(source.tensors(), prefix, stock_type, family.model_type, head)
    shapes = {PREFIXES[stock_type] + name: value.shape for name, value in model.base_model.state_dict().items()}
    _fit_embeddings(tensors, shapes, config, stock_config)
    if not match_global_projections(tensors, shapes):
        raise ValueError(
            f"This model's global projections are trained, and stock {stock_type} has no place for them. Keep this "
            "checkpoint, or train one that was converted with --no-global-projections."
        )
    save_file(for_saving(tensors), folder / "model.safetensors", metadata={"format": "pt"})
    stock_config.save_pretrained(folder)

    notes = _differences(config, settings, stock_type, head)
    if unused := sorted(tensors.keys() - shapes.keys() - model.state_dict().keys()):
        notes.append(f"{len(unused)} tensors that this head does not use stay in the file.")
    checks = _check(source, Checkpoint(folder), settings, auto_name)
    return {"architecture": type(model).__name__, "checks": checks, "notes": notes}


def _stock_type(config: PreTrainedConfig, settings: Settings, head: str) -> str:
    """The stock type that can hold a model. What none can hold is refused."""
    family = family_of(config.model_type).model_type
    stock_type = "big_bird" if settings.attention == "bigbird" else "led" if config.is_encoder_decoder else "longformer"
    heads = range(config.num_attention_heads)
    dilated = any(settings.dilation_of(layer, head) > 1 for layer in range(config.num_hidden_layers) for head in heads)
    activation = getattr(config, "hidden_act", getattr(config, "activation", None))
    head_is_gelu = family not in ("bert", "distilbert", "big_bird")
    obstacles = {
        f"{family} models": family not in HEADS[stock_type],
        f"the {head} head of {family}, whose arithmetic differs": head not in HEADS[stock_type].get(family, ()),
        f"{settings.attention} attention": settings.attention in ("full", "linear"),
        "dilated or block-aligned windows": dilated or settings.window_shape == "blocks",
        "causal attention or sink tokens": settings.causal or settings.sink_tokens,
        "skip_late_rows": settings.skip_late_rows,
        "embeddings narrower than the layers": getattr(config, "embedding_size", config.hidden_size)
        != config.hidden_size,
        "scaled embeddings": getattr(config, "scale_embedding", False),
        f"this masked-LM head with the activation {activation}": (
            head == "MaskedLM" and activation != "gelu" and head_is_gelu != (stock_type == "longformer")
        ),
    }
    for obstacle, present in obstacles.items():
        if present:
            raise ValueError(f"Stock {stock_type} cannot hold {obstacle}. Keep this checkpoint, or try --to onnx.")
    return stock_type


def _stock_config(config: PreTrainedConfig, settings: Settings, stock_type: str) -> PreTrainedConfig:
    config_class, saved = transformers.CONFIG_MAPPING[stock_type], config.to_dict()
    if config.model_type == "long-distilbert":
        saved |= {name: saved[own] for name, own in DISTILBERT_FIELDS.items()}
        saved |= {"type_vocab_size": 1, "layer_norm_eps": 1e-12}
    known = inspect.signature(config_class).parameters.keys() - {"architectures", "transformers_version"}
    values = {name: saved[name] for name in known & saved.keys()}
    values |= {name: saved.get(name) for name in ("bos_token_id", "eos_token_id")}
    values["pad_token_id"] = config.pad_token_id or 0
    if (separator := config.longconvert.get("separator_id")) is not None and stock_type != "led":
        values["sep_token_id"] = separator
    windows = [settings.window_of(layer) for layer in range(config.num_hidden_layers)]
    # Stock LED and BigBird pad an input to a whole window or block, and look up a position for the padding too.
    step = settings.block_size if stock_type == "big_bird" else max(windows)
    rounded = -(-settings.max_length // step) * step
    if stock_type == "big_bird":
        values |= {"attention_type": "block_sparse", "block_size": step, "num_random_blocks": settings.random_blocks}
        return config_class(**values | {"max_position_embeddings": rounded})
    if any(max(windows) % window for window in windows):
        raise ValueError(f"Stock {stock_type} needs each layer's window to divide the largest; these are {windows}.")
    values["attention_window"] = windows
    if stock_type == "led":
        values |= {"max_encoder_position_embeddings": rounded}
        return config_class(**values, max_decoder_position_embeddings=config.max_position_embeddings)
    return config_class(**values | {"max_position_embeddings": settings.max_length + values["pad_token_id"] + 1})


def _fit_embeddings(
    tensors: dict[str, Tensor], shapes: dict[str, torch.Size], config: PreTrainedConfig, stock: PreTrainedConfig
) -> None:
    """Move each position table to the stock class's first row, and add a token-type table where there was none."""
    reserved = RESERVED_ROWS if config.is_encoder_decoder else config.reserved_rows(config)
    first = stock.pad_token_id + 1 if stock.model_type == "longformer" else 0
    for name, shape in shapes.items():
        if name.endswith(("position_embeddings.weight", "embed_positions.weight")):
            table = functional.pad(tensors[name], (0, 0, first - reserved, 0))
            tensors[name] = functional.pad(table, (0, 0, 0, shape[0] - len(table)))
        elif name.endswith("token_type_embeddings.weight") and name not in tensors:
            tensors[name] = tensors[name.replace("token_type", "position")].new_zeros(shape)


def _check(source: Checkpoint, exported: Checkpoint, settings: Settings, auto_name: str) -> list[Check]:
    """Longformer and LED are compared where the window matters; BigBird where both models are dense."""
    config, is_big_bird = source.config, exported.config.model_type == "big_bird"
    if is_big_bird:
        length, dense_up_to = min(settings.max_length, 3 * settings.block_size), settings.max_length
    else:
        length, dense_up_to = min(settings.max_length, max(exported.config.attention_window) + 137, 2048), 0
    ours = source.load_whole(longconvert=config.longconvert | {"dense_up_to": dense_up_to})
    stock, info = exported.load(auto_name, dtype=torch.float32)
    inputs = probe(config, [length, max(1, length * 2 // 3)])
    inputs["global_attention_mask"] = (torch.arange(length) % 97 < 2).long() * inputs["attention_mask"]
    given = for_head(inputs, config, auto_name)
    expected = outputs_of(ours, given)
    if is_big_bird:
        del given["global_attention_mask"]
    with quiet():
        value = difference(outputs_of(stock, given), expected, inputs["attention_mask"])
    missing = [name for name in info["missing_keys"] if "pooler." not in name]  # A head that uses one shows it above.
    how = "with full attention" if is_big_bird else "with the same global tokens"
    return [
        {"name": "weights", "passed": not missing, "detail": f"tensors missing: {', '.join(missing) or 'none'}"},
        measured("export", f"the stock class against the converted model at {length} tokens, {how}", value),
    ]


def _differences(config: PreTrainedConfig, settings: Settings, stock_type: str, head: str) -> list[str]:
    notes = []
    if stock_type == "big_bird":
        block = settings.block_size
        notes.append(
            f"Long inputs give other outputs, since stock BigBird has its own pattern: three blocks of {block} tokens "
            f"(the window here is {settings.window}), the whole first and last blocks global, no "
            "global_attention_mask, and random blocks at full weight that are all block 0 in evaluation."
        )
        notes.append(
            f"Short inputs: one input of up to {(5 + 2 * settings.random_blocks) * block} tokens switches a loaded "
            "stock model to full attention for good."
        )
    else:
        if settings.dense_up_to:
            notes.append(
                f"Short inputs: the stock class has no full attention for inputs of up to {settings.dense_up_to} "
                "tokens, so those longer than half the window no longer give the source's outputs."
            )
        if settings.global_tokens != "stock":
            rule = {
                "QuestionAnswering": "what precedes the first separator, and demands exactly three separators",
                "MultipleChoice": "the second segment, and demands exactly three separators",
                "SequenceClassification": "only the first token",
            }.get(head, "no token")
            notes.append(
                f"Default global tokens: the stock class makes global {rule}. Pass global_attention_mask to get this "
                f"model's outputs (global_tokens={settings.global_tokens}); a 2 in attention_mask marks nothing."
            )
    if stock_type != "longformer":
        notes.append("Positions count from the first column, so pad on the right.")
    return notes

"""Export to Transformers' own long classes, which need no code in the checkpoint."""

import inspect
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedConfig

from ..checkpoints.checkpoint import Checkpoint, quiet
from ..conversion.weights import for_saving, match_global_projections
from ..families.family import StockLayout
from ..families.table import family_of
from ..modeling.attention.masks import skipping_late_positions
from ..modeling.settings import DECODING_FACTS, Settings
from .stock_checks import USE_ONNX, check_stock_export, refuse_blind_heads
from .stock_classes import StockLongformer, stock_class_for

NOT_CARRIED_OVER = {"longconvert", "auto_map", "custom_pipelines", "architectures", "transformers_version"}


def export_stock(source: Checkpoint, folder: Path) -> dict[str, Any]:
    """Write the weights and the config into a folder that already holds the tokenizer."""
    config = source.config
    family = family_of(config.model_type)
    auto_name = family.auto_name(config.architectures)
    head = auto_name.removeprefix("AutoModel").removeprefix("For")
    target = stock_class_for(config)
    layout = _stock_layout(target, head)
    refuse_blind_heads(source, target)

    stock_config = _stock_config(target, layout)
    with torch.device("meta"), quiet():
        model = getattr(transformers, auto_name).from_config(stock_config)
    stock_config.architectures = [type(model).__name__]
    stock_config.dtype = config.dtype
    stock_config.save_pretrained(folder)

    renames = {**layout.renames, **layout.head_renames.get(head, {})}
    tensors = _renamed(source.tensors(), family.model_class(auto_name).base_model_prefix, target.prefix, renames)
    shapes = {target.prefix + name: value.shape for name, value in model.base_model.state_dict().items()}
    _fit_embeddings(tensors, shapes, target)
    if not match_global_projections(tensors, shapes):
        raise ValueError(
            f"This model's global projections are trained, and stock {target.model_type} has no place for them. Keep "
            "this checkpoint, or train one that was converted with --no-global-projections."
        )
    _sharpen_global_queries(tensors, target.settings)
    save_file(for_saving(tensors), folder / "model.safetensors", metadata={"format": "pt"})

    checks, measurements = check_stock_export(source, folder, target)
    notes = [*target.differences(head), *measurements]
    unused = tensors.keys() - shapes.keys() - model.state_dict().keys()
    if unused:
        notes.append(f"{len(unused)} tensors that this head does not use stay in the file.")
    return {"architecture": type(model).__name__, "checks": checks, "notes": notes}


def _stock_layout(target: StockLongformer, head: str) -> StockLayout:
    """How the model fits the stock class. What that cannot hold is refused."""
    family = family_of(target.config.model_type)
    layout = family.exports.get(target.model_type)
    obstacle: str | None
    if layout is None:
        obstacle = f"{family.model_type} models"
    elif head not in layout.heads:
        obstacle = f"the {head} head of {family.model_type}, whose arithmetic differs"
    else:
        obstacle = target.obstacle()
        activation = getattr(target.config, layout.fields.get("hidden_act", "hidden_act"), None)
        if head == "MaskedLM" and layout.needs_gelu and activation != "gelu":
            obstacle = f"this masked-LM head with the activation {activation}"
        if not obstacle:
            return layout
    remedy = "Keep this checkpoint." if target.config.is_encoder_decoder else USE_ONNX
    raise ValueError(f"Stock {target.model_type} cannot hold {obstacle}. {remedy}")


def _stock_config(target: StockLongformer, layout: StockLayout) -> PreTrainedConfig:
    config_class = transformers.CONFIG_MAPPING[target.model_type]
    saved = target.config.to_dict()
    for stock_name, name in layout.fields.items():
        saved[stock_name] = saved[name]
    saved |= layout.constants

    # What is no field of the source's config is another library's setting, such as a CrossEncoder's activation.
    source_type = family_of(target.config.model_type).model_type
    side_settings = saved.keys() - transformers.CONFIG_MAPPING[source_type]().to_dict().keys()
    stock_fields = saved.keys() & inspect.signature(config_class).parameters.keys()
    values = {name: saved[name] for name in (stock_fields | side_settings) - NOT_CARRIED_OVER}
    values["bos_token_id"] = saved.get("bos_token_id")
    values["eos_token_id"] = saved.get("eos_token_id")
    values["pad_token_id"] = target.config.pad_token_id or 0
    facts = target.config.longconvert
    if facts.keys() & DECODING_FACTS:
        values["longconvert_decoding"] = {
            name: facts[name] for name in facts.keys() & {*DECODING_FACTS, "knows_no_answer"}
        }
    return config_class(**values | target.config_values())


def _renamed(
    tensors: Mapping[str, Tensor], prefix: str, stock_prefix: str, renames: dict[str, str]
) -> dict[str, Tensor]:
    """Tensors under the stock names. Those of the base model all get the stock prefix, which any head accepts."""
    has_prefix = any(name.startswith(f"{prefix}.") for name in tensors)
    base_model = rf"^{prefix}\." if has_prefix else "^(?!final_logits_bias)"
    renames = {base_model: stock_prefix} | renames
    result = {}
    for name, tensor in tensors.items():
        for old, new in renames.items():
            name = re.sub(old, new, name)
        result[name] = tensor
    return result


def _fit_embeddings(tensors: dict[str, Tensor], shapes: dict[str, torch.Size], target: StockLongformer) -> None:
    """Lay out each position table as the stock class counts, and add a token-type table where there was none."""
    config = target.config
    offset = family_of(config.model_type).table_offset(config)
    for name, shape in shapes.items():
        if name.endswith(("position_embeddings.weight", "embed_positions.weight")):
            table = tensors[name]
            if target.settings.skip_late_rows:  # The stock class counts plainly, so the skipping goes into the table.
                places = skipping_late_positions(torch.arange(target.settings.max_length), config.longconvert)
                table = torch.cat([table[:offset], table[offset + places]])
            table = functional.pad(table, (0, 0, target.position_offset - offset, 0))
            tensors[name] = functional.pad(table, (0, 0, 0, shape[0] - len(table)))
        elif name.endswith("token_type_embeddings.weight") and name not in tensors:
            tensors[name] = tensors[name.replace("token_type", "position")].new_zeros(shape)


def _sharpen_global_queries(tensors: dict[str, Tensor], settings: Settings) -> None:
    """The stock classes have no such setting, so it goes into the weights, where those have a place for it."""
    for name, tensor in tensors.items():
        layer = re.search(r"\.(\d+)\..*\.query_global\.", name)
        if layer:
            tensors[name] = tensor * settings.sharpness_of(int(layer[1]))

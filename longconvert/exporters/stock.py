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
from transformers import PreTrainedConfig, PreTrainedModel

from ..checkpoints import Checkpoint, quiet
from ..conversion.weights import for_saving, match_global_projections
from ..families.family import StockLayout
from ..families.table import family_of
from ..modeling.masks import skipping_late_positions
from ..modeling.settings import Settings
from ..verification.checks import Check, measured
from ..verification.probes import difference, for_head, outputs_of, probe
from .targets import Target, target_for


def export_stock(source: Checkpoint, folder: Path) -> dict[str, Any]:
    config, family, target = source.config, family_of(source.config.model_type), target_for(source.config)
    auto_name = family.auto_name(config.architectures)
    head = auto_name.removeprefix("AutoModel").removeprefix("For")
    layout = _stock_layout(target, head)
    stock_config = _stock_config(target, layout)
    with torch.device("meta"), quiet():
        model = getattr(transformers, auto_name).from_config(stock_config)
    stock_config.architectures, stock_config.dtype = [type(model).__name__], config.dtype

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
    stock_config.save_pretrained(folder)

    ours, (stock, info) = source.load_whole(), Checkpoint(folder).load(auto_name, dtype=torch.float32)
    notes = [*target.differences(head), *_short_input_notes(ours, stock, target, auto_name)]
    if unused := sorted(tensors.keys() - shapes.keys() - model.state_dict().keys()):
        notes.append(f"{len(unused)} tensors that this head does not use stay in the file.")
    missing = [name for name in info["missing_keys"] if "pooler." not in name]  # A head that uses one fails below.
    notes += _global_token_notes(ours, stock, target, auto_name)
    length, ours.config.longconvert = target.comparable()
    detail = f"the stock class against the converted model at {length} tokens, with {target.compared_with}"
    checks = [
        Check(name="weights", passed=not missing, detail=f"tensors missing: {', '.join(missing) or 'none'}"),
        measured("export", detail, _difference(ours, stock, target, auto_name, length)),
    ]
    return {"architecture": type(model).__name__, "checks": checks, "notes": notes}


def _stock_layout(target: Target, head: str) -> StockLayout:
    """How the model fits the stock class. What that cannot hold is refused."""
    config, family = target.config, family_of(target.config.model_type)
    layout = family.exports.get(target.model_type, StockLayout(heads=()))
    activation = getattr(config, layout.fields.get("hidden_act", "hidden_act"), None)
    obstacles = {
        f"{family.model_type} models": not layout.heads,
        f"the {head} head of {family.model_type}, whose arithmetic differs": head not in layout.heads,
        **target.obstacles(),
        f"this masked-LM head with the activation {activation}": (
            head == "MaskedLM" and layout.needs_gelu and activation != "gelu"
        ),
    }
    for obstacle, present in obstacles.items():
        if present:
            raise ValueError(
                f"Stock {target.model_type} cannot hold {obstacle}. Keep this checkpoint, or try --to onnx."
            )
    return layout


def _stock_config(target: Target, layout: StockLayout) -> PreTrainedConfig:
    config_class, saved = transformers.CONFIG_MAPPING[target.model_type], target.config.to_dict()
    saved |= {name: saved[own] for name, own in layout.fields.items()} | dict(layout.constants)
    known = inspect.signature(config_class).parameters.keys() - {"architectures", "transformers_version"}
    values = {name: saved[name] for name in known & saved.keys()}
    values |= {name: saved.get(name) for name in ("bos_token_id", "eos_token_id")}
    values |= {name: saved[name] for name in saved.keys() & {"task_specific_params"}}
    return config_class(**values | {"pad_token_id": target.config.pad_token_id or 0} | target.config_values())


def _renamed(
    tensors: Mapping[str, Tensor], prefix: str, stock_prefix: str, renames: dict[str, str]
) -> dict[str, Tensor]:
    """Tensors under the stock names. Those of the base model all get the stock prefix, which any head accepts."""
    prefixed = any(name.startswith(f"{prefix}.") for name in tensors)
    renames = {rf"^{prefix}\." if prefixed else "^(?!final_logits_bias)": stock_prefix} | renames
    result = {}
    for name, tensor in tensors.items():
        for old, new in renames.items():
            name = re.sub(old, new, name)
        result[name] = tensor
    return result


def _fit_embeddings(tensors: dict[str, Tensor], shapes: dict[str, torch.Size], target: Target) -> None:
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
        if found := re.search(r"\.(\d+)\..*\.query_global\.", name):
            tensors[name] = tensor * settings.sharpness_of(int(found[1]))


def _short_input_notes(ours: PreTrainedModel, stock: PreTrainedModel, target: Target, auto_name: str) -> list[str]:
    """What the export changes for the longest input on which the converted model has full attention."""
    settings, notes = target.settings, []
    if settings.skip_late_rows and settings.cycle_rows and settings.cycle_rows[1] + 1 < settings.dense_up_to:
        kept = settings.cycle_rows[1] + 1
        notes.append(
            f"Short inputs: the exported position embeddings are those that long inputs use. The first {kept} are the "
            f"source's, so inputs of {kept + 1} to {settings.dense_up_to} tokens end on other ones than before."
        )
    if settings.global_sharpness != 1 and target.takes_global_mask:
        notes.append(
            f"Short inputs: global_sharpness={settings.global_sharpness} is in the exported weights, and so applies to "
            "them too. To avoid that, convert with --global-sharpness 1."
        )
    if length := min(settings.dense_up_to, settings.max_length, 1024):
        value = _difference(ours, stock, target, auto_name, length)
        notes.append(f"Short inputs: on {length} random tokens, outputs differ by up to {value:.1%} of the largest.")
    return notes


def _global_token_notes(ours: PreTrainedModel, stock: PreTrainedModel, target: Target, auto_name: str) -> list[str]:
    """What a stock class that has no global tokens changes on an input that is just long enough to be sparse."""
    length = min(target.settings.dense_up_to + target.comparable()[0], target.settings.max_length)
    if target.comparable()[1].get("global_tokens") != "none" or ours.global_rule(target.settings) == "none":
        return []
    value = _difference(ours, stock, target, auto_name, length)
    return [f"Long inputs: on {length} random tokens, outputs differ by up to {value:.1%} of the largest."]


def _difference(ours: PreTrainedModel, stock: PreTrainedModel, target: Target, auto_name: str, length: int) -> float:
    inputs = probe(target.config, [length, max(1, length * 2 // 3)])
    if target.takes_global_mask:
        inputs["global_attention_mask"] = (torch.arange(length) % 97 < 2).long() * inputs["attention_mask"]
    given = for_head(inputs, target.config, auto_name)
    expected = outputs_of(ours, given)
    with quiet():
        return difference(outputs_of(stock, given), expected, inputs["attention_mask"])

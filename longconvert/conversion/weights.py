"""From a source's tensors to the converted model's. This works on the file's contents, so that none is dropped."""

import re
from collections.abc import Collection, Mapping

import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel

from ..families.family import Family
from ..families.table import family_of
from ..modeling.attention.masks import skipping_late_positions
from ..modeling.settings import TABLE_SETTINGS, Settings
from .positions import grow, is_untrained
from .settings import previous_settings, source_length_of

LEGACY_NAMES = {r"LayerNorm\.gamma$": "LayerNorm.weight", r"LayerNorm\.beta$": "LayerNorm.bias"}
# Index buffers that old versions saved. They are not weights, and have the old length.
STALE_BUFFER = re.compile(r"embeddings\.(position_ids|token_type_ids)$|h\.\d+\.attn\.(masked_)?bias$")
NAMES_SHOWN = 12


def convert_tensors(
    source: Mapping[str, Tensor], source_config: PreTrainedConfig, config: PreTrainedConfig
) -> tuple[dict[str, Tensor], list[str]]:
    """The converted tensors, which may share storage with the source's, and notes for the user."""
    family = family_of(config.model_type)
    source_family = family_of(source_config.model_type)
    with torch.device("meta"):
        model = family.model_class(family.auto_name(config.architectures))(config)
    tensors = source_family.adapt_tensors(renamed(source, source_family), source_config)
    prefix = f"{model.base_model_prefix}."
    if not any(name.startswith(prefix) for name in tensors):
        prefix = ""
    base_shapes = {prefix + name: value.shape for name, value in model.base_model.state_dict().items()}
    all_shapes = {name: value.shape for name, value in model.state_dict().items()}

    notes: list[str] = []
    table_name = prefix + family.position_table
    if table_name in base_shapes and table_name in tensors:
        settings = Settings.from_saved(config.longconvert)
        offset = family.table_offset(config)
        kept, notes = _positions_to_keep(tensors[table_name][offset:], source_config, settings)
        grown = grow(kept, settings, source_length_of(source_config))
        tensors[table_name] = torch.cat([tensors[table_name][:offset], grown])
    if not match_global_projections(tensors, base_shapes):
        raise ValueError(
            "The source has trained global projections, which these settings would discard; keep "
            "global_projections, or convert the original model."
        )
    _check_shapes(tensors, base_shapes, source_config)
    _check_shapes(tensors, {name: shape for name, shape in all_shapes.items() if name in tensors}, source_config)

    absent = head_tensors(model) - tensors.keys()
    if absent:
        notes.append(f"The source lacks {min(absent)}, so its head is random until it is trained.")
    unused = sorted(tensors.keys() - {*base_shapes, *all_shapes})
    if unused:
        shown = ", ".join(unused[:NAMES_SHOWN])
        if len(unused) > NAMES_SHOWN:
            shown += f" and {len(unused) - NAMES_SHOWN} more"
        notes.append(f"{type(model).__name__} does not use these tensors of the source: {shown}.")
    return tensors, notes


def renamed(tensors: Mapping[str, Tensor], family: Family) -> dict[str, Tensor]:
    """A source's tensors under the converted model's names."""
    result = {}
    for name, tensor in tensors.items():
        for old, new in LEGACY_NAMES.items():
            name = re.sub(old, new, name)
        if not STALE_BUFFER.search(name):
            result[family.tensor_name(name)] = tensor
    return result


def head_tensors(model: PreTrainedModel) -> set[str]:
    """The names of the tensors that a file must hold for a model's head."""
    names = {name for name in model.state_dict() if not name.startswith(f"{model.base_model_prefix}.")}
    return set() if model.base_model is model else names - {*model.all_tied_weights_keys, "final_logits_bias"}


def _positions_to_keep(table: Tensor, source_config: PreTrainedConfig, settings: Settings) -> tuple[Tensor, list[str]]:
    """All of a table, unless its added positions were never trained and another way to grow it is asked for."""
    before = previous_settings(source_config)
    source_length = source_length_of(source_config)
    if len(table) <= source_length or not before:
        return table, []
    old = Settings(**before)
    if all(getattr(old, name) == getattr(settings, name) for name in TABLE_SETTINGS):
        return table, []
    if old.positions == "restart" or is_untrained(table, old, source_length):  # With restart, none is ever read.
        return table[:source_length], []
    if old.skip_late_rows and old.cycle_rows != settings.cycle_rows:
        if settings.skip_late_rows:
            raise ValueError("The source was trained with skip_late_rows; keep its cycle_rows, or turn that off.")
        order = skipping_late_positions(torch.arange(len(table)), source_config.longconvert)
        return table[order], [
            "The source's position embeddings are kept in the order in which its long inputs read them, so short "
            "inputs that reach past its cycle_rows give other outputs. Only further ones follow `positions`."
        ]
    return table, [f"The source's {len(table)} position embeddings are kept; only further ones follow `positions`."]


def match_global_projections(tensors: dict[str, Tensor], expected: Collection[str]) -> bool:
    """Clone the global projections that a model lacks, and drop those it has no place for. False if that loses any."""
    for name in expected:
        local = name.replace("_global.", ".")
        if name not in tensors and local in tensors:
            tensors[name] = tensors[local].clone()
    for name in list(tensors):
        local = name.replace("_global.", ".")
        if name not in expected and local in expected and not torch.equal(tensors.pop(name), tensors[local]):
            return False
    return True


def _check_shapes(tensors: Mapping[str, Tensor], expected: Mapping[str, torch.Size], config: PreTrainedConfig) -> None:
    tied_or_optional = re.compile(r"pooler\.|embed_tokens\.|shared\.|^lm_head\.")
    for name, shape in expected.items():
        if name not in tensors and not tied_or_optional.search(name):
            raise ValueError(
                f"The weights lack {name}, so they are not those of the {config.model_type} in the config."
            )
        if name in tensors and tensors[name].shape != shape:
            raise ValueError(f"{name} is {tuple(tensors[name].shape)}, but the config implies {tuple(shape)}.")


def for_saving(tensors: Mapping[str, Tensor], dtype: torch.dtype | None = None) -> dict[str, Tensor]:
    """Contiguous tensors that share no storage, as safetensors wants them, in `dtype` if one is given."""
    result = {}
    seen = set()
    for name, tensor in tensors.items():
        tensor = (tensor.to(dtype) if dtype and tensor.is_floating_point() else tensor).contiguous()
        result[name] = tensor.clone() if tensor.data_ptr() in seen else tensor
        seen.add(tensor.data_ptr())
    return result

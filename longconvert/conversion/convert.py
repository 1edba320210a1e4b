"""The two ways in: `convert` for a checkpoint, and `convert_model` for a loaded model."""

import copy
import inspect
import os
import warnings
from functools import reduce
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from ..checkpoints import REPORT_FILE, Checkpoint, quiet, write_json
from ..folders import PathLike, check_output, staged
from ..hub.cards import write_conversion_card
from ..registry import family_of, is_converted
from .recipe import caveats, long_config, resolve_settings
from .side_files import set_tokenizer_length, write_side_files
from .verify import verify_quickly
from .weights import convert_tensors, for_saving, holds_head

DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16, "float64": torch.float64}


def convert(
    source: PathLike,
    output: PathLike,
    *,
    revision: str | None = None,
    token: str | bool | None = None,
    dtype: str | torch.dtype | None = None,
    overwrite: bool = False,
    trust_remote_code: bool = False,
    calibrate: PathLike | None = None,
    calibrate_seconds: float = 300,
    **settings: Any,
) -> dict[str, Any]:
    """Write a long version of a checkpoint, check it, and return a report.

    Args:
        source: A folder or a Hub id: a dense model, a converted one, or a stock Longformer or BigBird.
        output: The folder to write. It appears only once it is complete and has passed its check.
        revision: The source's revision on the Hub.
        token: A Hub token, for private models.
        dtype: The type of the saved weights. By default the source's.
        overwrite: Replace a folder that holds anything.
        trust_remote_code: Let the source's own code run, for its tokenizer and for the check.
        calibrate: Text or QA data on which to try a few settings, keeping the best. Given settings stay fixed.
        calibrate_seconds: The time budget for that.
        **settings: `max_length`, `attention`, `window` and the others in docs/converting.md.
    """
    target, dtype = check_output(output, overwrite, filter(None, [source, calibrate])), _parse_dtype(dtype)
    original = Checkpoint(source, revision, token, trust_remote_code)
    resolve_settings(original.config, settings)  # Refuses bad settings before any weights are fetched.
    tensors, calibration = original.tensors(), None
    if not holds_head(tensors, original.config):
        original.config.architectures = None
    if calibrate is not None:
        from ..calibration import choose_settings  # It brings in the data libraries.

        settings, calibration = choose_settings(original, tensors, calibrate, calibrate_seconds, settings)
    resolved = resolve_settings(original.config, settings, tensors)
    config = long_config(original.config, resolved, original.tokenizer)
    if calibration:
        config.longconvert["calibration"] = calibration
    tensors, notes = convert_tensors(tensors, original.config, config)
    config.dtype = dtype or _dtype_of(tensors)
    notes = [*caveats(original.config, resolved), *notes, *_source_notes(original)]
    report = {"architecture": config.architectures[0], "settings": resolved.to_dict(), "notes": notes}
    report |= {"calibration": calibration} if calibration else {}

    with staged(target, overwrite) as folder:
        save_file(for_saving(tensors, dtype), folder / "model.safetensors", metadata={"format": "pt"})
        del tensors
        config.save_pretrained(folder)
        write_side_files(original, folder, resolved.max_length)
        report["checks"] = verify_quickly(folder, original)
        write_conversion_card(folder, target.name, original, report["checks"])
        write_json(folder / REPORT_FILE, _origin(original, target) | report)
    return {"source": str(source), "output": str(output), **report}


def convert_model(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase | None = None, **settings: Any
) -> PreTrainedModel:
    """A long version of a loaded model, on the same device and in the same mode. `model` is untouched.

    Args:
        model: A dense model, a converted one, or a stock Longformer or BigBird, with or without a head.
        tokenizer: Gives the separator by which a QA head finds the question. Its length limit is raised in place.
        **settings: As for `convert`.
    """
    if not isinstance(model, PreTrainedModel):
        raise TypeError(f"convert_model takes a PreTrainedModel, not {type(model).__name__}; `convert` takes a name.")
    source_config = copy.deepcopy(model.config)
    source_config.architectures = [cls.__name__ for cls in type(model).__mro__]
    resolved = resolve_settings(source_config, settings, model.state_dict())
    config = long_config(source_config, resolved, tokenizer)
    tensors, notes = convert_tensors(model.state_dict(), source_config, config)
    for note in (*caveats(source_config, resolved), *notes):
        warnings.warn(note, stacklevel=2)
    converted = assemble(config, {name: tensor.clone() for name, tensor in tensors.items()}, model.dtype)
    if converted.can_generate():
        converted.generation_config = copy.deepcopy(model.generation_config)
    if tokenizer is not None:
        set_tokenizer_length(tokenizer, resolved.max_length)
    return converted.to(model.device).train(model.training)


def assemble(config: PreTrainedConfig, tensors: dict[str, Tensor], dtype: torch.dtype) -> PreTrainedModel:
    """A model that holds these very tensors."""
    family = family_of(config.model_type)
    auto_name = family.auto_name(config.architectures)
    model_class, options = family.model_class(auto_name), {}
    poolable = any("add_pooling_layer" in inspect.signature(cls.__init__).parameters for cls in model_class.__mro__)
    if auto_name == "AutoModel" and poolable and not any("pooler." in name for name in tensors):
        options["add_pooling_layer"] = False
    with quiet():
        return model_class.from_pretrained(None, config=config, state_dict=tensors, dtype=dtype, **options)


def _parse_dtype(dtype: str | torch.dtype | None) -> torch.dtype | None:
    if dtype is None or dtype == "auto":
        return None
    if (name := str(dtype).removeprefix("torch.")) not in DTYPES:
        raise ValueError(f"dtype must be auto or one of {', '.join(DTYPES)}; got {dtype!r}.")
    return DTYPES[name]


def _dtype_of(tensors: dict[str, Tensor]) -> torch.dtype:
    """The widest that the weights have, whatever a config claims."""
    return reduce(torch.promote_types, {tensor.dtype for tensor in tensors.values() if tensor.is_floating_point()})


def _source_notes(source: Checkpoint) -> list[str]:
    notes = []
    if source.tokenizer is None:
        notes.append("The source has no tokenizer, so neither has the output, and a QA head cannot find the question.")
    if getattr(source.config, "auto_map", None) and not is_converted(source.config.model_type):
        checked = "checked against it" if source.trust_remote_code else "not checked; --trust-remote-code does that"
        notes.append(f"The source has model code of its own. It was converted as the stock class, and {checked}.")
    return notes


def _origin(source: Checkpoint, target: Path) -> dict[str, str]:
    """How `verify` finds the source again."""
    if source.hub_id:
        return {"source_id": source.hub_id, "source_revision": source.folder.name}
    same_drive = source.folder.resolve().drive == target.drive
    return {"source_folder": os.path.relpath(source.folder.resolve(), target)} if same_drive else {}

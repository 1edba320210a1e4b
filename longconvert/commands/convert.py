"""The `convert` command: converts a checkpoint, checks the result and writes its card."""

import os
from functools import reduce
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from ..checkpoints.checkpoint import REPORT_FILE, Checkpoint, write_json
from ..common.folders import PathLike, check_output, staged
from ..common.options import with_keywords
from ..common.reports import Report
from ..conversion.abstaining import can_abstain, should_try_abstaining
from ..conversion.architectures import architectures_of
from ..conversion.caveats import caveats
from ..conversion.config import long_config
from ..conversion.options import SETTING_OPTIONS, with_preset
from ..conversion.probing import count_trained_positions
from ..conversion.settings import check_options, resolve_settings, should_probe
from ..conversion.side_files import check_side_files, copy_custom_code, write_side_files
from ..conversion.weights import convert_tensors, for_saving
from ..families.table import is_converted
from ..hub.cards import write_conversion_card
from ..tasks.table import task_of
from ..verification.checks import Check
from ..verification.verify import verify_quickly

DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16, "float64": torch.float64}


class ConversionReport(Report):
    source: str
    output: str
    architecture: str
    task: str
    settings: dict[str, Any]
    trusted_positions: int | None = None  # How many of the source's positions were measured to work.
    notes: list[str]
    checks: list[Check]


@with_keywords(SETTING_OPTIONS, unset=True)
def convert(
    source: PathLike,
    output: PathLike,
    *,
    preset: str | None = None,
    revision: str | None = None,
    token: str | bool | None = None,
    dtype: str | torch.dtype | None = None,
    overwrite: bool = False,
    trust_remote_code: bool = False,
    **settings: Any,
) -> ConversionReport:
    """Write a long version of a checkpoint, check it, and return a report.

    Args:
        source: A folder or a Hub id: a dense model, a converted one, or a stock Longformer or BigBird.
        output: The folder to write. It appears only once it is complete and has passed its check.
        preset: The settings of a paper: `longformer-paper` or `bigbird-paper`. Those that you give overrule it.
        revision: The source's revision on the Hub.
        token: A Hub token, for private models.
        dtype: The type of the saved weights. By default the source's.
        overwrite: Replace an earlier output: a folder with a model that longconvert wrote, and nothing else.
        trust_remote_code: Let the source's own code run, for its tokenizer and for the check.
        **settings: `max_length`, `attention`, `window` and the others in docs/converting.md.
    """
    target = check_output(output, overwrite, [source])
    dtype = _parse_dtype(dtype)
    original = Checkpoint(source, revision, token, trust_remote_code)
    settings = with_preset(preset, settings)
    check_options(original.config, settings)
    check_side_files(original)
    tensors = original.tensors()
    original.require_finite(tensors)
    original.config.architectures = architectures_of(original.config, tensors)

    trained_positions, abstains = _try_source(original, settings)
    resolved = resolve_settings(original.config, settings, tensors, trained_positions)
    config = long_config(original.config, resolved, original.tokenizer)
    if abstains:
        config.longconvert["knows_no_answer"] = True
    tensors, notes = convert_tensors(tensors, original.config, config)
    config.dtype = dtype or _dtype_of(tensors)
    tensors = for_saving(tensors, dtype)
    notes = [*caveats(original.config, resolved, tensors), *notes, *_source_notes(original)]

    with staged(target, overwrite) as folder:
        save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
        del tensors
        copy_custom_code(original, folder)
        config.save_pretrained(folder)
        write_side_files(original, folder, resolved.max_length)
        report = ConversionReport(
            source=str(source),
            output=str(output),
            architecture=config.architectures[0],
            task=task_of(Checkpoint(folder)).name,
            settings=resolved.to_dict(),
            trusted_positions=trained_positions,
            notes=notes,
            checks=verify_quickly(folder, original),
        )
        write_conversion_card(folder, target.name, original, report.checks)
        saved = {name: value for name, value in report.items() if name not in ("source", "output")}
        write_json(folder / REPORT_FILE, _origin(original, target) | saved)
    return report


def _try_source(source: Checkpoint, settings: dict[str, Any]) -> tuple[int | None, bool]:
    """What only running a source tells: how many of its positions work, and whether it can decline to answer."""
    probes = should_probe(source.config, source.tokenizer, settings)
    asks = should_try_abstaining(source.config, source.tokenizer)
    if not probes and not asks:
        return None, False
    model, _ = source.load(dtype=torch.float32)
    trained_positions = count_trained_positions(model, source.tokenizer, source.config) if probes else None
    return trained_positions, asks and can_abstain(model, source.tokenizer)


def _parse_dtype(dtype: str | torch.dtype | None) -> torch.dtype | None:
    if dtype is None or dtype == "auto":
        return None
    name = str(dtype).removeprefix("torch.")
    if name not in DTYPES:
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

"""Checks a converted checkpoint against its source, against the oracle, and as a stranger would load it."""

import inspect
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel
from transformers.dynamic_module_utils import get_relative_import_files

from ..checkpoints import REPORT_FILE, Checkpoint, read_json
from ..folders import PathLike
from ..modeling.settings import Settings
from ..registry import family_of
from ..reports import describe
from .layers import attention_modules
from .oracle import dense_attend, dense_oracle
from .probes import difference, encoder_of, for_head, outputs_of, probe
from .recipe import exact_length

TOLERANCE = 1e-4
LONGEST_ORACLE_INPUT = 2048

Check = dict[str, Any]


class VerificationError(ValueError):
    """A checkpoint or an export failed its check. `report` holds every figure."""

    def __init__(self, message: str, report: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.report = report or {}


def verify(
    model: PathLike,
    source: PathLike | None = None,
    *,
    revision: str | None = None,
    token: str | bool | None = None,
    trust_remote_code: bool = False,
) -> dict[str, Any]:
    """Check a converted checkpoint and return the report; raise `VerificationError` if a check fails.

    Args:
        model: The converted checkpoint: a folder or a Hub id.
        source: What to compare short inputs with. By default the source that `convert` recorded, if the model has
            not been trained since and the source is still there.
        revision: The revision of `model` on the Hub.
        token: A Hub token, for private models.
        trust_remote_code: Run model code that is not this version's own.
    """
    checkpoint = Checkpoint(model, revision, token)
    checkpoint.require_converted()
    original = _recorded_source(checkpoint) if source is None else Checkpoint(source)
    if original is not None:
        original.token, original.trust_remote_code = token, trust_remote_code
    loaded, info = checkpoint.load(dtype=torch.float32)
    checks = [
        *_against_source(checkpoint, loaded, info, original, quick=False),
        _against_oracle(loaded),
        *_as_stranger(checkpoint, loaded, trust_remote_code),
    ]
    return conclude(model, checks)


def verify_quickly(folder: Path, source: Checkpoint) -> list[Check]:
    """The part that `convert` runs: a reload, short inputs against the source, and one layer against the oracle."""
    checkpoint = Checkpoint(folder)
    loaded, info = checkpoint.load(dtype=torch.float32)
    checks = [*_against_source(checkpoint, loaded, info, source, quick=True), _layer_against_oracle(loaded)]
    return conclude(f"The conversion of {source.name}", checks)["checks"]


def measured(name: str, detail: str, value: float, tolerance: float = TOLERANCE) -> Check:
    shown = value if math.isfinite(value) else None
    return {"name": name, "passed": value <= tolerance, "detail": detail, "difference": shown, "tolerance": tolerance}


def conclude(subject: PathLike, checks: list[Check]) -> dict[str, Any]:
    failed = [check for check in checks if check["passed"] is False]
    report = {"model": str(subject), "passed": not failed, "checks": checks}
    if failed:
        raise VerificationError(f"{subject} failed verification: {'; '.join(map(describe, failed))}.", report)
    return report


def _recorded_source(checkpoint: Checkpoint) -> Checkpoint | None:
    path = checkpoint.folder / REPORT_FILE
    recorded = read_json(path) if path.is_file() else {}
    if "source_id" in recorded:
        return Checkpoint(recorded["source_id"], recorded.get("source_revision"))
    folder = checkpoint.folder.resolve() / recorded["source_folder"] if "source_folder" in recorded else None
    return Checkpoint(folder) if folder and (folder / "config.json").is_file() else None


def _against_source(
    checkpoint: Checkpoint, model: PreTrainedModel, info: dict[str, Any], source: Checkpoint | None, quick: bool
) -> list[Check]:
    missing = set(info["missing_keys"])
    if source is None:
        reason = "no source is on record (the model was trained, or its source has moved); pass --source to compare"
        return [_complete({name for name in missing if "pooler." not in name}), _skipped("source", reason)]
    config, settings = model.config, Settings.from_saved(model.config.longconvert)
    if family_of(source.config.model_type) != family_of(config.model_type) or any(
        getattr(source.config, size) != getattr(config, size) for size in ("hidden_size", "vocab_size")
    ):
        raise ValueError(f"{source.name} is a different model, and cannot be the source of {checkpoint.name}.")
    auto_name = family_of(config.model_type).auto_name(config.architectures)
    # A conversion to a narrower type is compared with the source rounded the same way.
    original, original_info = source.load(auto_name, dtype=checkpoint.config.dtype or torch.float32)
    never_there = {name.replace("longformer.", "roberta.") for name in original_info["missing_keys"]}
    checks = [_complete(missing - never_there)]
    limit = exact_length(source.config, settings)
    if not limit:
        return [*checks, _skipped("source", "these settings do not keep the source's outputs")]
    longest = min(limit, 24 if quick else 1024)
    lengths = [longest, max(1, longest * 3 // 5)]
    inputs = probe(config, lengths)
    if missing and auto_name != "AutoModel":  # The head is random on both sides.
        model, original = model.base_model, original.base_model
        auto_name = "AutoModel"
    given = for_head(inputs, config, auto_name)
    value = difference(outputs_of(model, given), outputs_of(original.float(), given), inputs["attention_mask"])
    return [*checks, measured("source", f"against the source at {lengths[1]} and {longest} tokens", value)]


def _complete(missing: set[str]) -> Check:
    detail = f"{len(missing)} tensors are missing, such as {min(missing)}" if missing else "no tensor is missing"
    return {"name": "weights", "passed": not missing, "detail": detail}


def _skipped(name: str, reason: str) -> Check:
    return {"name": name, "passed": None, "detail": reason}


def _sparse_length(settings: Settings) -> int:
    """A length at which the pattern leaves something out, if one is affordable."""
    length = max(settings.dense_up_to, settings.window_of(0) // 2) + 137
    return min(length, settings.max_length, LONGEST_ORACLE_INPUT)


def _against_oracle(model: PreTrainedModel) -> Check:
    settings = Settings.from_saved(model.config.longconvert)
    length = min(_sparse_length(settings) + 384, settings.max_length)
    encoder, inputs = encoder_of(model), probe(model.config, [length])
    with dense_oracle(encoder):
        expected = outputs_of(encoder, inputs)
    value = difference(outputs_of(encoder, inputs), expected, inputs["attention_mask"])
    return measured("oracle", f"the fast path against dense masked attention at {length} tokens", value)


@torch.no_grad()
def _layer_against_oracle(model: PreTrainedModel) -> Check:
    module = attention_modules(model)[0]
    length = _sparse_length(module.settings)
    hidden = torch.randn(1, length, model.config.hidden_size, generator=torch.Generator().manual_seed(0))
    mask = torch.zeros(1, length, dtype=torch.long)
    mask[0, 0], mask[0, length - length // 100 :] = 1, -1
    got, expected = module.attend(hidden, mask)[0], dense_attend(module, hidden, mask)[0]
    value = difference({"output": got}, {"output": expected}, mask + 1)
    return measured("oracle", f"one layer against dense masked attention at {length} tokens", value)


def _as_stranger(checkpoint: Checkpoint, model: PreTrainedModel, trust_remote_code: bool) -> list[Check]:
    if not trust_remote_code and (name := _foreign_code(checkpoint)):
        raise ValueError(
            f"{name} in {checkpoint.name} is not this version's code. Pass --trust-remote-code to run it, or convert "
            "the checkpoint again to renew it."
        )
    config = model.config
    length = config.longconvert["max_length"]
    short = probe(config, [min(length, 64)])
    auto_name = family_of(config.model_type).auto_name(config.architectures)
    with tempfile.TemporaryDirectory() as scratch:
        exchange = Path(scratch, "exchange.pt")
        torch.save([short, probe(config, [length])], exchange)
        script = Path(__file__).with_name("stranger.py").read_text(encoding="utf-8")
        run = subprocess.run(
            [sys.executable, "-c", script, checkpoint.folder.resolve(), auto_name, exchange],
            env=os.environ | {"HF_MODULES_CACHE": scratch, "HF_HUB_OFFLINE": "1"},
            cwd=scratch,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if run.returncode:
            cause = (run.stderr.strip().splitlines() or [f"exit status {run.returncode}"])[-1]
            return [{"name": "alone", "passed": False, "detail": f"it does not run without longconvert: {cause}"}]
        states, finite, returned = torch.load(exchange)
    value = difference({"last_hidden_state": states}, outputs_of(encoder_of(model), short), short["attention_mask"])
    detail = f"a pass over {length} tokens gives {'finite' if finite else 'NaN or infinite'} outputs"
    return [
        measured("alone", "its own code, in a process without longconvert, against this package", value),
        {"name": "full_length", "passed": finite and returned == length, "detail": detail},
    ]


def _foreign_code(checkpoint: Checkpoint) -> str | None:
    """The first thing that loading with `trust_remote_code` would run and that this package does not itself hold."""
    saved = read_json(checkpoint.folder / "config.json").get("auto_map", {})
    if saved.items() - checkpoint.config.auto_map.items() or (checkpoint.folder / "adapter_config.json").exists():
        return "The auto_map"
    family_file = inspect.getfile(type(checkpoint.config))
    for own in map(Path, [family_file, *get_relative_import_files(family_file)]):
        shipped = checkpoint.folder / own.name
        if shipped.exists() and shipped.read_bytes().splitlines() != own.read_bytes().splitlines():
            return own.name
    return None

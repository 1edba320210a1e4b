"""Checks a converted checkpoint against its source, against the oracle, and with its own code alone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel

from ..backends.oracle import OracleBackend
from ..backends.registry import attention_modules, using_backend
from ..checkpoints.checkpoint import Checkpoint
from ..common.folders import PathLike, check_picture, staged_file
from ..common.reports import command
from ..conversion.caveats import exact_length
from ..families.table import family_of
from ..modeling.settings import Settings
from .checks import Check, VerificationReport, conclude, measured
from .probes import TAKES_DECODER_INPUT, encoder_of, for_head, largest_difference, outputs_of, probe
from .shipped_code import check_code
from .standalone import check_standalone
from .sweep import draw, sweep

LONGEST_ORACLE_INPUT = 2048
# The longest inputs on which a model is compared with its source: by `convert`, and by `verify`.
QUICK_LENGTH = 24
THOROUGH_LENGTH = 1024


def verify(
    model: PathLike,
    source: PathLike | None = None,
    *,
    revision: str | None = None,
    token: str | bool | None = None,
    trust_remote_code: bool = False,
    plot: PathLike | None = None,
    overwrite: bool = False,
) -> VerificationReport:
    """Check a converted checkpoint and return the report; raise `VerificationError` if a check fails.

    Args:
        model: The converted checkpoint: a folder or a Hub id.
        source: What to compare short inputs with. By default the source that `convert` recorded, if the model has
            not been trained since and the source is still there.
        revision: The revision of `model` on the Hub.
        token: A Hub token, for private models.
        trust_remote_code: Run model code that no release of longconvert wrote.
        plot: A picture to write of the report's `sweep`, which shows any stretch of a long input that is read badly.
        overwrite: Replace `plot` if it exists.
    """
    picture = check_picture(plot, [model, source or model], overwrite=overwrite) if plot else None
    checkpoint = Checkpoint(model, revision, token)
    checkpoint.require_converted()
    code = check_code(checkpoint)
    if code.passed is None and not trust_remote_code:
        raise ValueError(
            f"In {model}, {code.detail}. Read it, and pass --trust-remote-code to run it. To renew longconvert's own "
            f"code, run: {command('convert', model, 'OUTPUT')}"
        )
    original = checkpoint.recorded_source() if source is None else Checkpoint(source)
    if original is not None:
        original.token = token
        original.trust_remote_code = trust_remote_code

    loaded, info = checkpoint.load(dtype=torch.float32)
    checks = [
        *_against_source(checkpoint, loaded, info, original, THOROUGH_LENGTH),
        _beyond_rounding(_against_oracle, loaded),
        code,
        *check_standalone(checkpoint.folder, loaded),
    ]
    report = conclude(model, checks)
    result = sweep(loaded, checkpoint.tokenizer)
    report.sweep = result
    if picture:
        if result is None:
            raise ValueError(f"{model} passed, but a sweep to plot takes position embeddings and a tokenizer.")
        with staged_file(picture) as stage:
            draw(result, stage)
    return report


def verify_quickly(folder: Path, source: Checkpoint) -> list[Check]:
    """The part that `convert` runs: a reload, short inputs against the source, and one layer against the oracle."""
    checkpoint = Checkpoint(folder)
    loaded, info = checkpoint.load(dtype=torch.float32)
    checks = [*_against_source(checkpoint, loaded, info, source, QUICK_LENGTH), _layer_against_oracle(loaded)]
    return conclude(f"The conversion of {source.name}", checks).checks


def _against_source(
    checkpoint: Checkpoint, model: PreTrainedModel, info: dict[str, Any], source: Checkpoint | None, longest: int
) -> list[Check]:
    """Check that no tensor was lost, and that inputs of up to `longest` tokens give the source's outputs."""
    missing = set(info["missing_keys"])
    if source is None:
        reason = "no source is on record (the model was trained, or its source has moved); pass --source to compare"
        return [_complete({name for name in missing if "pooler." not in name}), _skipped("source", reason)]

    config = model.config
    family = family_of(source.config.model_type).narrowed(config.architectures)
    same_sizes = source.config.hidden_size == config.hidden_size and source.config.vocab_size == config.vocab_size
    if family.long_type != config.model_type or not same_sizes:
        raise ValueError(f"{source.name} is a different model, and cannot be the source of {checkpoint.name}.")
    auto_name = family_of(config.model_type).auto_name(config.architectures)
    # A conversion to a narrower type is compared with the source rounded the same way.
    dtype = checkpoint.config.dtype or torch.float32
    original, original_info = source.load(family.stock_auto_name(auto_name), dtype=dtype)
    missing_in_source = {family.tensor_name(name) for name in original_info["missing_keys"]}
    complete = _complete(missing - missing_in_source)

    longest = min(longest, exact_length(source.config, model.current_settings()))
    if not longest:
        return [complete, _skipped("source", "these settings do not keep the source's outputs")]
    if config.is_encoder_decoder and auto_name not in TAKES_DECODER_INPUT:
        longest = min(longest, config.decoder_length())
    if missing and auto_name != "AutoModel":  # The head is random on both sides.
        model = model.base_model
        original = original.base_model
        auto_name = "AutoModel"
    compare = partial(_same_outputs, auto_name=auto_name, longest=longest)
    return [complete, _beyond_rounding(compare, model, original.float())]


def _beyond_rounding(compare: Callable[..., Check], *models: PreTrainedModel) -> Check:
    """Compare float32 models, and if they differ, again in float64: a fault stays there, and rounding does not.

    Some models, such as ModernBERT, magnify the rounding of float32 past the tolerance.
    """
    check = compare(*models)
    if check.passed:
        return check
    check = compare(*(model.double() for model in models))
    check.detail += ", in float64"
    for model in models:
        model.float()
    return check


def _same_outputs(model: PreTrainedModel, source: PreTrainedModel, auto_name: str, longest: int) -> Check:
    shorter = max(1, longest * 3 // 5)
    batch = probe(model.config, [longest, shorter])
    inputs = for_head(batch, model.config, auto_name)
    difference = largest_difference(outputs_of(model, inputs), outputs_of(source, inputs), batch["attention_mask"])
    return measured("source", f"against the source at {shorter} and {longest} tokens", difference)


def _complete(missing: set[str]) -> Check:
    detail = f"{len(missing)} tensors are missing, such as {min(missing)}" if missing else "no tensor is missing"
    return Check(name="weights", passed=not missing, detail=detail)


def _skipped(name: str, reason: str) -> Check:
    return Check(name=name, passed=None, detail=reason)


def _sparse_length(settings: Settings) -> int:
    """A length at which the pattern leaves something out, if the model takes one."""
    length = max(settings.dense_up_to, settings.window_of(0) // 2) + 137
    return min(length, settings.max_length)


@contextmanager
def _sparse_within_reach(model: PreTrainedModel) -> Iterator[None]:
    """Narrow a model that turns sparse only past what the oracle can afford, or its sparse code would not run."""
    saved = dict(model.config.longconvert)
    settings = model.current_settings()
    if _sparse_length(settings) > LONGEST_ORACLE_INPUT:
        model.config.longconvert = {"dense_up_to": min(settings.dense_up_to, 512), "window": 512}
    try:
        yield
    finally:
        model.config.longconvert = saved


def _against_oracle(model: PreTrainedModel) -> Check:
    with _sparse_within_reach(model):
        settings = model.current_settings()
        length = min(_sparse_length(settings) + 384, settings.max_length)
        encoder = encoder_of(model)
        inputs = probe(model.config, [length])
        with using_backend(encoder, OracleBackend()):
            expected = outputs_of(encoder, inputs)
        difference = largest_difference(outputs_of(encoder, inputs), expected)
    return measured("oracle", f"the fast path against dense masked attention at {length} tokens", difference)


@torch.no_grad()
def _layer_against_oracle(model: PreTrainedModel) -> Check:
    with _sparse_within_reach(model):
        module = attention_modules(model)[0]
        length = _sparse_length(module.settings)
        hidden = torch.randn(1, length, model.config.hidden_size, generator=torch.Generator().manual_seed(0))
        mask = torch.zeros(1, length, dtype=torch.long)
        mask[0, 0] = 1  # A global token.
        mask[0, length - length // 100 :] = -1  # Some padding.
        got = module.attend(hidden, mask)[0]
        with using_backend(module, OracleBackend()):
            expected = module.attend(hidden, mask)[0]
        difference = largest_difference({"output": got}, {"output": expected}, mask + 1)
    return measured("oracle", f"one layer against dense masked attention at {length} tokens", difference)

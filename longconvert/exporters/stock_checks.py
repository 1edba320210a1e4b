"""Checks an export to one of Transformers' own classes: its weights, and what a user who calls it gets."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ..checkpoints.checkpoint import Checkpoint, quiet, read_json
from ..conversion.defaults import head_of
from ..verification.checks import Check, VerificationError, measured
from ..verification.probes import for_head, largest_difference, outputs_of, probe, typical_difference
from .samples import long_length, sample_inputs
from .stock_classes import StockLongformer

USE_ONNX = "Export it --to onnx, which keeps the converted model's outputs."
# A stock class has other default global tokens. Beyond these differences in the outputs, real checkpoints' scores fell:
# docs/shipping.md has the measurements.
PLAIN_CALL_LIMIT = 0.12
MASKED_LM_LIMIT = 0.21
LONGEST_SHORT_INPUT = 1024
# The cards of these heads mark the question, since stock Longformer's own rule demands exactly three separators.
MARKS_QUESTION = ("AutoModelForQuestionAnswering", "AutoModelForMultipleChoice")


def refuse_blind_heads(source: Checkpoint, target: StockLongformer) -> None:
    """Refuse a model that needs global tokens which the stock class lacks, and which its callers cannot mark."""
    if target.settings.global_tokens in ("stock", "none") or not target.takes_global_mask:
        return
    if head_of(source.config).ranks and target.settings.global_tokens != "first":
        raise ValueError(
            f"Stock {target.model_type} does not make the query global, so this reranker would give all long "
            f"documents the same score. {USE_ONNX}"
        )
    if _pools_first_token(source.folder):
        raise ValueError(
            f"Stock {target.model_type} does not make the first token global, so this embedder, which returns that "
            f"token's state, would overlook the end of a long text. {USE_ONNX}"
        )


def _pools_first_token(folder: Path) -> bool:
    for path in folder.glob("*_Pooling/config.json"):
        pooling = read_json(path)
        if pooling.get("pooling_mode_cls_token") or "cls" in pooling.get("pooling_mode", ()):
            return True
    return False


@dataclass(frozen=True)
class _Models:
    """The converted model and its export."""

    converted: PreTrainedModel
    stock: PreTrainedModel
    target: StockLongformer

    def outputs(self, model: PreTrainedModel, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        config = self.target.config
        with quiet():
            return outputs_of(model, for_head(inputs, config, head_of(config).auto_name))

    def difference_on_random_tokens(self, length: int) -> float:
        """With the same global tokens in both, where the stock class takes any."""
        inputs = probe(self.target.config, [length, max(1, length * 2 // 3)])
        if self.target.takes_global_mask:
            inputs["global_attention_mask"] = (torch.arange(length) % 97 < 2) * inputs["attention_mask"]
        expected = self.outputs(self.converted, inputs)
        return largest_difference(self.outputs(self.stock, inputs), expected, inputs["attention_mask"])


def check_stock_export(source: Checkpoint, folder: Path, target: StockLongformer) -> tuple[list[Check], list[str]]:
    """The checks, and notes on what the export changes for short inputs."""
    exported = Checkpoint(folder)
    stock, info = exported.load(head_of(source.config).auto_name, dtype=torch.float32)
    models = _Models(source.load_whole(), stock, target)

    missing = [name for name in info["missing_keys"] if "pooler." not in name]  # A head that uses one fails below.
    weights = Check(name="weights", passed=not missing, detail=f"tensors missing: {', '.join(missing) or 'none'}")
    as_called = _check_as_called(models, exported.tokenizer)  # First, since a short input changes stock BigBird.
    notes = _short_input_notes(models)

    length = target.comparable_length
    models.converted.config.longconvert = target.comparable_settings
    detail = f"the exported weights against the converted model's at {length} tokens, with {target.compared_with}"
    arithmetic = measured("arithmetic", detail, models.difference_on_random_tokens(length))
    checks = [weights, arithmetic, as_called]
    if arithmetic.passed and not as_called.passed:
        remedy = "Keep this checkpoint." if source.config.is_encoder_decoder else USE_ONNX
        if target.model_type != "big_bird":
            remedy += " Or convert it with --global-tokens stock, and train that."
        raise VerificationError(
            f"Stock {target.model_type} would give wrong results for {source.name}; {as_called.description}. {remedy}"
        )
    return checks, notes


def _check_as_called(models: _Models, tokenizer: PreTrainedTokenizerBase | None) -> Check:
    """The stock class on a long text, as the card's snippet calls it, against the converted model's defaults."""
    config = models.target.config
    head = head_of(config)
    length = long_length(config)
    differences = []
    for with_question in {head.takes_question, head.takes_pair}:  # A classifier may get one text or two.
        inputs = sample_inputs(config, tokenizer, [length], with_question)
        expected = models.outputs(models.converted, inputs)
        if models.target.takes_global_mask and head.auto_name in MARKS_QUESTION:
            is_separator = inputs["input_ids"] == models.stock.config.sep_token_id
            inputs["global_attention_mask"] = (is_separator.cumsum(1) == 0).long()
        differences.append(typical_difference(models.outputs(models.stock, inputs), expected, inputs["attention_mask"]))
    detail = f"the stock class, called as its card does, against the converted model on {length} tokens, on average"
    limit = MASKED_LM_LIMIT if head.auto_name == "AutoModelForMaskedLM" else PLAIN_CALL_LIMIT
    return measured("export", detail, float(torch.tensor(differences).max()), limit)


def _short_input_notes(models: _Models) -> list[str]:
    """What the export changes for the longest input on which the converted model has full attention."""
    settings = models.target.settings
    notes = []
    if settings.skip_late_rows and settings.cycle_rows and settings.cycle_rows[1] + 1 < settings.dense_up_to:
        kept = settings.cycle_rows[1] + 1
        notes.append(
            f"Short inputs: the exported position embeddings are those that long inputs use. The first {kept} are the "
            f"source's, so inputs of {kept + 1} to {settings.dense_up_to} tokens end on other ones than before."
        )
    if settings.global_sharpness != 1 and models.target.takes_global_mask:
        notes.append(
            f"Short inputs: global_sharpness={settings.global_sharpness} is in the exported weights, and so applies to "
            "them too. To avoid that, convert with --global-sharpness 1."
        )
    length = min(settings.dense_up_to, settings.max_length, LONGEST_SHORT_INPUT)
    if length:
        value = models.difference_on_random_tokens(length)
        notes.append(f"Short inputs: on {length} random tokens, outputs differ by up to {value:.1%} of the largest.")
    return notes

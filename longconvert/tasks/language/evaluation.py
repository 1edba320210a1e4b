"""Scoring a masked or a causal language model on long texts."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from tqdm.auto import tqdm
from transformers import PreTrainedModel

from ...checkpoints import Checkpoint, usable_length, window_length
from ...data.records import EVALUATION_SPLITS
from ...folders import PathLike
from ...reports import command
from .corpus import Corpus, pack
from .objectives import IGNORED, Objective, summed_loss

AUTO_NAMES = {False: "AutoModelForMaskedLM", True: "AutoModelForCausalLM"}


def evaluate_mlm(model: PathLike, data: Corpus, **options: Any) -> dict[str, Any]:
    """The `loss` in nats and the `bits_per_token` on 15% of the tokens, masked the same way for every model.

    Args:
        model: A converted or a stock checkpoint.
        data: Text files, a folder of them, or a table or dataset with a `text` column. It is packed to full length.
        **options: `baseline`, a source to score over chunks of its own length; `max_length`, the tokens in a row;
            `max_rows`, how many rows to score from the start; `split` and `subset` of a dataset; `device`.
    """
    return _evaluate(False, model, data, **options)


def evaluate_lm(model: PathLike, data: Corpus, **options: Any) -> dict[str, Any]:
    """As `evaluate_mlm`, for a causal model and on every next token."""
    return _evaluate(True, model, data, **options)


def _evaluate(
    causal: bool,
    model: PathLike,
    data: Corpus,
    *,
    baseline: PathLike | None = None,
    max_length: int | None = None,
    max_rows: int | None = None,
    split: str | None = None,
    subset: str | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    checkpoint, source = Checkpoint(model), None if baseline is None else Checkpoint(baseline)
    length, tokenizer = window_length(checkpoint.config, max_length), checkpoint.require_tokenizer()
    if source is not None and source.require_tokenizer().get_vocab() != tokenizer.get_vocab():
        raise ValueError(f"{baseline} has another vocabulary than {model}, so their losses cannot be compared.")
    objective = Objective(tokenizer, causal)
    rows = pack(data, tokenizer, length, [split] if split else EVALUATION_SPLITS, subset, max_rows)

    def run(checkpoint: Checkpoint) -> dict[str, Any]:
        results = row_losses(load_language_model(checkpoint, causal, device), objective, rows["tokens"])
        return summarize(list(tqdm(results, desc=str(checkpoint.name), total=len(rows), unit="row", disable=None)))

    report = {"length": length, **run(checkpoint)}
    return report if source is None else report | {"baseline": {"chunks": run(source)}}


def load_language_model(checkpoint: Checkpoint, causal: bool, device: str | None) -> PreTrainedModel:
    check_objective(checkpoint, causal)
    cure = f"Train one with: {command('train', 'lm' if causal else 'mlm', checkpoint.name, 'OUTPUT', '--data', 'FILE')}"
    return checkpoint.load_trained(AUTO_NAMES[causal], "language-model", cure, device)


def check_objective(checkpoint: Checkpoint, causal: bool) -> None:
    if checkpoint.config.is_encoder_decoder:
        raise ValueError(f"{checkpoint.name} is an encoder-decoder; train and score it with Seq2SeqTrainer.")
    if causal != checkpoint.config.model_type.endswith("gpt2"):
        raise ValueError(f"{checkpoint.name} is {'not ' if causal else ''}causal; use `{'mlm' if causal else 'lm'}`.")


@torch.no_grad()
def row_losses(model: PreTrainedModel, objective: Objective, rows: Iterable[Sequence[int]]) -> Iterator[dict[str, Any]]:
    """For each row: the summed loss, the tokens predicted and the seconds. A shorter model reads it in chunks."""
    for tokens in rows:
        began = time.perf_counter()
        chunks = objective.chunks(objective.example(tokens), usable_length(model.config))
        batch = {name: tensor.to(model.device) for name, tensor in objective.batch(chunks).items()}
        total = float(summed_loss(model, model.get_output_embeddings(), batch))
        count = int((batch["labels"] != IGNORED).sum())
        yield {"summed_loss": total, "tokens": count, "seconds": time.perf_counter() - began}


def summarize(results: list[dict[str, Any]]) -> dict[str, Any]:
    total, tokens, seconds = (sum(row[name] for row in results) for name in ("summed_loss", "tokens", "seconds"))
    return {"rows": len(results), "tokens": tokens, **loss_metrics(total / tokens), "seconds": seconds}


def loss_metrics(loss: float) -> dict[str, float]:
    return {"loss": loss, "bits_per_token": loss / math.log(2), "perplexity": math.exp(min(loss, 700))}

"""Embedding and reranking, as the commands and the cards know them."""

import json
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ...common.options import option
from ..core.options import WITH_DATA, QuestionOptions, SampleOptions, SkimOptions
from ..core.spec import TaskSpec, is_classifier, is_reranker

if TYPE_CHECKING:
    from ...checkpoints.checkpoint import Checkpoint


@dataclass(frozen=True, kw_only=True)
class EmbedOptions(SampleOptions, QuestionOptions, SkimOptions):
    query_column: str | None = option(
        None, "The column that holds the query. By default found by its name.", commands=WITH_DATA
    )
    truncate: bool = option(
        False, "Train on the beginnings of texts that are too long, which are otherwise refused.", commands=("train",)
    )
    query_prompt: str | None = option(
        None, "A text to put before each query, such as E5's \"query: \". By default the checkpoint's.", metavar="TEXT"
    )
    document_prompt: str | None = option(
        None,
        "A text to put before each document, such as E5's \"passage: \". By default the checkpoint's.",
        metavar="TEXT",
    )
    passage_tokens: int | None = option(
        None,
        "Late chunking: read the whole document, then give a vector for each passage of about this many tokens, or "
        "with 0 one for the document. By default 0, except that a long document ranks by its best passage of 256.",
        commands=("evaluate", "predict"),
        least=0,
    )
    relevant_label: str | None = option(
        None,
        "Of a reranker with several labels, the one that means relevant. By default told from their names.",
        commands=("evaluate", "predict"),
        metavar="LABEL",
    )
    candidates: int = option(
        20,
        "How many documents a reranker orders for each query: the relevant ones, any hard negatives, and others "
        "at random. By default 20.",
        commands=("evaluate",),
        least=2,
    )


def saved_model_type(checkpoint: "Checkpoint") -> str | None:
    """What sentence-transformers saved a checkpoint as, if it did."""
    path = checkpoint.folder / "config_sentence_transformers.json"
    default = "SentenceTransformer" if (checkpoint.folder / "modules.json").is_file() else None
    return json.loads(path.read_bytes()).get("model_type", default) if path.is_file() else default


def has_head_in_modules(checkpoint: "Checkpoint") -> bool:
    """Whether it is a CrossEncoder whose score comes from modules after the encoder, such as Pooling and Dense."""
    return saved_model_type(checkpoint) == "CrossEncoder" and not is_classifier(checkpoint)


def _saved_length(checkpoint: "Checkpoint") -> int | None:
    """sentence-transformers' `max_seq_length`, which for an unconverted model may be less than its positions allow."""
    from ...checkpoints.checkpoint import usable_length

    path = checkpoint.folder / "sentence_bert_config.json"
    saved = json.loads(path.read_bytes()).get("max_seq_length") if path.is_file() else None
    return min(saved or checkpoint.require_tokenizer().model_max_length, usable_length(checkpoint.config))


EMBED = TaskSpec(
    name="embed",
    predictor="embedding.predicting.EmbedPredictor",
    reader="embedding.reading.SearchReader",
    scorer="embedding.scoring.EmbedScorer",
    recipe="embedding.training.EmbedRecipe",
    options=EmbedOptions,
    head="embedding",
    auto_name="AutoModel",
    architectures=("",),
    recognises=lambda checkpoint: saved_model_type(checkpoint) == "SentenceTransformer",
    default_length=_saved_length,
    pipeline_tag="sentence-similarity",
    other_tags=("feature-extraction",),
    library="sentence-transformers",
    snippet="embedding/dense.jinja",
    metrics=("ndcg_at_10", "mrr_at_10", "recall_at_10"),
    train_help="Fine-tune an embedding model for search, with sentence-transformers.",
    evaluate_help="Score an embedding model or a reranker on search: nDCG, MRR and recall in the first 10 results.",
    data_help="Queries with their documents: a table of pairs, a Hub dataset id, or a BEIR folder.",
)
# The tasks that answer to `embed`'s commands.
VARIANT = replace(EMBED, variant_of="embed", train_help="", evaluate_help="")
RERANK = replace(
    VARIANT,
    name="rerank",
    predictor="embedding.reranking.RerankPredictor",
    scorer="embedding.scoring.RerankScorer",
    default_length=lambda _: None,
    head="reranking",
    auto_name="AutoModelForSequenceClassification",
    recognises=lambda checkpoint: is_reranker(checkpoint) or has_head_in_modules(checkpoint),
    pipeline_tag="text-ranking",
    other_tags=("text-classification",),
    snippet="embedding/reranker.jinja",
    predict_flags=("--question", "QUERY"),
)
SPARSE = replace(
    VARIANT,
    name="sparse",
    predicts=False,
    recognises=lambda checkpoint: saved_model_type(checkpoint) == "SparseEncoder",
    pipeline_tag="feature-extraction",
    snippet="embedding/sparse.jinja",
)
# A model without a head, or with one that no task knows, embeds by the mean of its last hidden states.
FEATURES = replace(
    EMBED,
    name="features",
    predicts=False,
    train_help="",
    evaluate_help="",
    recognises=lambda _: True,
    pipeline_tag="feature-extraction",
    library="transformers",
    snippet="embedding/features.jinja",
)

"""Every default of a conversion, with its reason. docs/quality.md has the measurements.

A later table overrules an earlier one: those for every model, for its head, for its attention and for its family. A
setting that none names has the value in `Settings`. `convert` saves what it chose, so editing a row changes no saved
checkpoint. Importing this file imports neither torch nor transformers.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ..families.family import Family, Kind
from ..families.table import family_of

if TYPE_CHECKING:
    from transformers import PreTrainedConfig


def for_every_model(source_length: int) -> dict[str, Any]:
    """`source_length` is the number of positions that the source learnt."""
    return {
        "max_length": 4096,  # Or the source's length, if that is greater.
        "window": 512,  # As in the Longformer paper.
        "dense_up_to": source_length,  # Whatever the source could read gives the source's output.
        "positions": "cycle",  # Of the ways to add positions, it reads best without training.
        "global_pairs": True,  # The short text of a pair, such as a query, has to reach all of the long one.
    }


@dataclass(frozen=True, kw_only=True)
class Head:
    """What a kind of head is, and the defaults that suit it on an encoder."""

    name: str
    auto_name: str  # The Auto class that loads it.
    recognises: Callable[["PreTrainedConfig"], bool] = lambda config: True  # Where heads share an Auto class.
    takes_question: bool = False  # Whether every input is a question or a query, and then a text.
    takes_pair: bool = False  # Whether an input may be two texts.
    ranks: bool = False  # Whether its one output orders documents for a query.

    # `auto` is saved as it is, so that the checkpoint also suits another head. The checkpoint's own code resolves it,
    # by the `global_rules` in modeling/heads.py.
    global_tokens: str = "auto"
    window: int | None = None  # Of a sliding window, where it is not that for every model.
    global_sharpness: Callable[[int], float | list[float]] = lambda layers: 1.0
    # The range that `cycle` repeats, in shares of the source's positions. The first positions have learnt to hold the
    # first token and the question. Most fine-tuning stops at 384 tokens of 512, and spoils the positions after that.
    repeats: tuple[float, float] = (1 / 8, 3 / 4)
    skip_late_rows: bool = True  # A fine-tuned head overlooks what stands at the spoilt positions.
    cycle_fade: int = 0
    cycle_contrast: float = 1.0
    reread: int = 0  # How many passages are read again after the long pass.


def _question_sharpness(layers: int) -> float:
    """A question learnt to attend over a few hundred tokens, and over thousands its attention thins out."""
    return 1.3


def _reranker_sharpness(layers: int) -> list[float]:
    """Rises to 3 over the later layers, which gather the evidence. Sharper early ones latch on to chance matches."""
    early = layers // 2
    late = layers - early
    rising = [round(1 + 2 * (step + 1) / late, 2) for step in range(late)]
    return [1.0] * early + rising


QUESTION_WINDOW = 256  # These heads learnt on single paragraphs, and the question reaches every token anyway.
# A position table that is regular enough to repeat without a seam needs no contrast, and bears a wider window.
SEAMLESS_WINDOW = 768

# A model has the first head that recognises it.
HEADS = (
    Head(
        name="question answering",
        auto_name="AutoModelForQuestionAnswering",
        takes_question=True,
        takes_pair=True,
        window=QUESTION_WINDOW,
        global_sharpness=_question_sharpness,
        reread=3,  # A head that has seen only short inputs places an answer best within one.
    ),
    Head(
        name="multiple choice",
        auto_name="AutoModelForMultipleChoice",
        takes_question=True,
        takes_pair=True,
        window=QUESTION_WINDOW,
        global_sharpness=_question_sharpness,
    ),
    Head(
        name="reranking",
        auto_name="AutoModelForSequenceClassification",
        # Training a single output with Transformers' own loss records a problem type.
        recognises=lambda config: config.num_labels == 1 and config.problem_type is None,
        takes_question=True,
        takes_pair=True,
        ranks=True,
        window=QUESTION_WINDOW,
        global_sharpness=_reranker_sharpness,
    ),
    Head(
        name="regression",
        auto_name="AutoModelForSequenceClassification",
        recognises=lambda config: config.num_labels == 1,
        takes_question=True,  # Most published ones score a pair of texts.
        takes_pair=True,
        window=QUESTION_WINDOW,
        global_sharpness=_question_sharpness,
    ),
    Head(name="classification", auto_name="AutoModelForSequenceClassification", takes_pair=True),
    Head(name="tagging", auto_name="AutoModelForTokenClassification"),
    Head(
        name="masked language modelling",
        auto_name="AutoModelForMaskedLM",
        repeats=(5 / 64, 61 / 64),  # Pretraining reaches all positions.
        skip_late_rows=False,
        cycle_fade=32,  # Tokens on either side of a seam still look like neighbours. Quicker fades gain nothing.
        cycle_contrast=1.3,  # An irregular table, such as BERT's, then tells neighbours apart better.
    ),
    Head(name="generation", auto_name="AutoModelForSeq2SeqLM", skip_late_rows=False),
    Head(name="causal language modelling", auto_name="AutoModelForCausalLM", skip_late_rows=False),
)
# Of a model without a head, or with one that no row recognises. Skipping does not help an embedding model.
NO_HEAD = Head(name="none", auto_name="AutoModel", skip_late_rows=False)


def for_family(family: Family, source_length: int, attention: str) -> dict[str, Any]:
    """By the model type of the converted model."""
    # A decoder that was trained on 1,024 tokens gains from states that saw as many.
    bart = {"window": 1024} if source_length >= 1024 else {}
    # T5 has no position table, and its instruction stands at the start.
    t5 = {"positions": "copy", "global_prefix": 32, "global_projections": False}
    table: dict[str, dict[str, Any]] = {
        "long-bart": bart,
        "long-mbart": bart,
        "long-pegasus": bart | {"positions": "sinusoidal"},  # Its positions follow a formula.
        "long-t5": t5,
        "long-t5-encoder": t5 | {"global_prefix": 0},
        # Its outermost distance stands for the two ends of an input, and misleads when most tokens are that far apart.
        "long-deberta-v2": {} if attention == "full" else {"far_distance": source_length // 2},
        # GPT-2 fails on repeated or stretched positions. The window looks back as far as the source did.
        "long-gpt2": FOR_CAUSAL | {"positions": "restart", "window": 2 * source_length},
    }
    return table.get(family.long_type, {})


def for_rotary(source_length: int, dense_up_to: int, layers: int) -> dict[str, Any]:
    """These sources learnt on thousands of tokens and use distant text, so they lose by a narrow window.

    The first third of the layers and the last one lose the least, and their window follows `dense_up_to` down.
    """
    wide = source_length // 2 * 2
    narrow = min(max(dense_up_to // 2 * 2, 512), wide)
    windows = [wide if layers // 3 <= layer < layers - 1 else narrow for layer in range(layers)]
    return {
        "max_length": 4 * source_length,
        "window": wide if narrow == wide else windows,
        "global_sharpness": 1.0,  # Their attention is already used to long inputs.
    }


FOR_ATTENTION: dict[str, dict[str, Any]] = {
    # Positions repeat, so a random block can hold what looks like a token's neighbour. Untrained heads fall for that.
    "bigbird": {"random_bias": -4.0},
    # It reads every input the same way.
    "linear": {"dense_up_to": 0, "global_tokens": "none", "global_projections": False},
}
# No output may depend on what follows. A causal model keeps its spare attention on the first tokens.
FOR_CAUSAL: dict[str, Any] = {
    "causal": True,
    "positions": "interpolate",  # They keep their order, and an encoder has to learn to be causal anyway.
    "dense_up_to": 0,
    "global_tokens": "none",
    "sink_tokens": 4,
}
# These replace a head's window and sharpness in one family.
FOR_HEAD_IN_FAMILY: dict[tuple[str, str], dict[str, Any]] = {
    # Its verdict fades as more tokens share the attention, even within the source's length.
    ("classification", "long-deberta-v2"): {"window": 128, "global_sharpness": lambda layers: 2.0},
}


def head_of(config: "PreTrainedConfig") -> Head:
    """The head that a config names, whether the model is converted or not."""
    auto_name = family_of(config.model_type).auto_name(config.architectures)
    for head in HEADS:
        if head.auto_name == auto_name and head.recognises(config):
            return head
    return NO_HEAD


def default_settings(
    config: "PreTrainedConfig", family: Family, source_length: int, chosen: Mapping[str, Any]
) -> dict[str, Any]:
    """The tables' defaults for a source. `chosen` holds the settings that the caller gave or the source passes on."""
    attention = chosen.get("attention", "longformer")
    defaults = for_every_model(source_length)
    if family.kind is Kind.ENCODER and not chosen.get("causal"):
        defaults |= _for_head(head_of(config), config, family, chosen)
    defaults |= FOR_ATTENTION.get(attention, {})
    if chosen.get("causal"):
        defaults |= FOR_CAUSAL
    if family.is_rotary:
        defaults |= for_rotary(source_length, chosen.get("dense_up_to", source_length), config.num_hidden_layers)
    return defaults | for_family(family, source_length, attention) | family.required_settings


def _for_head(head: Head, config: "PreTrainedConfig", family: Family, chosen: Mapping[str, Any]) -> dict[str, Any]:
    head = replace(head, **FOR_HEAD_IN_FAMILY.get((head.name, family.long_type), {}))
    attention = chosen.get("attention", "longformer")
    defaults: dict[str, Any] = {"global_tokens": head.global_tokens, "skip_late_rows": head.skip_late_rows}
    if head.window and attention == "longformer":
        defaults["window"] = head.window
    # With dense_up_to=0 the short inputs would be sharpened too, and their attention has not thinned out.
    if attention != "linear" and chosen.get("dense_up_to") != 0:
        defaults["global_sharpness"] = head.global_sharpness(config.num_hidden_layers)
    return defaults

"""Model cards: written by `convert`, and brought up to date by `train`, `export` and `push`."""

import re
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCard, ModelCardData
from huggingface_hub.repocard_data import eval_results_to_model_index
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from ..checkpoints import Checkpoint, read_json, usable_length
from ..families.family import Family
from ..families.table import find_family
from ..tasks.table import task_of
from .metadata import EMPTY, read_card
from .sections import has_section, with_section

INHERITED = ("license", "license_name", "license_link", "language", "pipeline_tag")
UNTRAINED = "Not trained since its conversion."
GLOBAL_TOKENS = {
    "first": "the first token",
    "ends": "the first and the last token",
    "question": "the question, and the first and the last token",
    "pair": "the first and the last token, and the shorter text of a pair",
    "before-separator": "the question",
    "after-separators": "the second text of a pair",
}


def write_conversion_card(folder: Path, name: str, source: Checkpoint, checks: list[Any]) -> None:
    card = _with_model(_derived_card(source), folder, name)
    card.text = with_section(card.text, "verification", _render("verification", checks=checks))
    if not has_section(card.text, "training"):
        card.text = with_section(card.text, "training", _render("training", run=None, later=False, untrained=UNTRAINED))
    card.save(folder / "README.md")


def write_training_card(folder: Path, source: Checkpoint, run: dict[str, Any]) -> None:
    """Record a training run. The card already in `folder`, or else the source's, keeps what the user added."""
    card = read_card(folder)
    if card is None or not has_section(card.text, "model"):  # sentence-transformers writes one of its own.
        card = _derived_card(source)
    card.data["pipeline_tag"] = None  # The source's may no longer hold.
    card = _with_model(card, folder, folder.resolve().name)
    # The source's own runs stay: the first has the section `training`, and each later one a section of its own.
    before = _derived_card(source).text
    names = ("training", *(f"training-{number}" for number in range(2, 1000)))
    section = "training" if UNTRAINED in before else next(name for name in names if not has_section(before, name))
    card.text = with_section(card.text, section, _render("training", run=run, later=section != "training"))
    shown = task_of(Checkpoint(folder)).metrics or run["metrics"]
    metrics = {name: value for name, value in run["metrics"].items() if name in (*shown, "loss")}
    record_metrics(card, folder.resolve().name, run["task"], run["evaluation_data"], metrics)
    card.save(folder / "README.md")


def write_export_card(folder: Path, name: str, source: Checkpoint, report: dict[str, Any]) -> None:
    card = _derived_card(source)
    card = _with_model(card, folder, name)
    card.text = with_section(card.text, "export", _render("export", **report))
    card.save(folder / "README.md")


def card_for_hub(folder: Path, repo_id: str) -> ModelCard:
    """The folder's card, with a snippet that loads the repository."""
    card = read_card(folder)
    if card is None or has_section(card.text, "usage"):
        card = _with_model(card or ModelCard(EMPTY), folder, repo_id)
    return card


def record_metrics(card: ModelCard, name: str, task: str, data: str | None, metrics: dict[str, Any]) -> None:
    """Replace the card's results, which were another model's, with these."""
    results = [
        EvalResult(task_type=task, dataset_type="custom", dataset_name=data, metric_type=metric, metric_value=value)
        for metric, value in metrics.items()
        if data
    ]
    _drop_results(card)
    if results:
        card.data["model-index"] = eval_results_to_model_index(name, results)


def _drop_results(card: ModelCard) -> None:
    card.data["eval_results"] = card.data["model_name"] = card.data["model-index"] = None


def _derived_card(source: Checkpoint) -> ModelCard:
    """A card of ours in full; of any other, only the metadata that a derived model inherits."""
    card = read_card(source.folder) or ModelCard(EMPTY)
    if not has_section(card.text, "model"):
        inherited = {name: card.data.get(name) for name in INHERITED}
        card = ModelCard(EMPTY)
        card.data = ModelCardData(**inherited)
    _drop_results(card)
    if source.hub_id:
        card.data["base_model"] = source.hub_id
    return card


def _with_model(card: ModelCard, folder: Path, name: str) -> ModelCard:
    """Renew what follows from the checkpoint itself: metadata, settings, limits and the snippet."""
    checkpoint = Checkpoint(folder)
    config, spec = checkpoint.config, task_of(checkpoint)
    settings, family = read_json(folder / "config.json").get("longconvert"), find_family(config.model_type)
    data: Any = card.data
    data.library_name = spec.library
    data.pipeline_tag = data.pipeline_tag if data.pipeline_tag in spec.other_tags else spec.pipeline_tag
    data.tags = list(dict.fromkeys([*(data.tags or []), "longconvert", "long-context"]))
    facts = {
        "name": name,
        "base_model": data.base_model,
        "architecture": (config.architectures or [""])[0],
        "auto_name": spec.auto_name,
        "snippet": spec.snippet,
        "length": usable_length(config),
        "config": config,
        "settings": settings,
        "global_tokens": settings and family and _global_tokens(config, family),
        "needs_global_mask": family and family.needs_global_mask,
        "has_tokenizer": (folder / "tokenizer_config.json").is_file(),
        "onnx": (folder / "model.onnx").is_file(),
    }
    for section in ("model", "usage", "limits"):
        card.text = with_section(card.text, section, _render(section, **facts))
    return card


def _global_tokens(config: Any, family: Family) -> str | None:
    rule = family.model_class(family.auto_name(config.architectures)).global_rule(config.current_settings())
    return None if rule == "none" else GLOBAL_TOKENS.get(rule, f"those of the rule `{rule}`")


def _as_code(value: Any) -> str:
    """Any text as one Markdown code span, which no character in it can end or turn into markup."""
    text = " ".join(str(value).splitlines()).replace("|", "\\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`"


def _render(template: str, **facts: Any) -> str:
    loader = ChoiceLoader([PackageLoader(__package__), PackageLoader("longconvert.tasks", ".")])
    environment = Environment(
        loader=loader, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {"code": _as_code, "literal": lambda text: repr(text).replace("`", "\\x60")}
    return environment.get_template(f"{template}.md.jinja").render(**facts)

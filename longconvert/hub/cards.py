"""Model cards: written by `convert`, and brought up to date by `train`, `export` and `push`."""

import re
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import EvalResult, ModelCard, ModelCardData
from huggingface_hub.repocard_data import eval_results_to_model_index
from jinja2 import Environment, PackageLoader, StrictUndefined

from ..checkpoints import Checkpoint, read_json, usable_length
from .sections import has_section, with_section

INHERITED = ("license", "license_name", "license_link", "language")
# The end of an architecture's name, its Auto class and its task on the Hub.
TASKS = {
    "ForMaskedLM": ("AutoModelForMaskedLM", "fill-mask"),
    "ForQuestionAnswering": ("AutoModelForQuestionAnswering", "question-answering"),
    "ForSequenceClassification": ("AutoModelForSequenceClassification", "text-classification"),
    "ForTokenClassification": ("AutoModelForTokenClassification", "token-classification"),
    "ForMultipleChoice": ("AutoModelForMultipleChoice", "multiple-choice"),
    "ForConditionalGeneration": ("AutoModelForSeq2SeqLM", "summarization"),
    "LMHeadModel": ("AutoModelForCausalLM", "text-generation"),
    "": ("AutoModel", "feature-extraction"),
}
UNTRAINED = "Not trained since its conversion."
METRICS = ("exact_match", "f1", "loss", "bits_per_token", "perplexity")


def write_conversion_card(folder: Path, name: str, source: Checkpoint, checks: list[Any]) -> None:
    card = _with_model(_derived_card(source), folder, name)
    card.text = with_section(card.text, "verification", _render("verification", checks=checks))
    if not has_section(card.text, "training"):
        card.text = with_section(card.text, "training", _render("training", run=None, later=False, untrained=UNTRAINED))
    card.save(folder / "README.md")


def write_training_card(folder: Path, source: Checkpoint, run: dict[str, Any]) -> None:
    """Record a training run. The card already in `folder`, or else the source's, keeps what the user added."""
    card = read_card(folder) or _derived_card(source)
    card = _with_model(card, folder, folder.resolve().name)
    # The source's own runs stay: the first has the section `training`, and each later one a section of its own.
    before = _derived_card(source).text
    names = ("training", *(f"training-{number}" for number in range(2, 1000)))
    section = "training" if UNTRAINED in before else next(name for name in names if not has_section(before, name))
    card.text = with_section(card.text, section, _render("training", run=run, later=section != "training"))
    record_metrics(card, folder.resolve().name, run["task"], run["evaluation_data"], run["metrics"])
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
        card = _with_model(card or ModelCard("---\n{}\n---\n"), folder, repo_id)
    return card


def record_metrics(card: ModelCard, name: str, task: str, data: str | None, metrics: dict[str, Any]) -> None:
    """Replace the card's results, which were another model's, with these."""
    results = [
        EvalResult(task_type=task, dataset_type="custom", dataset_name=data, metric_type=metric, metric_value=value)
        for metric, value in metrics.items()
        if metric in METRICS and data
    ]
    _drop_results(card)
    if results:
        card.data["model-index"] = eval_results_to_model_index(name, results)


def _drop_results(card: ModelCard) -> None:
    card.data["eval_results"] = card.data["model_name"] = card.data["model-index"] = None


def read_card(folder: Path) -> ModelCard | None:
    path = folder / "README.md"
    if not path.is_file():
        return None
    raw = path.read_bytes()
    text = raw.decode("utf-16" if raw.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig", errors="replace")
    text = text.replace("\r\n", "\n")
    try:
        return ModelCard(text if text.lstrip().startswith("---") else f"---\n{{}}\n---\n{text}", True)
    except (yaml.YAMLError, ValueError, TypeError):  # Broken metadata stays, as text.
        return ModelCard(f"---\n{{}}\n---\n{text}")


def _derived_card(source: Checkpoint) -> ModelCard:
    """A card of ours in full; of any other, only the metadata that a derived model inherits."""
    card = read_card(source.folder) or ModelCard("---\n{}\n---\n")
    if not has_section(card.text, "model"):
        inherited = {name: card.data.get(name) for name in INHERITED}
        card = ModelCard("---\n{}\n---\n")
        card.data = ModelCardData(**inherited)
    _drop_results(card)
    if source.hub_id:
        card.data["base_model"] = source.hub_id
    return card


def _with_model(card: ModelCard, folder: Path, name: str) -> ModelCard:
    """Renew what follows from the checkpoint itself: metadata, settings, limits and the snippet."""
    config = Checkpoint(folder).config
    architecture = (config.architectures or [""])[0]
    auto_name, task = next(found for ending, found in TASKS.items() if architecture.endswith(ending))
    sentences = (folder / "modules.json").is_file() and task in ("feature-extraction", "fill-mask")
    settings = read_json(folder / "config.json").get("longconvert")
    data: Any = card.data
    data.library_name = "sentence-transformers" if sentences else "transformers"
    data.pipeline_tag = "sentence-similarity" if sentences else task
    data.tags = list(dict.fromkeys([*(data.tags or []), "longconvert", "long-context"]))
    facts = {
        "name": name,
        "base_model": data.base_model,
        "architecture": architecture,
        "auto_name": auto_name,
        "task": data.pipeline_tag,
        "length": usable_length(config),
        "settings": settings,
        "has_tokenizer": (folder / "tokenizer_config.json").is_file(),
        "onnx": (folder / "model.onnx").is_file(),
        "encoder_decoder": config.is_encoder_decoder,
    }
    for section in ("model", "usage", "limits"):
        card.text = with_section(card.text, section, _render(section, **facts))
    return card


def _as_code(value: Any) -> str:
    """Any text as one Markdown code span, which no character in it can end or turn into markup."""
    text = " ".join(str(value).splitlines()).replace("|", "\\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`"


def _render(template: str, **facts: Any) -> str:
    environment = Environment(
        loader=PackageLoader(__package__), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"code": _as_code, "literal": lambda text: repr(text).replace("`", "\\x60")}
    return environment.get_template(f"{template}.md.jinja").render(**facts)

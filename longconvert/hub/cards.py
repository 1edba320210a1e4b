"""Model cards: written by `convert`, and brought up to date by `train`, `export` and `push`."""

import itertools
import re
from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCard, ModelCardData
from huggingface_hub.repocard_data import eval_results_to_model_index
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from transformers import PreTrainedConfig

from ..checkpoints.checkpoint import Checkpoint, read_json, usable_length, write_json
from ..common.folders import staged_file
from ..common.model_files import code_files, model_files
from ..conversion.defaults import head_of
from ..families.family import Family
from ..families.table import find_family, is_converted
from ..modeling.settings import Settings
from ..tasks.table import task_of
from ..verification.checks import Check
from .metadata import EMPTY, read_card
from .sections import has_section, with_section

INHERITED = ("license", "license_name", "license_link", "language", "pipeline_tag")
# A Trainer keeps a model's config and not its card, so the config holds a copy of these fields, under this key.
KEPT_IN_CONFIG = ("base_model", "license", "license_name", "license_link", "language")
CONFIG_KEY = "card_metadata"
REQUIREMENTS = ("transformers>=5.17,<6", "torch>=2.11,<3")
UNTRAINED = "Not trained since its conversion."
GLOBAL_TOKENS = {
    "first": "the first token",
    "ends": "the first and the last token",
    "question": "the question, and the first and the last token",
    "pair": "the first and the last token, and the shorter text of a pair",
    "before-separator": "the question",
    "after-separators": "the second text of a pair",
}
TRAINER_NOTICE = "This model card has been generated automatically according to the information the Trainer"
# What Trainer writes for want of facts: its notice with a title, a sentence on the model's origin, and empty sections.
TRAINER_FILLER = re.compile(
    rf"<!-- {TRAINER_NOTICE}[^>]*>\s*(# .*\n)?"
    r"|^This model (was trained from scratch|is a fine-tuned version of .*) on (an unknown|the None) dataset\.\n"
    r"|^#+ .*\n+More information needed\n",
    re.MULTILINE,
)


def write_conversion_card(folder: Path, name: str, source: Checkpoint, checks: list[Check]) -> None:
    card = _derived_card(source)
    _describe_model(card, folder, name)
    card.text = with_section(card.text, "verification", _render("verification", checks=checks))
    if not has_section(card.text, "training"):
        card.text = with_section(card.text, "training", f"## Training\n\n{UNTRAINED}")
    card.save(folder / "README.md")

    metadata = {field: card.data[field] for field in KEPT_IN_CONFIG if card.data.get(field)}
    if metadata:
        write_json(folder / "config.json", read_json(folder / "config.json") | {CONFIG_KEY: metadata})


def write_training_card(folder: Path, source: Checkpoint, run: dict[str, Any]) -> None:
    """Record a training run in the card that an earlier part of it left in `folder`, or else in the source's."""
    card = read_card(folder) or _derived_card(source)
    card.data["pipeline_tag"] = None  # The source's may no longer hold.
    _describe_model(card, folder, folder.name)
    section = _next_training_section(_derived_card(source).text)
    card.text = with_section(card.text, section, _render("training", run=run, later=section != "training"))

    shown = task_of(Checkpoint(folder)).metrics or run["metrics"]
    results = [
        EvalResult(run["task"], "custom", run["evaluation_data"], metric_type=metric, metric_value=value)
        for metric, value in run["metrics"].items()
        if metric in (*shown, "loss")
    ]
    _drop_results(card)
    if results:
        card.data["model-index"] = eval_results_to_model_index(folder.name, results)
    with staged_file(folder / "README.md") as stage:
        card.save(stage)


def write_export_card(folder: Path, name: str, source: Checkpoint, report: dict[str, Any]) -> None:
    card = _derived_card(source)
    _describe_model(card, folder, name)
    card.text = with_section(card.text, "export", _render("export", **report))
    card.save(folder / "README.md")


def card_for_hub(folder: Path, repo_id: str, revision: str | None = None) -> ModelCard:
    """The folder's card, with a snippet that loads the repository. One that a trainer wrote gains our sections."""
    card = read_card(folder) if "README.md" in model_files(folder) else None
    if card is not None and has_section(card.text, "usage"):
        _describe_model(card, folder, repo_id, revision)
        return card
    if card is not None and {"sentence-transformers", "generated_from_trainer"} <= set(card.data.get("tags") or []):
        card = None  # That library's trainer copies training texts into the widget and the text.
    if card is not None and not is_converted(Checkpoint(folder).config.model_type):
        return card

    card = card or ModelCard(EMPTY)
    for field, value in read_json(folder / "config.json").get(CONFIG_KEY, {}).items():
        card.data[field] = card.data.get(field) or value
    written = TRAINER_FILLER.sub("", card.text).strip()
    card.text = ""
    _describe_model(card, folder, repo_id, revision)
    card.text += f"\n{written}\n"
    return card


def _next_training_section(text: str) -> str:
    """The first run has the section `training`, and each later one a section of its own."""
    if UNTRAINED in text or not has_section(text, "training"):
        return "training"
    names = (f"training-{number}" for number in itertools.count(2))
    return next(name for name in names if not has_section(text, name))


def _drop_results(card: ModelCard) -> None:
    for field in ("eval_results", "model_name", "model-index"):
        card.data[field] = None


def _derived_card(source: Checkpoint) -> ModelCard:
    """The start of the card of a model made from `source`: all of a card of ours, and of any other its licence."""
    card = read_card(source.folder) or ModelCard(EMPTY)
    if not has_section(card.text, "model"):
        inherited = {field: card.data[field] for field in INHERITED if card.data.get(field) is not None}
        card = ModelCard(EMPTY)
        card.data = ModelCardData(**getattr(source.config, CONFIG_KEY, {}) | inherited)
    _drop_results(card)
    if source.hub_id:
        card.data["base_model"] = source.hub_id
    return card


def _describe_model(card: ModelCard, folder: Path, name: str, revision: str | None = None) -> None:
    """Renew what follows from the checkpoint itself: metadata, settings, limits and the snippet."""
    checkpoint = Checkpoint(folder)
    config = checkpoint.config
    spec = task_of(checkpoint)
    family = find_family(config.model_type)
    settings = read_json(folder / "config.json").get("longconvert")

    data: Any = card.data
    data.library_name = spec.library
    if data.pipeline_tag not in spec.other_tags:
        data.pipeline_tag = spec.pipeline_tag
    is_long = bool(settings) or has_section(card.text, "verification")  # An export has no settings.
    tags = ["longconvert", "long-context"] if is_long else ["longconvert"]
    data.tags = list(dict.fromkeys([*(data.tags or []), *tags]))
    facts = {
        "name": name,
        "revision": None if revision == "main" else revision,
        "base_model": data.base_model,
        "architecture": (config.architectures or [""])[0],
        "auto_name": spec.auto_name,
        "snippet": spec.snippet,
        "length": settings["max_length"] if settings else usable_length(config),
        "config": config,
        "settings": settings,
        "is_long": is_long,
        "requirements": REQUIREMENTS,
        "imports_longconvert": _imports_longconvert(folder),
        "global_tokens": settings and family and _global_tokens(config, family.narrowed(config.architectures)),
        "needs_global_mask": family and family.needs_global_mask,
        "has_tokenizer": (folder / "tokenizer_config.json").is_file(),
        "onnx": (folder / "onnx/model.onnx").is_file(),
        "takes_question": family and head_of(config).takes_question,
    }
    for section in ("model", "usage", "limits"):
        card.text = with_section(card.text, section, _render(section, **facts))


def _imports_longconvert(folder: Path) -> bool:
    """Whether the checkpoint's code needs this package, as a user's own head does."""
    statement = re.compile(rb"^(from|import) longconvert\b", re.MULTILINE)
    return any(statement.search(path.read_bytes()) for path in code_files(folder) if path.is_file())


def _global_tokens(config: PreTrainedConfig, family: Family) -> str | None:
    settings = Settings.from_saved(config.longconvert)  # The config of an ONNX export has the source's class.
    rule = family.model_class(family.auto_name(config.architectures)).global_rule(settings)
    return None if rule == "none" else GLOBAL_TOKENS.get(rule, f"those of the rule `{rule}`")


def _as_code(value: object) -> str:
    """Any text as one Markdown code span, which no character in it can end or turn into markup."""
    text = " ".join(str(value).splitlines()).replace("|", "\\|")
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * (longest_run + 1)
    return f"{fence} {text} {fence}" if longest_run else f"`{text}`"


def _as_literal(text: str) -> str:
    """A Python string that cannot end the code block around it."""
    return repr(text).replace("`", "\\x60")


def _render(template: str, **facts: object) -> str:
    return _templates().get_template(f"{template}.md.jinja").render(**facts)


@cache
def _templates() -> Environment:
    loader = ChoiceLoader([PackageLoader(__package__), PackageLoader("longconvert.tasks", ".")])
    environment = Environment(
        loader=loader, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {"code": _as_code, "literal": _as_literal}
    return environment

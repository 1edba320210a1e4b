"""Reading a card so that its metadata means what it means on the Hub."""

import re
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import ModelCard

from ..data.files import open_text

EMPTY = "---\n{}\n---\n"
METADATA_BLOCK = re.compile(r"\s*--- *\n(.*?)^--- *$\n?", re.DOTALL | re.MULTILINE)


class _HubLoader(yaml.SafeLoader):
    """The Hub reads YAML 1.2, in which only true and false are booleans: `no` is Norwegian."""


def _boolean(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> bool | str:
    text: str = node.value
    return {"true": True, "false": False}.get(text.lower(), text)


_HubLoader.add_constructor("tag:yaml.org,2002:bool", _boolean)


def read_card(folder: Path) -> ModelCard | None:
    path = folder / "README.md"
    if not path.is_file():
        return None
    with open_text(path) as file:
        text = file.read().removeprefix("\ufeff")
    block = METADATA_BLOCK.match(text)
    if block is None:
        return ModelCard(EMPTY + text)
    try:
        metadata = yaml.safe_dump(_parse(block[1]), sort_keys=False)
        return ModelCard(f"---\n{metadata}---\n{text[block.end() :]}", ignore_metadata_errors=True)
    except (yaml.YAMLError, ValueError, TypeError):  # Broken metadata stays, as text.
        return ModelCard(EMPTY + text)


def _parse(block: str) -> Any:
    metadata = yaml.load(block, _HubLoader) or {}
    if isinstance(metadata, dict) and isinstance(metadata.get("language"), list):
        # Cards that PyYAML has rewritten have false for Norwegian.
        metadata["language"] = ["no" if code is False else code for code in metadata["language"]]
    return metadata
